"""The warm parent of local jobs, which ends when the kernel does, or after being idle.

The kernel sends it the path of a job's `launch.json`, with the job's `alive` lock.
"""

import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...protocol.events import Event
from ...protocol.records import Blob, Record
from ...protocol.requests import GiveUp
from ...protocol.settings import REQUEST_SIZE, Placement, Placements, Settings
from .. import installer, loaded_files
from ..forking import ForkServer, fork
from ..keeper import Keeper
from ..leader_server import listen
from ..rank.tracebacks import RUNTIME
from ..record_file import CELLS, RecordFile
from ..writer import RecordWriter

_IDLE_SECONDS = 600


class _LocalKeeper(Keeper):
    """A keeper whose rank writes straight into the journal in `job`, the job's folder."""

    def __init__(self, settings: Settings, placement: Placement, job: Path) -> None:
        super().__init__(placement)
        self.settings = settings
        self._job = job
        self._source = f"rank-{placement.rank}"

    def dismiss(self, ranks: list[Placement]) -> None:
        """Tell the ranks that would wait for this one in vain, now that it has ended.

        After a loss, that is all of them. Otherwise it is any that were replaced just before the end:
        rank 0 would wait for the others, and they for rank 0.
        """
        if not (self.is_lost or self.settings.retries):
            return
        for other in ranks:
            if other.rank != self.placement.rank and (self.is_lost or 0 in (other.rank, self.placement.rank)):
                GiveUp().leave_in(other.inbox)

    def _open(self) -> RecordFile:
        return RecordFile(self._job / "events" / f"{self._source}.jsonl", self.placement.output(".reserve"))

    def _writer(self, file: RecordFile, attempt: int, last: Event[Record] | None) -> RecordWriter:
        writer = RecordWriter(file, self.placement.rank, attempt, self._source, last.next_seq if last else 0)
        writer.open_cell = self._open_cell
        return writer

    def _open_cell(self, cell: str) -> RecordFile:
        """A session's cell has a journal of its own, unless it has been deleted."""
        reserve = self.placement.output(f".reserve-{cell}")
        with suppress(FileNotFoundError):
            journal = self._job.with_name((self._job / CELLS / cell).read_text())
            if (journal / f"{cell}.lock").exists():
                return RecordFile(journal / "events" / f"{self._source}.jsonl", reserve)
        return RecordFile(Path(os.devnull), reserve)

    def _published(self, blob: Blob) -> Blob:
        return blob


def _detach(kernel: socket.socket, log_path: Path) -> None:
    """Make a fork independent of the warm parent."""
    kernel.close()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)


def _launch(server: ForkServer, kernel: socket.socket, path: str, alive: int) -> None:
    os.set_inheritable(alive, True)
    if loaded_files.have_changed():
        installer.become(
            sys.executable, ["-u", RUNTIME, "hosts.local", str(kernel.fileno()), path, str(alive)]
        )
    try:
        placements = Placements.decode(Path(path).read_bytes(), path).ranks
        settings, forkable = server.prepare(placements[0])
        with listen(0, "127.0.0.1") as listener:
            port = listener.getsockname()[1]
            placed = [replace(each, control_port=port, forkable=forkable) for each in placements]

            def keep(placement: Placement) -> None:
                job = Path(path).parent
                _detach(kernel, job / "supervisor.log")
                keeper = _LocalKeeper(settings, placement, job)
                if placement.rank:
                    listener.close()
                # The keeper and its supervisor hold the lock, and no worker does.
                keeper.run(None if placement.rank else listener, lambda: os.close(alive))
                keeper.dismiss(placed)

            for placement in placed:
                fork(partial(keep, placement))
    except OSError:
        traceback.print_exc()
    finally:
        os.close(alive)
    loaded_files.remember()


def main() -> None:
    if len(sys.argv) == 2 and os.fork():  # At a restart, VS Code ends all that descends from the kernel.
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps the keepers.
    server, kernel = ForkServer(), socket.socket(fileno=int(sys.argv[1]))
    if len(sys.argv) > 2:
        _launch(server, kernel, sys.argv[2], int(sys.argv[3]))
    elif not select.select([kernel], [], [], 0)[0]:
        server.warm_up()
        loaded_files.remember()
    kernel.settimeout(float(os.environ.get("JAXTRAIN_WARM_IDLE") or _IDLE_SECONDS))
    while True:
        try:
            request, locks, _, _ = socket.recv_fds(kernel, REQUEST_SIZE, 1)
        except TimeoutError:
            # A request that has just been sent is still served; a later one fails at the sender.
            kernel.shutdown(socket.SHUT_RD)
            continue
        except ConnectionError:
            break
        if not locks:
            break
        _launch(server, kernel, os.fsdecode(request.rstrip(b"\0")), locks[0])
    os._exit(0)
