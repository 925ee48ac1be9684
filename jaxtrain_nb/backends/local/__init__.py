"""Runs the ranks as processes on this machine."""

from .backend import connect

__all__ = ["connect"]
