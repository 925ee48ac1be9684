"""Runs the ranks as processes on this machine. Their supervisors write straight into the journal."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import BinaryIO

from ...history.job_files import JobFile
from ...history.journal import BACKEND_SOURCE, Journal, private_folder
from ...options import values
from ...options.definitions import Options
from ...protocol import blobs, records
from ...protocol.errors import BackendError, JobFailed, SubmitError
from ...protocol.files import is_locked
from ...protocol.requests import Cancel, Request
from ...protocol.settings import Placement, Placements
from ...protocol.wording import plural
from .. import nvidia_smi
from ..base import Backend, Launch, Pipe
from . import gpu_claims, gpus, warm_parent

# More processes than this on one machine is surely a slip.
_MOST_NODES = 256
# How long ranks wait for a killed supervisor to be replaced, in case its keeper was killed too.
_PATIENCE = 600.0
_CANCEL_PATIENCE = 10.0
# The kernel's own JAX set-up must not decide where the job runs.
_NOT_INHERITED = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "JAX_LOCAL_DEVICE_IDS", "PYTEST_CURRENT_TEST")
_owned: dict[Path, BinaryIO] = {}


@dataclass(frozen=True)
class _Machine(JobFile):
    """Where the job was started. Other machines may share its disk."""

    FILE = "machine.json"

    host: str


@dataclass(frozen=True)
class _CancelledFromAfar(JobFile):
    """When another machine asked the job to stop."""

    FILE = "cancelled-from-afar.json"

    time: float


@dataclass(frozen=True)
class Exited(JobFile):
    """Says that the job's processes are gone, and that the journal has its end."""

    FILE = "exited.json"


def connect(options: Options) -> "LocalBackend":
    return LocalBackend()


class LocalBackend(Backend):
    shares_disk = True

    def describe(self, launch: Launch) -> str:
        options = launch.options
        python, _, shares = _plan(options)
        lines = [f"{plural(options.nodes, 'process')} on this machine, running {python}"]
        lines += [f"  {name}=***" for name in options.env]
        return "\n".join(lines + [f"  rank {rank}: {share}" for rank, share in enumerate(shares)])

    def submit(self, launch: Launch, journal: Journal) -> None:
        with gpu_claims.choosing() if launch.options.gpu else nullcontext():
            python, environment, shares = _plan(launch.options)
            self._start(launch, journal, python, environment, shares)
            if shares:
                gpu_claims.add(journal, ",".join(shares).split(","), nvidia_smi.memory_fraction(environment))
        if not shares and "JAX_PLATFORMS" not in launch.options.env and (unused := gpus.unused()):
            journal.note(records.Warning(unused))

    def _start(
        self, launch: Launch, journal: Journal, python: str, environment: dict[str, str], shares: list[str]
    ) -> None:
        owner = journal.folder / "owner"
        placements = [
            Placement(
                rank,
                bundle=str(launch.bundle),
                workdir=str(journal.rank_folder(rank)),
                cwd=str(launch.bundle / "files") if launch.settings.keep_files else launch.folder,
                cache=str(private_folder("cache")),
                replaceable=bool(launch.options.retries),
                patience=_PATIENCE if launch.options.retries else None,
                shared_cwd=launch.settings.keep_files,
                owner=str(owner) if launch.attached else None,
                env={"CUDA_VISIBLE_DEVICES": shares[rank]} if shares else {},
                path=[] if launch.options.python else [os.path.abspath(folder) for folder in sys.path],
            )
            for rank in range(launch.options.nodes)
        ]
        for placement in placements:
            placement.inbox.mkdir(parents=True)
        Placements(placements).store(journal.folder / "launch.json")
        _Machine(socket.gethostname()).save(journal)
        if launch.attached:
            # lockf, not flock: processes that the kernel forks must not keep the job alive.
            _owned[journal.folder] = open(owner, "wb")  # noqa: SIM115
            fcntl.lockf(_owned[journal.folder], fcntl.LOCK_EX)
        try:
            with open(journal.folder / "alive", "wb") as alive:
                fcntl.flock(alive, fcntl.LOCK_EX)
                warm_parent.launch(python, environment, journal.folder / "launch.json", alive.fileno())
        except BaseException:
            self.pipe(journal).detach()
            raise

    def warm_up(self, options: Options) -> None:
        python, environment, _ = _plan(replace(options, gpu=0))
        if not options.gpu:
            warm_parent.prepare(
                python, {**environment, "PYTHONHASHSEED": options.env.get("PYTHONHASHSEED", "0")}
            )

    def cool_down(self) -> None:
        warm_parent.end_if_unused()

    def pipe(self, journal: Journal) -> Pipe:
        return _LocalPipe(journal)

    def check(self) -> Sequence[tuple[bool, str]]:
        try:
            with socket.create_server(("127.0.0.1", 0)) as server:
                socket.create_connection(server.getsockname(), timeout=5).close()
        except OSError as error:
            return [(False, f"Ranks cannot talk over 127.0.0.1: {error}. Allow loopback connections.")]
        return [(True, "Ranks can talk over 127.0.0.1.")]


