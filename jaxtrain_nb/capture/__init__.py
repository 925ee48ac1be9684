"""A cell or a function, and what it uses, becomes a bundle that `shipping.program` can run."""

from .bundle import Capture, Item
from .calls import capture_call
from .cells import capture_cell

__all__ = ["Capture", "Item", "capture_call", "capture_cell"]
