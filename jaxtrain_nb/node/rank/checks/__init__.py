"""Watches whether a job's ranks really work together. Nothing here may fail a job, or hold up its end."""
