"""Refuses collectives on a thread that works for one rank alone, such as the debugger's.

One that was launched there would pair up with the peers' next, and give wrong numbers with no error.
The check sees only a program's first run. So the caller sets a JAX option, which makes every run a first.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_thread = threading.local()


@contextmanager
def on_this_thread() -> Iterator[None]:
    _thread.alone = True
    try:
        yield
    finally:
        _thread.alone = False


def applies() -> bool:
    return bool(getattr(_thread, "alone", False))


def refusal() -> RuntimeError:
    return RuntimeError(
        "That needs the other ranks, and the debugger works on one. "
        "For this rank's part of an array x, use x.addressable_data(0)."
    )
