"""What a notebook shows: the dashboard, the jobs table, comparisons and the launch form.

A cell's output is always HTML, the static view, which is what gets saved. In JupyterLab one widget
for the whole kernel finds the static views in the page and covers each with its live view.
"""
