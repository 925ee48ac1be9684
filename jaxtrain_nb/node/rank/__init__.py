"""The worker: the process that runs the user's code."""
