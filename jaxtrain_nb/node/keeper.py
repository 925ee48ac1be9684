"""The parent of a local job's supervisors. It does for them what a cluster does for pods."""

import os
import signal
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..protocol.records import Ended, Status
from ..protocol.requests import GiveUp
from ..protocol.settings import Placement, Settings, may_retry
from . import process_tree
from .allocation import fork, next_to_end
from .leader import LOST
from .record_file import RecordFile
from .supervisor import Supervisor
from .writer import RecordWriter


class Keeper:
    """Clears up after a supervisor that is killed, and starts another while `--retries` last.

    Args:
        job: The job's folder.
        alive: The lock that the keeper and the supervisors hold, but no worker.
    """

    def __init__(
        self, settings: Settings, placements: list[Placement], job: Path, listener: socket.socket, alive: int
    ) -> None:
        self._settings = settings
        self._placements = placements
        self._job = job
        self._listener, self._alive = listener, alive
        self._supervisors: dict[int, Placement] = {}
        self._over = False

    def run(self) -> None:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        process_tree.adopt_orphans()
        log = os.open(self._job / "supervisor.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for stream in (1, 2):
            os.dup2(log, stream)
        os.close(log)
        for placement in self._placements:
            self._start(placement, seq=0)
        while self._supervisors:
            pid, concluded = next_to_end(self._supervisors)
            placement = self._supervisors.pop(pid)
            if not concluded:
                process_tree.kill_orphans(spared=self._supervisors)
                self._replace(placement)
            elif not self._over:
                self._over = True
                self._dismiss_replacements()

    def _dismiss_replacements(self) -> None:
        """One that comes after the leader's verdict would wait for a leader."""
        for placement in self._supervisors.values():
            if placement.attempt > 1:
                GiveUp().leave_in(placement.inbox)

    def _start(self, placement: Placement, seq: int) -> None:
        self._supervisors[fork(partial(self._supervise, placement, seq))] = placement

    def _open(self, placement: Placement) -> RecordFile:
        return RecordFile(self._job / "events" / f"rank-{placement.rank}.jsonl", placement.output(".reserve"))

    def _supervise(self, placement: Placement, seq: int) -> None:
        os.setsid()
        if placement.rank:
            self._listener.close()
        file = self._open(placement)

        def on_fork() -> None:
            os.close(self._alive)
            file.close()

        writer = RecordWriter(file, placement.rank, source=f"rank-{placement.rank}", seq=seq)
        listener = None if placement.rank else self._listener
        if not (end := Supervisor(self._settings, placement, writer, listener, on_fork).run()):
            os._exit(1)
        for record in (*end.blobs, Ended(end.status, end.reason)):
            writer.emit(record)
        file.finish()

    def _replace(self, placement: Placement) -> None:
        file = self._open(placement)
        last = file.resume()
        attempt = max(last.attempt if last else 1, placement.attempt)
        if not (last and isinstance(last.data, Ended)):
            seq = last.next_seq if last else 0
            writer = RecordWriter(file, placement.rank, attempt, f"rank-{placement.rank}", seq)
            writer.emit(LOST)
            if may_retry(attempt, self._settings.retries) and not self._over:
                file.close()
                self._start(replace(placement, attempt=attempt + 1), seq + 1)
                return
            writer.emit(Ended(Status.FAILED))
        file.finish()
        file.close()
        self._over = True
        for other in self._supervisors.values():
            GiveUp().leave_in(other.inbox)
