"""What a notebook shows: the dashboard, the jobs table, comparisons and the launch form.

A cell's output is always static HTML, the twin, which is what gets saved. In JupyterLab one widget
for the whole kernel finds the twins in the page and covers each with its live view.
"""
