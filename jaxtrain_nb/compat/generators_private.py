"""Quick copies of the global random generators, read from their memory.

`jt.save` needs them at every step, and the public ways take over ten times as long. Where each part
lies is found with a trial generator. If that fails, the public way is used.
"""

import ctypes
import functools
import random
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

_WORDS = 624
_PYTHONS = struct.Struct(f"i{_WORDS}I")
_NUMPYS = struct.Struct(f"{_WORDS}Ii")
# Whether a normal value is left over from the last pair, and that value.
_GAUSS = struct.Struct("id")


def copy_pythons() -> Callable[[], tuple[Any, ...]]:
    """Copy the global generator's state now. The result gives it as `random.getstate` does."""
    offset = _words_offset()
    if offset is None:
        state = random.getstate()
        return lambda: state
    return _copy_python(random.random.__self__, offset)  # type: ignore[attr-defined]


def _copy_python(owner: Any, offset: int) -> Callable[[], tuple[Any, ...]]:
    memory, gauss = ctypes.string_at(id(owner) + offset, _PYTHONS.size), owner.gauss_next

    def state() -> tuple[Any, ...]:
        position, *words = _PYTHONS.unpack(memory)
        return owner.VERSION, (*words, position), gauss

    return state


@functools.cache
def _words_offset() -> int | None:
    sample = random.Random(0)
    sample.gauss(0, 1)
    *words, position = sample.getstate()[1]
    offset = ctypes.string_at(id(sample), type(sample).__basicsize__).find(_PYTHONS.pack(position, *words))
    return offset if offset >= 0 and _copy_python(sample, offset)() == sample.getstate() else None


def copy_numpys() -> Callable[[], dict[str, Any]]:
    """Copy the global generator's state now. The result gives it as `get_state(legacy=False)` does."""
    owner, bits = np.random.rand.__self__, np.random.get_bit_generator()  # type: ignore[attr-defined]
    offset = _gauss_offset()
    if offset is None or type(bits) is not np.random.MT19937:
        state = owner.get_state(legacy=False)
        return lambda: state
    return _copy_numpy(owner, bits, offset)


def _copy_numpy(owner: Any, bits: Any, offset: int) -> Callable[[], dict[str, Any]]:
    twister = ctypes.string_at(bits.ctypes.state_address, _NUMPYS.size)
    return functools.partial(_decode, twister, ctypes.string_at(id(owner) + offset, _GAUSS.size))


def _decode(twister: bytes, left_over: bytes) -> dict[str, Any]:
    *words, position = _NUMPYS.unpack(twister)
    has_gauss, gauss = _GAUSS.unpack(left_over)
    state = {"key": np.array(words, np.uint32), "pos": position}
    return {"bit_generator": "MT19937", "state": state, "has_gauss": has_gauss, "gauss": gauss}


@functools.cache
def _gauss_offset() -> int | None:
    """Where a `RandomState` keeps its left-over value. None unless a trial copy equals NumPy's own."""
    bits = np.random.MT19937(0)
    sample = np.random.RandomState(bits)
    sample.standard_normal()
    wanted: Any = sample.get_state(legacy=False)
    memory = ctypes.string_at(id(sample), type(sample).__basicsize__)
    offset = memory.find(struct.pack("d", wanted["gauss"])) - (_GAUSS.size - 8)
    if offset < 0:
        return None
    found = _copy_numpy(sample, bits, offset)()
    for state in (found, wanted):
        state["state"]["key"] = state["state"]["key"].tolist()
    return offset if found == wanted else None
