"""Reading ahead on a thread."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

from ...shipping.arrays import using_64_bits
from .. import randomness
from .conversion import has_64_bits

T = TypeVar("T")


def prefetch(items: Iterable[T], depth: int = 2) -> Generator[T, None, None]:
    """Yield `items`, read up to `depth` ahead. The thread ends when this is closed or dropped.

    `items` must run no collective: one from a second thread could be matched with the wrong one on
    another rank. If the first item draws from a global random generator, and the run has checkpoints,
    nothing is read ahead: a checkpoint must have the generator as it is after the items that were used.
    """
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room: queue.SimpleQueue[None] = queue.SimpleQueue()
    closed = threading.Event()
    # The caller may have turned on 64-bit types for its own thread alone.
    x64 = has_64_bits()

    def read() -> None:
        try:
            with using_64_bits(x64):
                iterator = iter(items)
                while room.get() is None and not closed.is_set():
                    ready.put((next(iterator), None))
                if isinstance(iterator, Generator):
                    iterator.close()  # Here, since it may wait for other ranks.
        except BaseException as error:
            ready.put((None, error))

    has_drawn, is_first = randomness.watch_draws(), True
    room.put(None)
    threading.Thread(target=read, name="jaxtrain-prefetch", daemon=True).start()
    try:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            for _ in range(depth if is_first and not has_drawn() else 0):
                room.put(None)
            is_first = False
            yield item
            room.put(None)
    finally:
        closed.set()
        room.put(None)
