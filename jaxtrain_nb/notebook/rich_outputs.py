"""Shows a job's HTML and other rich output under the cell that started it, as Jupyter would.

No other view has it, so opening somebody's job never runs its scripts.
"""

import json
import os
from collections import deque
from typing import Any

from ..client.job import Job
from ..history.journal import Reader
from ..protocol import records
from ..protocol.events import Event

_MOST_HELD = 12


class RichOutputs:
    """Publishes rank 0's `Rich` records as they come.

    At the end follow other ranks' pictures that differ; and, if rank 0 displayed nothing, what the next did.

    Attributes:
        beside_a_view: Whether the cell also has a dashboard or a log. That has the pictures, and stays.
    """

    def __init__(self, job: Job, shell: Any, beside_a_view: bool) -> None:
        self._job, self._shell, self.beside_a_view = job, shell, beside_a_view
        self.reader = Reader(job.feed.journal)
        self._of_others: dict[int, deque[records.Rich]] = {}
        self._has_displayed = False
        self._pictures: set[int] = set()
        # Beside a view, the ids of the outputs that are filled, and of those that have been cleared.
        self._filled: list[str] = []
        self._cleared: list[str] = []

    def update(self) -> None:
        is_finished = self._job.feed.state.status.finished
        for event in self.reader.read():
            self.take(event)
        if is_finished:
            self.finish()

    def take(self, event: Event[records.Record]) -> None:
        if not isinstance(rich := event.data, records.Rich) or (rich.picture and self.beside_a_view):
            return
        if event.rank:
            self._of_others.setdefault(event.rank, deque(maxlen=_MOST_HELD)).append(rich)
            return
        self._has_displayed |= rich.message == "display_data" and not rich.display_id
        self._show(rich)

    def finish(self) -> None:
        held, self._of_others = self._of_others, {}
        stand_in = None if self._has_displayed else min(held, default=None)
        for rank in sorted(held):
            for rich in held[rank]:
                is_wanted = hash(rich.bitmap) not in self._pictures if rich.picture else rank == stand_in
                if is_wanted and rich.message == "display_data" and not rich.display_id:
                    self._show(rich)

    def _show(self, rich: records.Rich) -> None:
        content, publisher = json.loads(rich.content), self._shell.display_pub
        data, metadata = content.get("data", {}), content.get("metadata", {})
        if rich.picture:
            data[rich.mime] = rich.bitmap
            self._pictures.add(hash(rich.bitmap))
        if rich.message == "clear_output":
            self._clear(content["wait"])
        elif rich.message == "execute_result":
            self._show_value(data, metadata)
        elif rich.display_id or not self.beside_a_view:
            transient = {"display_id": rich.display_id} if rich.display_id else {}
            publisher.publish(
                data, metadata, transient=transient, update=rich.message == "update_display_data"
            )
        else:
            is_reused = bool(self._cleared)
            self._filled.append(self._cleared.pop(0) if is_reused else os.urandom(8).hex())
            publisher.publish(data, metadata, transient={"display_id": self._filled[-1]}, update=is_reused)

    def _clear(self, wait: bool) -> None:
        if not self.beside_a_view:
            self._shell.display_pub.clear_output(wait)
        for each in self._filled:
            self._shell.display_pub.publish({}, transient={"display_id": each}, update=True)
        self._filled, self._cleared = [], self._filled + self._cleared

    def _show_value(self, data: dict[str, Any], metadata: dict[str, Any]) -> None:
        """The kernel's own `_` stays as it is."""
        hook = self._shell.displayhook
        hook.start_displayhook()
        hook.write_output_prompt()
        hook.write_format_data(data, metadata)
        hook.finish_displayhook()
