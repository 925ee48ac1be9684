"""One job for each of many settings, a few at a time."""

from .handle import Sweep, find, halted
from .starting import start, sweep

__all__ = ["Sweep", "find", "halted", "start", "sweep"]
