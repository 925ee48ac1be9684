"""The private names of Python's standard library, of NumPy and of pytest."""

import argparse
import atexit
import dataclasses
import mmap
import threading
from typing import Any

# A global of each module whose assertions pytest has rewritten. Those assertions name it.
PYTEST_MARK = "@pytest_ar"


def join_threads() -> None:
    """As Python does when a script ends: stop the executors, and wait for all threads but daemons."""
    threading._shutdown()  # type: ignore[attr-defined]


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def is_class_variable(field: dataclasses.Field[Any]) -> bool:
    return bool(field._field_type.name == "_FIELD_CLASSVAR")  # type: ignore[attr-defined]


def is_init_variable(field: dataclasses.Field[Any]) -> bool:
    return bool(field._field_type.name == "_FIELD_INITVAR")  # type: ignore[attr-defined]


def flags_of(parser: argparse.ArgumentParser) -> list[str]:
    return list(parser._option_string_actions)


def drop_pages(memmap: Any) -> None:
    """Have the system forget the pages of a `np.memmap` that are in memory."""
    memmap._mmap.madvise(mmap.MADV_DONTNEED)


def run_as_main(module: str) -> None:
    """What `python -m` calls. `runpy.run_module` would put another `__main__` in place for a time."""
    import runpy

    runpy._run_module_as_main(module)  # type: ignore[attr-defined]
