"""The notebook's logging levels, and those of its handlers that print."""

import logging
import sys
from typing import Any


def describe(with_root_handlers: bool) -> list[dict[str, Any]]:
    """Each logger that has been set up, as JSON."""
    named = [each for each in list(logging.root.manager.loggerDict.values()) if type(each) is logging.Logger]
    found = []
    for logger in [logging.root, *named]:
        name = "" if logger is logging.root else logger.name
        # A module adds its own handlers again when the worker imports it.
        by_notebook = name == "__main__" or name.partition(".")[0] not in {*sys.modules, "IPKernelApp"}
        printing = [each for each in logger.handlers if type(each) is logging.StreamHandler]
        travels = by_notebook if name else with_root_handlers
        handlers = [_describe_handler(each) for each in printing] if travels else []
        if handlers or logger.level != (logging.NOTSET if name else logging.WARNING):
            propagates = logger.propagate if handlers else None
            found.append({"name": name, "level": logger.level, "handlers": handlers, "propagate": propagates})
    return found


def _describe_handler(handler: "logging.StreamHandler[Any]") -> dict[str, Any]:
    formatter = handler.formatter or logging.Formatter()
    # A formatter has no public way to give its format back.
    pattern = getattr(formatter, "_fmt", None) or ""
    return {
        "stream": "stdout" if handler.stream is sys.stdout else "stderr",
        "level": handler.level,
        "format": pattern if "%(" in pattern and type(formatter) is logging.Formatter else None,
        "dates": formatter.datefmt,
    }


def apply(loggers: list[dict[str, Any]]) -> None:
    for settings in loggers:
        logger = logging.getLogger(settings["name"])
        logger.setLevel(settings["level"])
        if logger.handlers or not settings["handlers"]:
            continue
        logger.propagate = settings["propagate"]
        for each in settings["handlers"]:
            handler = logging.StreamHandler(getattr(sys, each["stream"]))
            handler.setLevel(each["level"])
            handler.setFormatter(logging.Formatter(each["format"], each["dates"]))
            logger.addHandler(handler)
