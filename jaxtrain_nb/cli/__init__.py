"""The verbs of `jaxtrain` and `%jaxtrain`."""

from .program import main

__all__ = ["main"]
