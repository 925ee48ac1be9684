"""What a notebook shows: the dashboard, the jobs table, comparisons and the launch form.

An output holds a static view in HTML, and the address of its live view. Where the Jupyter server can
see this kernel's jobs, the JupyterLab extension draws that. Elsewhere a widget does, fed by the kernel.
"""
