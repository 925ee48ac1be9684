"""The warm parent of local jobs: it imports the heavy libraries once, and forks each job's supervisors.

It starts no JAX backend and runs no user code, so every job begins from fresh state. The kernel
sends it the path of a job's `launch.json` with the job's `alive` lock. It ends when the kernel
does, or after being idle, and replaces itself when installed packages change.
"""

import gc
import json
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ...protocol.settings import REQUEST_SIZE, Placement, Settings
from ..rank.preload import preload
from ..rank.versions import installed_versions
from ..supervisor import Supervisor
from ..writer import RecordWriter

_IDLE_SECONDS = 600


class _Parent:
    def __init__(self, kernel: socket.socket) -> None:
        self._kernel = kernel
        self._can_fork = sys.platform == "linux" and os.environ.get("JAXTRAIN_WARM_START", "1") != "0"
        self._stamps: dict[str, int] = {}

    def serve(self) -> None:
        self._kernel.settimeout(float(os.environ.get("JAXTRAIN_WARM_IDLE") or _IDLE_SECONDS))
        while True:
            try:
                request, locks, _, _ = socket.recv_fds(self._kernel, REQUEST_SIZE, 1)
            except TimeoutError:
                # A request that has just been sent is still served; a later one fails at the sender.
                self._kernel.shutdown(socket.SHUT_RD)
                continue
            except ConnectionError:
                return
            if not locks:
                return
            self.launch(os.fsdecode(request.rstrip(b"\0")), locks[0])

    def launch(self, path: str, alive: int) -> None:
        if any(_stamp(file) != stamp for file, stamp in self._stamps.items()):
            os.set_inheritable(alive, True)
            self._kernel.set_inheritable(True)
            os.execv(sys.executable, [*sys.orig_argv[:5], path, str(alive)])
        try:
            launch = json.loads(Path(path).read_bytes())
            placements = [Placement(**each) for each in launch["placements"]]
            settings = Settings.read(Path(placements[0].bundle))
            forkable = self._warm_up(settings) and not _shadows_imports(Path(placements[0].bundle, "files"))
            with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
                for placement in placements:
                    placed = replace(placement, control_port=listener.getsockname()[1], forkable=forkable)
                    if os.fork() == 0:
                        self._supervise(settings, placed, Path(launch["streams"]), listener, alive)
        except OSError:
            traceback.print_exc()
        finally:
            os.close(alive)
        self._remember_files()

    def _warm_up(self, settings: Settings) -> bool:
        """Import what the job needs. Returns whether it is safe to run it in a fork."""
        if not self._can_fork or settings.pip:
            return False
        gc.disable()
        try:
            preload(settings.imports)
            installed_versions(settings.versions)
            from jax._src import xla_bridge

            self._can_fork = threading.active_count() == 1 and not xla_bridge.backends_are_initialized()
        except Exception:  # A fresh worker meets the same error, and reports it.
            self._remember_files()
            return False
        finally:
            gc.freeze()
            gc.enable()
        return self._can_fork

    def _remember_files(self) -> None:
        """Installing a package changes its folder on the path; editing one changes a loaded file."""
        loaded = [
            vars(module).get("__file__")
            for module in list(sys.modules.values())
            if hasattr(module, "__dict__")
        ]
        for file in [*(folder for folder in sys.path if folder.endswith("-packages")), *loaded]:
            if isinstance(file, str) and file not in self._stamps:
                self._stamps[file] = _stamp(file)

    def _supervise(
        self, settings: Settings, placement: Placement, streams: Path, listener: socket.socket, alive: int
    ) -> NoReturn:
        try:
            os.setsid()
            self._kernel.close()
            if placement.rank:
                listener.close()
            log = os.open(streams.parent / "supervisor.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            for stream in (1, 2):
                os.dup2(log, stream)
            os.close(log)
            source = f"rank-{placement.rank}"
            with open(streams / f"{source}.jsonl", "ab") as file:

                def on_fork() -> None:
                    os.close(alive)
                    file.close()

                writer = RecordWriter(file, placement.rank, source=source)
                if ending := Supervisor(settings, placement, writer, listener, on_fork).run():
                    writer.emit("ended", **ending)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


def _stamp(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return 0


def _shadows_imports(files: Path) -> bool:
    """Whether one of the user's modules has the name of one that an earlier job had us import."""
    return files.is_dir() and any(entry.name.removesuffix(".py") in sys.modules for entry in files.iterdir())


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps the supervisors.
    # OpenBLAS's idle threads stop at a fork by themselves, but Python 3.12 counts them.
    warnings.filterwarnings(
        "ignore", r"This process .* is multi-threaded", DeprecationWarning, r"jaxtrain_nb\."
    )
    parent = _Parent(socket.socket(fileno=int(sys.argv[1])))
    if len(sys.argv) > 2:
        parent.launch(sys.argv[2], int(sys.argv[3]))
    parent.serve()
    os._exit(0)
