"""Runs a job on Ray Train, through the dashboard's HTTP API. The notebook never imports or starts Ray."""

from .backend import connect

__all__ = ["connect"]
