"""The Slurm backend: one rank on each node of one allocation."""

from .backend import connect

__all__ = ["connect"]