class _LocalPipe(Pipe):
    def transmit(self, request: Request) -> None:
        if isinstance(request, Cancel):
            self._cancel(request)
            return
        inbox = self.journal.rank_folder(0) / "requests"
        try:
            request.leave_in(inbox)
        except OSError as error:
            raise BackendError(f"{inbox} cannot be written: {error.strerror}.") from None

    def _cancel(self, request: Cancel) -> None:
        if _other_host(self.journal):
            _CancelledFromAfar(time.time()).save(self.journal)
        for rank in range(self.journal.record.nodes):
            inbox = self.journal.rank_folder(rank) / "requests"
            if self.journal.record.is_of_another_version or not _has_left(request, inbox):
                # A supervisor of any version stops when its inbox goes, and that needs no room on the disk.
                shutil.rmtree(inbox, ignore_errors=True)

    def put(self, blob: records.Blob, parts: Iterable[bytes]) -> None:
        blobs.BlobFolder(self.journal.rank_folder(0) / "blobs").add(blob, parts)

    def get(self, rank: int, blob: records.Blob) -> Iterator[bytes]:
        """The ranks write blobs into the journal, so one that has to be asked for is lost."""
        raise JobFailed(f"Rank {rank}'s {blob.name} is no longer in {self.journal.rank_folder(rank)}.")

    def read(self, attempt: int) -> None:
        journal = self.journal
        if host := _other_host(journal):
            self._end_if_given_up(host, attempt)
            return
        if _alive(journal) or Exited.of(journal):
            return
        lasts = [journal.last(f"rank-{rank}") for rank in range(journal.record.nodes)]
        endings = [last.data.status for last in lasts if last and isinstance(last.data, records.Ended)]
        if len(endings) < len(lasts):
            times = [
                path.stat().st_mtime for path in journal.streams.iterdir() if BACKEND_SOURCE not in path.name
            ]
            if not endings:
                journal.note(records.Failure("vanished", _vanished(journal, bool(times))), attempt=attempt)
            status = endings[0] if endings else records.Status.FAILED
            journal.note(
                records.Ended(status, at=max(times, default=journal.record.created)), attempt=attempt
            )
        Exited().save(journal)

    def _end_if_given_up(self, host: str, attempt: int) -> None:
        """Only a cancel ends a job whose machine may be gone. The request stays there for its ranks."""
        asked = _CancelledFromAfar.of(self.journal)
        if asked and time.time() > asked.time + _CANCEL_PATIENCE:
            reason = f"its ranks on {host} did not answer"
            self.journal.note(records.Ended(records.Status.CANCELLED, reason), attempt=attempt)

    def detach(self) -> None:
        if lock := _owned.pop(self.journal.folder, None):
            (self.journal.folder / "owner").unlink(missing_ok=True)
            lock.close()

    def delete(self) -> None:
        self.detach()


def _has_left(request: Request, inbox: Path) -> bool:
    try:
        return request.leave_in(inbox)
    except OSError:  # The caller stops the rank another way.
        return False


def _other_host(journal: Journal) -> str | None:
    """The machine that started the job, unless it is this one. Many shared disks do not show its locks."""
    machine = _Machine.of(journal)
    return machine.host if machine and machine.host != socket.gethostname() else None


def _alive(journal: Journal) -> bool:
    """Every supervisor shares one lock, so it is free only when they are all gone, even after a reboot."""
    return is_locked(journal.folder / "alive")


def _vanished(journal: Journal, started: bool) -> str:
    message = "The job's processes vanished without an outcome: they were killed, or the machine restarted."
    with suppress(OSError):  # There is no more to be learned.
        if shutil.disk_usage(journal.folder).free < 1 << 20:
            return f"The job left no outcome, because the disk of {journal.folder} is full."
        log = journal.folder / "supervisor.log" if started else warm_parent.log_path()
        if said := log.read_text(errors="replace").strip():
            return f"{message} Their last words:\n{said[-3000:]}"
    return message


def _plan(options: Options) -> tuple[str, dict[str, str], list[str]]:
    """The workers' Python, their environment, and each rank's GPUs."""
    if options.nodes > _MOST_NODES:
        raise SubmitError(
            f"--nodes {options.nodes} is more than {_MOST_NODES} processes on one machine. Use a cluster."
        )
    if options.tpu:
        raise SubmitError(f"--tpu needs a cluster --backend. On a TPU VM, use {gpus.USE_TPUS} instead.")
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    if not options.gpu:
        environment["JAX_PLATFORMS"] = "cpu"
    else:  # NCCL would listen on almost any interface but this.
        environment["NCCL_SOCKET_IFNAME"] = "lo"
    environment.update(options.env)
    if platforms := environment.get("JAX_PLATFORMS"):
        environment["JAX_PLATFORMS"] = gpus.checked_platforms(options.nodes, platforms)
    if idle := environment.get("JAXTRAIN_WARM_IDLE"):
        try:
            environment["JAXTRAIN_WARM_IDLE"] = str(values.duration(idle))
        except ValueError as expected:
            raise SubmitError(f"JAXTRAIN_WARM_IDLE must be {expected}, not {idle!r}.") from None
    shares = gpus.assign(options.nodes, options.gpu, environment) if options.gpu else []
    return _checked_python(options.python) if options.python else sys.executable, environment, shares


def _checked_python(name: str) -> str:
    found = shutil.which(os.path.expanduser(name))
    if not found:
        raise SubmitError(
            f"--python {name} is not a program. Give the path of an interpreter, such as .venv/bin/python."
        )
    return _recent_enough(os.path.abspath(found))


@cache
def _recent_enough(python: str) -> str:
    check = "import sys; print(sys.version_info >= (3, 11))"
    with suppress(OSError):  # It cannot be run, which is reported below.
        if (
            subprocess.run([python, "-S", "-c", check], capture_output=True, check=False).stdout.strip()
            == b"True"
        ):
            return python
    raise SubmitError(f"--python {python} is not a working Python 3.11 or later. Choose one that is.")
