"""`%time` and `%%time`. The code stays a part of its cell, so that its variables are followed like any."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from . import outputs


@contextmanager
def statement() -> Iterator[None]:
    began, before = time.perf_counter(), os.times()
    try:
        yield
    finally:
        wall, after = time.perf_counter() - began, os.times()
        user, system = after.user - before.user, after.system - before.system
        if jax.process_index() == 0:
            print(f"CPU times: user {_text(user)}, sys: {_text(system)}, total: {_text(user + system)}")
            print(f"Wall time: {_text(wall)}")


def expression(compute: Callable[[], Any]) -> Any:
    with statement():
        return jax.block_until_ready(compute())


def cell() -> None:
    outputs.until_value.enter_context(statement())


def _text(seconds: float) -> str:
    if seconds >= 60:
        return f"{seconds // 60:.0f}min {seconds % 60:.0f}s"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "μs")
    return f"{seconds * scale:.3g} {unit}"
