"""Tells when this rank's devices have done all that was launched, also work whose results were dropped."""

import operator
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


class Devices:
    """A device runs programs in order, so an empty one is done only when all before it are."""

    def __init__(self) -> None:
        zeros = [jax.device_put(np.int32(0), device) for device in jax.local_devices()]
        # Compiled ahead, so that they run even while the user's code is being traced.
        self._markers = [(jax.jit(operator.neg).lower(zero).compile(), zero) for zero in zeros]
        # CUDA loads a program at its first run. Behind a stuck collective, that would block all copies.
        jax.block_until_ready([program(zero) for program, zero in self._markers])

    def drain(
        self, is_wanted: Callable[[], bool], on_unmatched: Callable[[], None], after: float = 1.0
    ) -> bool:
        """Wait until the devices are idle, and return True. Give up once `is_wanted()` is false.

        After `after` seconds, `on_unmatched` is called if all the work that is left may need peers.

        Raises:
            RuntimeError: Work on a device has failed.
        """
        began, told = time.monotonic(), False
        pending: list[Any] = [program(zero) for program, zero in self._markers]
        while not all(each.is_ready() for each in pending):
            if not is_wanted():
                return False
            waited = time.monotonic() - began
            if waited > after and not told:
                ours = set(map(id, pending))
                told = not any(_is_local_work(each) for each in jax.live_arrays() if id(each) not in ours)
                if told:
                    on_unmatched()
            time.sleep(min(0.00005 + waited / 20, 0.05))
        jax.block_until_ready(pending)
        jax.effects_barrier()
        return True


def _is_local_work(array: Any) -> bool:
    return bool(array.is_fully_addressable and not array.is_deleted() and not array.is_ready())
