"""A job as one event file, in a folder of its own under TensorBoard's."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ...history.record import JobRecord
from ...protocol.records import Status
from .targets import Point, Target


class Run:
    """One job in TensorBoard's folder.

    `mark` is how long the file was after the last whole write.
    """

    def __init__(self, target: Target, record: JobRecord) -> None:
        self._record = record
        # A name can be used again once its job is deleted, and an id cannot.
        name = re.sub(r"[^\w.=-]+", "-", record.name).strip(".-")
        self._folder = Path(target.place, name if name == record.id else f"{name}-{record.id[-6:]}")
        self.mark: Any = 0

    @property
    def _file(self) -> Path:
        """The newest. TensorBoard reads files in the order of their names."""
        first = self._folder / f"events.out.tfevents.{int(self._record.created)}.{self._record.id}"
        return max(self._folder.glob(f"{first.name}*"), default=first)

    @property
    def place(self) -> str:
        return str(self._folder)

    @staticmethod
    def fit(name: str) -> str:
        """TensorBoard takes any text that can be written as UTF-8."""
        return re.sub(r"[\ud800-\udfff]", "_", name)

    def reopen(self, mark: Any) -> bool:
        self.mark = mark
        return self._file.exists() and self._file.stat().st_size >= mark

    def create(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self.mark, record = 0, self._record
        events = [
            Event(wall_time=record.created, file_version="brain.Event:2"),
            # A TensorBoard that has read a discarded file forgets its points at this.
            Event(wall_time=record.created, step=0, session_log=SessionLog(status=SessionLog.START)),
        ]
        parameters = {
            name: value if type(value) in (bool, float, str) or _fits(value) else record.arguments[name]
            for name, value in record.argument_values.items()
        }
        if parameters:
            summary = hparams_pb(parameters, start_time_secs=record.created)
            events.append(Event(wall_time=record.created, summary=summary))
        self._append(events)

    def discard(self) -> None:
        """The next file has a later name, since a running TensorBoard reads no file twice.

        The old one stays, empty. Some readers get no further if a file of theirs has gone.
        """
        old = self._file
        stem, _, number = old.name.partition(".rewrite-")
        old.with_name(f"{stem}.rewrite-{int(number or 0) + 1:04d}").touch()
        old.write_bytes(b"")

    def write(self, points: Sequence[Point]) -> None:
        self._append(
            [
                Event(
                    wall_time=when, step=step, summary=Summary(value=[{"tag": name, "simple_value": value}])
                )
                for name, step, when, value in points
            ]
        )

    def end(self, status: Status, when: float) -> None:
        """An event file has no end."""

    def _append(self, events: Sequence[Any]) -> None:
        with self._file.open("ab") as file:
            file.truncate(self.mark)
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())
        self.mark = self._file.stat().st_size


def _fits(value: Any) -> bool:
    return type(value) is int and abs(value) <= 2**53
