"""Presenters that need no kernel: a job's state as text, as static HTML, and as parts for a page."""
