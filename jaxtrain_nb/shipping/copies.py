"""Keeps `__del__` from running on a copy, since the folder or connection that it ends is the original's."""

import ctypes
import threading
from collections.abc import Collection
from types import FunctionType
from typing import Any

_replacing_finalizer = threading.Lock()


def never_finalize(copies: Collection[Any]) -> None:
    """They are freed as usual, and `gc.is_finalized` is true of them."""
    owners = {kind: owner for kind in set(map(type, copies)) if (owner := owner_of_finalizer(kind))}
    for owner in set(owners.values()):
        with _replacing_finalizer:
            if isinstance(vars(owner)["__del__"], FunctionType):  # A native one cannot be replaced.
                _use_up_finalizer(owner, [each for each in copies if owners.get(type(each)) is owner])


def owner_of_finalizer(kind: type) -> type | None:
    """The class that defines its `__del__`."""
    return next((base for base in kind.__mro__ if "__del__" in vars(base)), None)


def _use_up_finalizer(owner: type, copies: list[Any]) -> None:
    """Python finalizes an object only once (PEP 442), so that is done now, with a stand-in."""
    finalizer, identities = vars(owner)["__del__"], set(map(id, copies))

    def stand_in(obj: Any) -> None:
        if id(obj) not in identities:  # Another thread has dropped one.
            finalizer(obj)

    finalize = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_CallFinalizer", ctypes.pythonapi))
    type.__setattr__(owner, "__del__", stand_in)
    try:
        for each in copies:
            finalize(ctypes.py_object(each))
    finally:
        type.__setattr__(owner, "__del__", finalizer)
