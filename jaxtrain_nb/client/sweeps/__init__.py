"""One job for each of many settings, a few at a time."""

from .handle import Sweep, find, forget_empty, halted
from .starting import start, sweep

__all__ = ["Sweep", "find", "forget_empty", "halted", "start", "sweep"]
