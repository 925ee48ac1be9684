"""Keeps what a job has changed, its variables and its files, for `job.pull()`."""

from .keeping import Changes

__all__ = ["Changes"]
