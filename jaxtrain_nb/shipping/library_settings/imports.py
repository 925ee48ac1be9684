"""Looks at a library without importing it."""

import sys
from typing import Any


def imported(name: str) -> Any:
    """The module, or None if nothing has imported it or another thread is still doing so."""
    module = sys.modules.get(name)
    if getattr(getattr(module, "__spec__", None), "_initializing", False):
        return None
    if name == "keras" and not hasattr(module, "StatelessScope"):
        return None  # Keras 2 has none of the settings that we know.
    return module
