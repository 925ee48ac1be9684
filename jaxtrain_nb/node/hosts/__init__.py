"""The entry point of each backend, which starts supervisors and serves the pipe."""
