"""The folder in which the notebook's requests reach a supervisor."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..protocol.requests import WAKEUP_PIPE, Cancel, Request
from .loop import Loop


class Inbox:
    """Passes each request in a folder to `on_request`.

    Attributes:
        wakes_up: Whether a request that is left from this machine is seen at once. Otherwise it
            waits for the next call of `look`.
    """

    def __init__(self, folder: Path, loop: Loop, on_request: Callable[[Request], None]) -> None:
        self._folder = folder
        self._on_request = on_request
        self._seen: deque[str] = deque(maxlen=1000)
        self.wakes_up = False
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # This disk has no named pipes.
            self._watch_wakeup_pipe(loop)
            self.wakes_up = True

    def look(self) -> None:
        try:
            requests = list(Request.take_from(self._folder))
        except FileNotFoundError:
            requests = [Cancel("its folder was removed")]
        for request in requests:
            if request.id not in self._seen:  # The notebook sends one again if its connection was cut.
                self._seen.append(request.id)
                self._on_request(request)

    def _watch_wakeup_pipe(self, loop: Loop) -> None:
        path = self._folder / WAKEUP_PIPE
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        pipe = open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0)  # noqa: SIM115

        def on_wakeup() -> None:
            pipe.read(4096)
            self.look()

        loop.watch(pipe, on_wakeup)
