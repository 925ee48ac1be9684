"""Gets ready for the first job while the user is still typing it."""

import logging
import os
import threading
from importlib import import_module

# So that `%load_ext`, and the cells that Run All sends right behind it, have the kernel to themselves.
_DELAY = 0.3


def begin() -> None:
    if os.environ.get("JAXTRAIN_WARM_START") != "0":
        timer = threading.Timer(_DELAY, _warm_up)
        timer.name, timer.daemon = "jaxtrain-warming", True
        timer.start()


def _warm_up() -> None:
    try:
        from ..backends import open_backend
        from ..options import config

        options = config.resolve({})
        open_backend(options).warm_up(options)
        import_module("..client.api", __package__)
    except Exception as error:  # The first job meets the same error, and reports it.
        logging.getLogger(__name__).info("Nothing was warmed up: %s", error)
