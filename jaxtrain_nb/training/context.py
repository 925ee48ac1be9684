"""How the training helpers reach the job that they run in."""

import secrets
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..protocol import records
from ..protocol.origins import Origin
from ..protocol.records import Record


class Preempted(BaseException):
    """Ends the user's function once every rank has saved after a SIGTERM."""


@dataclass(frozen=True)
class Inputs:
    """What a program was given.

    Attributes:
        variables: The globals that it reads. `existing` are all that there were when it began.
        files: The folder of the user's modules.
    """

    variables: frozenset[str] = frozenset()
    existing: frozenset[str] = frozenset()
    arguments: dict[str, Any] = field(default_factory=dict)
    files: Path | None = None


@dataclass
class JobContext:
    """The running attempt, as one rank sees it.

    Attributes:
        storage: Where checkpoints go; None if the job has no place that all ranks share.
        emit: Writes a record. Safe from any thread.
        set_busy: Says why a pause is no stall, or with None that it is over.
        on_return: Called in order after the function returns or is preempted, before the rank
            reports its outcome. An exception in one fails the rank.
        on_end: Called once when the job or the cell is over, in any way. None may wait for a rank.
        on_preemption: Called on every rank at about the same time, off the main thread, when any
            rank gets SIGTERM. With none registered the ranks are stopped at once; otherwise they
            have the grace period in which to raise `Preempted`.
        saving: Set once the job, or a session's present cell, has called `jt.save`.
        warned: The warnings that `warn` has written.
        origin: The job, or a session's present cell. `inputs` are its too.
    """

    rank: int
    nodes: int
    attempt: int
    storage: str | None
    emit: Callable[[Record], None]
    set_busy: Callable[[str | None], None] = lambda reason: None
    on_return: list[Callable[[], None]] = field(default_factory=list)
    on_end: list[Callable[[], None]] = field(default_factory=list)
    on_preemption: list[Callable[[], None]] = field(default_factory=list)
    saving: threading.Event = field(default_factory=threading.Event)
    warned: set[str] = field(default_factory=set)
    origin: Origin = field(default_factory=lambda: Origin(secrets.token_hex(8)))
    inputs: Inputs = field(default_factory=Inputs)

    def end(self) -> None:
        while self.on_end:
            self.on_end.pop()()
        self.inputs = Inputs()


_current: JobContext | None = None


def current() -> JobContext | None:
    """The job that this process belongs to; None when the function is called in the notebook."""
    return _current


def activate(context: JobContext | None) -> None:
    global _current
    _current = context


def warn(message: str) -> None:
    """Write a warning to the job's records, once. Outside a job it is a Python warning."""
    if _current is None:
        warnings.warn(message, stacklevel=2)
    elif message not in _current.warned:
        _current.warned.add(message)
        _current.emit(records.Warning(message))
