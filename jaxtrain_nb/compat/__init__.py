"""The private APIs that we lean on, in one module for each library.

A release of the library may drop any of them. The feature that needs it then turns off, and says so.
"""

import logging
from functools import cache
from importlib import import_module
from typing import Any

_log = logging.getLogger(__name__)


def find(path: str, loss: str) -> Any:
    """What `module:attribute` names, or else None. `loss` is what users do without."""
    module, _, attribute = path.partition(":")
    try:
        return getattr(import_module(module), attribute)
    except (ImportError, AttributeError):
        report_missing(path, loss)
        return None


@cache
def report_missing(path: str, loss: str) -> None:
    """Warn, once in a process."""
    _log.warning("jaxtrain: the installed libraries lack %s, so %s. Try a newer jaxtrain-nb.", path, loss)
