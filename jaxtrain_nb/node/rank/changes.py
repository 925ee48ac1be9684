"""Keeps what a cell has changed, for `job.pull()`."""

from collections.abc import Callable
from typing import Any

from ...protocol.settings import Placement, Settings
from ...protocol.typed import Tagged


class Changes:
    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        emit: Callable[[Tagged], None],
        keep: Callable[[str], None],
    ) -> None:
        self._settings, self._placement, self._emit, self._keep = settings, placement, emit, keep

    def begin(self, program: Any) -> None:
        """The program is loaded, and none of it has run."""

    def end(self, cleanly: bool) -> None:
        """The code has returned or raised; or, from another thread, the job is ending under it."""
