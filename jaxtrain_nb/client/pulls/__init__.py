"""Brings what a job or a session has changed into the notebook: its variables, and its files."""
