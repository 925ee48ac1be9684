"""Gets ready for the first job while the user is still typing it."""

import logging
import os
import threading
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..backends.base import Backend

# So that `%load_ext`, and the cells that Run All sends right behind it, have the kernel to themselves.
_DELAY = 0.3
_lock = threading.Lock()
_has_had_a_job = False
_warmed: dict[str, "Backend"] = {}


def begin() -> None:
    if os.environ.get("JAXTRAIN_WARM_START") != "0":
        timer = threading.Timer(_DELAY, _warm_up)
        timer.name, timer.daemon = "jaxtrain-warming", True
        timer.start()


def note_job(backend: str) -> None:
    """The first job shows where the work runs. What was prepared for elsewhere only takes memory."""
    global _has_had_a_job
    with _lock:
        _has_had_a_job = True
        for name in _warmed.keys() - {backend}:
            _warmed[name].cool_down()
        _warmed.clear()


def _warm_up() -> None:
    try:
        from ..backends import open_backend
        from ..options import config

        options = config.resolve({})
        with _lock:
            if not _has_had_a_job:
                _warmed[options.backend] = backend = open_backend(options)
                backend.warm_up(options)
        import_module("..client.api", __package__)
    except Exception as error:  # The first job meets the same error, and reports it.
        logging.getLogger(__name__).info("Nothing was warmed up: %s", error)
