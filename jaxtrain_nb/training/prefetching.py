"""Reading ahead on a thread."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_DEPTH = 2


def prefetch(items: Iterable[T]) -> Generator[T, None, None]:
    """Yield `items`, read a little ahead. The thread ends when this is closed or dropped.

    `items` must do host work only: a collective from a second thread could be matched with the
    wrong one on another rank.
    """
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room = threading.Semaphore(_DEPTH)
    closed = threading.Event()

    def read() -> None:
        try:
            iterator = iter(items)
            while room.acquire() and not closed.is_set():
                ready.put((next(iterator), None))
        except BaseException as error:
            ready.put((None, error))

    threading.Thread(target=read, name="jaxtrain-prefetch", daemon=True).start()
    try:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            room.release()
            yield item
    finally:
        closed.set()
        room.release()
