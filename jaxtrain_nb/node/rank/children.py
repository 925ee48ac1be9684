"""Processes that the user's code starts: they get the cell's functions, and their reports arrive.

A child of `spawn` or `forkserver` finds functions by running the main script again, and a cell is not
one. So each function or class of the cell is sent with its definition, for a child that lacks it.
"""

import functools
import io
import json
import logging
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing import reduction, spawn
from pathlib import Path
from types import FunctionType
from typing import Any, NoReturn

import cloudpickle

from ...training import reporting
from . import finalizers
from .tracebacks import describe_failure

_log = logging.getLogger(__name__)
REPORTS = "JAXTRAIN_CHILD_REPORTS"
_definitions: weakref.WeakKeyDictionary[Any, tuple[int, bytes | str]] = weakref.WeakKeyDictionary()
# In a spawned child, what has been defined already. None in a process that has the cell's own names.
_received: dict[tuple[str, int], Any] | None = None


class ChildReports:
    """The worker's end of a file, to which its children append their reports."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read = 0
        self._lock = threading.Lock()

    def open(self) -> None:
        self._path.unlink(missing_ok=True)  # An earlier attempt's.
        os.environ[REPORTS] = str(self._path)
        os.register_at_fork(after_in_child=forward_reports)

    def collect(self) -> None:
        with self._lock:
            try:
                with self._path.open("rb") as file:
                    file.seek(self._read)
                    lines = file.read().rpartition(b"\n")
            except FileNotFoundError:  # No child has reported yet.
                return
            self._read += len(lines[0]) + len(lines[1])
            for line in lines[0].splitlines():
                try:
                    step, total_steps, values = json.loads(line)
                    reporting.report(step, total_steps=total_steps, **values)
                except (ValueError, TypeError) as error:
                    _log.warning("jaxtrain: a report from a child process was damaged: %s", error)


class _Forwarder:
    """Takes the place of the reporter's queue. A child may be killed at any time, so it writes at once."""

    def __init__(self, path: str) -> None:
        self._path = path

    def append(self, report: tuple[Any, ...]) -> None:
        step, _, values, total_steps = report[:4]
        line = json.dumps([step, total_steps, values], default=_number)
        with open(self._path, "ab", buffering=0) as file:
            file.write(line.encode() + b"\n")


def _number(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else float(value)


def forward_reports() -> None:
    if path := os.environ.get(REPORTS):
        reporter: Any = reporting.Reporter(lambda _: None)
        reporter.pending = _Forwarder(path)
        reporting.activate(reporter)


def in_parent_only(run: Callable[[], Any]) -> Any:
    """A child of `os.fork()` that comes to the end of `run` exits there. The outcome is its parent's."""
    parent = os.getpid()
    try:
        return run()
    except BaseException as error:
        if os.getpid() != parent:
            _exit(error)
        raise
    finally:
        if os.getpid() != parent:
            _exit(None)


def _exit(error: BaseException | None) -> NoReturn:
    code = error.code if isinstance(error, SystemExit) else int(error is not None)
    try:
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        elif error and not isinstance(error, SystemExit):
            print(describe_failure(error).traceback, file=sys.stderr)
        finalizers.flush_open_files()
    finally:
        os._exit((code or 0) if isinstance(code, int | None) else 1)


def allow_spawning() -> None:
    theirs = spawn.get_preparation_data

    @functools.wraps(theirs)
    def preparation(name: str) -> dict[str, Any]:
        data = theirs(name)
        if "init_main_from_path" not in data:  # A script is run again, as Python has it.
            data["init_main_from_name"] = f"{__package__}.child_main"
            _definitions.clear()  # The variables that they read may have changed.
            reduction.ForkingPickler.reducer_override = _reduce  # type: ignore[method-assign,assignment]
        return data

    spawn.get_preparation_data = preparation


def become_spawned() -> None:
    global _received
    _received = {}
    forward_reports()


def _reduce(_: Any, value: Any) -> Any:
    if not isinstance(value, FunctionType | type) or value.__module__ != "__main__":
        return NotImplemented
    if value not in _definitions:
        _definitions[value] = (int.from_bytes(os.urandom(8)), _definition(value))
    return _define, (value.__qualname__, *_definitions[value])


class _MainNamespace:
    def __reduce__(self) -> Any:
        return _main_namespace, ()


def _main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _definition(value: Any) -> bytes | str:
    """A pickle, or why there is none. Its functions will share the globals that a pool's initializer sets."""
    pickler = cloudpickle.Pickler(stream := io.BytesIO())
    pickler.globals_ref[id(_main_namespace())] = _MainNamespace()
    try:
        pickler.dump(value)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return stream.getvalue()


def _define(name: str, version: int, definition: bytes | str) -> Any:
    """A pool would lose the task and wait for ever if this raised, so an error is put off until the call."""
    main = _main_namespace()
    if _received is None and "<" not in name:
        return functools.reduce(getattr, name.split("."), sys.modules["__main__"])
    received = {} if _received is None else _received
    if (name, version) not in received:
        if isinstance(definition, str):
            return unavailable(name, definition)
        before = dict(main)
        try:
            received[name, version] = pickle.loads(definition)
        except Exception as error:
            return unavailable(name, f"{type(error).__name__}: {error}")
        finally:
            main.update(before)
        if name.isidentifier():
            main[name] = received[name, version]
    return received[name, version]


def unavailable(name: str, reason: str) -> type:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"`{name}` could not be sent to a spawned process ({reason}). Define it in a module beside "
            "the notebook, or make what it needs in the pool's initializer."
        )

    return type(name, (), {"__init__": refuse})
