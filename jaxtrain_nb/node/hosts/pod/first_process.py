"""A pod's first process. It runs one job, or in a warm pool one after another, each in a fresh fork."""

import gc
import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ....protocol.events import Status, decode
from ....protocol.settings import Settings
from ...blobs import Store
from ...leader import listen_on_all
from ...rank import installer
from ...rank.preload import preload
from ...rank.tracebacks import RUNTIME
from ...rank.versions import installed_versions
from . import peers, trainer_status
from .contract import CONTROL_PORT, EXIT_THIS_RANK, EXIT_WHOLE_JOB, PEER_PORT, SECRETS, Order, PodPlan
from .pod_job import PodJob, patience, verdict_in

_EXIT_TERMINATED = 128 + signal.SIGTERM
_HEARTBEAT = 10.0
_SPARE_PIECES = 2 << 30


class _Pod:
    def __init__(self, store: Store) -> None:
        self._store, self._plan = store, PodPlan.read(store.root)
        self._rank = int(os.environ["JAXTRAIN_POD_RANK"])
        self._listener: socket.socket | None = None
        self._child: int | None = None
        self._terminated = False
        self._verdict = b""
        self._heartbeat = 0.0

    def run(self, done: int) -> NoReturn:
        """`done` counts the jobs that this pod ran before it changed to the Python of `--pip`."""
        plan = self._plan
        signal.signal(signal.SIGTERM, self._on_sigterm)
        if not done:
            self._start_helpers()
        if self._rank == 0:
            self._listener = listen_on_all(CONTROL_PORT)
        if plan.order:
            self._run_job(plan.order)
        else:
            self._serve_pool(done)
        deadline = time.monotonic() + patience()
        while any(self._store.jobs.glob("*/held")) and time.monotonic() < deadline:
            self._idle(0.1)
        self._exit()

    def _start_helpers(self) -> None:
        plan, store = self._plan, self._store
        if plan.nodes > 1 and (not plan.order or plan.order.arrives_by == "exec"):
            _fork(lambda: peers.serve(listen_on_all(PEER_PORT), store, plan.key))
        if self._rank == 0 and trainer_status.URL in os.environ:
            _fork(lambda: trainer_status.keep_posting(store.root / "progress"))

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True
        if not self._child:
            self._exit()
        with suppress(ProcessLookupError):
            os.kill(self._child, signal.SIGTERM)

    def _run_job(self, order: Order) -> Settings | None:
        folder, settings, self._verdict = self._store.jobs / order.job, None, b""
        if not verdict_in(folder):  # Else the container was restarted after the job had ended.
            job = PodJob(self._plan, order, self._store, self._rank, _load_secrets(self._plan))
            if settings := job.prepare():
                self._store.trim(order.digests, _SPARE_PIECES)
                forkable = self._warm_up(settings, job.bundle / "files")
                self._child = _fork(lambda: job.supervise(settings, self._listener, forkable))
                while os.wait()[0] != self._child:
                    pass
                self._child = None
        self._verdict, self._heartbeat = verdict_in(folder), time.monotonic()
        if self._terminated or not self._verdict:
            self._exit()
        return settings

    def _warm_up(self, settings: Settings, files: Path) -> bool:
        """Import what the job needs. Returns whether its worker may be a fork of this process."""
        if settings.pip and self._pip_python(settings) != sys.executable:
            return False
        gc.disable()
        try:
            preload(settings.imports)
            installed_versions(settings.versions)
            from jax._src import xla_bridge

            shadowed = any(entry.name.removesuffix(".py") in sys.modules for entry in files.iterdir())
            return not (shadowed or threading.active_count() > 1 or xla_bridge.backends_are_initialized())
        except Exception:  # A fresh worker meets the same error, and reports it.
            return False
        finally:
            gc.freeze()
            gc.enable()

    def _pip_python(self, settings: Settings) -> str | None:
        return installer.built_environment(settings.pip, self._store.root / "cache")

    def _serve_pool(self, done: int) -> None:
        while order := self._next_order(done):
            for folder in sorted(self._store.jobs.iterdir(), key=os.path.getmtime)[:-2]:
                if not (folder / "held").exists():
                    shutil.rmtree(folder, ignore_errors=True)
            settings = self._run_job(order)
            done += 1
            if not settings or _data(self._verdict).get("absent"):
                self._store.closed.touch()
                return
            python = self._pip_python(settings) if settings.pip else None
            if python and python != sys.executable:
                os.environ["PATH"] = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", "")])
                os.execv(python, [python, "-u", RUNTIME, "hosts.pod.first_process", str(done)])

    def _next_order(self, done: int) -> Order | None:
        """Rank 0 decides when the pool has been idle for long enough; the others follow it."""
        store, name = self._store, f"orders/{done + 1}"
        allowed = _read_order(store.orders / str(done)).keep_warm if done else patience()
        deadline = time.monotonic() + allowed
        with suppress(Exception):
            preload(())
        while not (store.root / name).exists():
            if self._rank == 0:
                if time.monotonic() > deadline and self._close(name):
                    return None
                self._idle(0.01)
                continue
            try:
                peers.fetch((self._plan.host(0), PEER_PORT), name, store, self._plan.key)
                self._idle(0)
            except peers.Closed:
                return None
            except OSError:
                if time.monotonic() > deadline:
                    return None
                self._idle(0.05)
        return _read_order(store.root / name)

    def _close(self, next_order: str) -> bool:
        with self._store.claim() as ours:
            if ours and not (self._store.root / next_order).exists():
                self._store.closed.touch()
        return self._store.closed.exists()

    def _idle(self, seconds: float) -> None:
        """The verdict is repeated, since the first may have gone with a rotated log."""
        time.sleep(seconds)
        if self._verdict and time.monotonic() > self._heartbeat + _HEARTBEAT:
            self._heartbeat = time.monotonic()
            os.write(1, self._verdict)

    def _exit(self) -> NoReturn:
        verdict = _data(self._verdict)
        with suppress(OSError):
            Path("/dev/termination-log").write_bytes(self._verdict)
        if verdict and self._rank == 0 and trainer_status.URL in os.environ:
            trainer_status.post(self._store.root / "progress")
        if self._terminated and not (verdict and self._plan.order):
            os._exit(_EXIT_TERMINATED)
        if not verdict:
            os._exit(1)
        if not self._plan.order:
            os._exit(EXIT_WHOLE_JOB if verdict["absent"] else 0)
        # Where a failed container is restarted, and in the end deleted with its log, none may fail.
        if self._plan.restarts or verdict["status"] == Status.SUCCEEDED:
            os._exit(0)
        if verdict["absent"] and not self._terminated:
            # The Job will delete the pods that still run, with their logs, so the others go first.
            time.sleep(5 + 5 * (self._rank > 1))
            os._exit(EXIT_WHOLE_JOB)
        os._exit(EXIT_THIS_RANK)


def _data(verdict: bytes) -> dict[str, object]:
    event = decode(verdict)
    return event.data if event else {}


def _read_order(path: Path) -> Order:
    return Order(**json.loads(path.read_bytes()))


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _load_secrets(plan: PodPlan) -> list[str]:
    """Make each key of the Secrets a variable, and return the values. A TrainJob has no `envFrom`."""
    values = {}
    for number in range(plan.secrets):
        for file in Path(SECRETS, str(number)).iterdir():
            if file.is_file() and b"\0" not in (content := file.read_bytes()):
                values[file.name] = os.fsdecode(content)
    os.environ.update({name: value for name, value in values.items() if name not in plan.variables})
    return [value.strip() for value in values.values()]


def main() -> None:
    store = Store(Path(RUNTIME).parent)
    # The image may have no home, and no name, for the pod's user.
    if not os.access(os.environ.get("HOME", "/"), os.W_OK):
        (store.root / "home").mkdir(exist_ok=True)
        os.environ["HOME"] = str(store.root / "home")
    os.environ.setdefault("USER", "jaxtrain")
    # OpenBLAS's idle threads stop at a fork by themselves, but Python 3.12 counts them.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning, "jaxtrain_nb")
    _Pod(store).run(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
