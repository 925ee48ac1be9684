"""JaxTrainer's training function: one attempt of one rank, inside Ray's actor.

The user's code runs on this thread, where `ray.train` and Ray Data shards work. A session's does not.
"""

import functools
import numbers
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero

from ....compat import ray_private
from ....protocol import blobs
from ....protocol.errors import SetupError
from ....protocol.records import Failure
from ....protocol.settings import Placement, Settings
from ....protocol.typed import Tagged
from ....protocol.wording import size_text
from ....training import reporting
from ... import worker
from ...blob_storage import BlobStorage
from ...leader_server import listen
from ...rank.finalizers import flush_open_files
from ...rank.tracebacks import RUNTIME
from . import ray_job
from .actor_supervisor import ActorAttempt

_COMMIT_PATIENCE = 10


class _ActorWorker(worker.Worker):
    _off_main_thread = True
    _reported_to_ray = False

    def _prepare(self) -> None:
        super()._prepare()
        ray_private.wrap_report(self._charting)

    def _hear_sigterm(self) -> None:
        """Signals go to the main thread, which is Ray's."""

    def _charting(self, theirs: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(theirs)
        def report(metrics: Any, *args: Any, **kwargs: Any) -> None:
            uploads = "NO_UPLOAD" not in str(kwargs.get("checkpoint_upload_mode"))
            if (args[0] if args else kwargs.get("checkpoint")) is not None and uploads:
                self._check_storage()
            if isinstance(metrics, Mapping):
                # Ray's controller would start a JAX backend to load an array, and then fail to store it.
                metrics = {name: _plain(value) for name, value in metrics.items()}
                _chart(metrics)
            theirs(metrics, *args, **kwargs)
            self._reported_to_ray = True

        return report

    def _check_storage(self) -> None:
        """Without --storage, Train keeps checkpoints in the driver's folder, which only its node has."""
        job = ray_job.RayPlan.read(Path(self._placement.bundle)).id
        if not self._settings.storage and not job_folder(job).exists():
            raise RuntimeError(
                "ray.train.report has nowhere to keep a checkpoint, since this rank is not on the driver's "
                "node. Add --storage with a bucket URL, or with a folder that every Ray node has mounted."
            )

    def emit(self, message: Tagged) -> None:
        if isinstance(message, Failure) and self._reported_to_ray:
            # The actors are killed next, and a checkpoint that Ray has not collected would be lost.
            with suppress(Exception):
                committed = ray.train.CheckpointConsistencyMode.COMMITTED
                ray.train.get_all_reported_checkpoints(committed, timeout_s=_COMMIT_PATIENCE)
        super().emit(message)

    def _before_outcome(self) -> None:
        """The process is Ray's, so its threads and exit handlers are left alone."""
        flush_open_files()

    def keep(self, name: str) -> None:
        plan, path = ray_job.RayPlan.read(Path(self._placement.bundle)), self._placement.output(name)
        size = path.stat().st_size
        if size <= plan.result_limit:
            super().keep(name)
            return
        too_large = f"returned {size_text(size)}, more than the {size_text(plan.result_limit)} that a rank"
        if not self._settings.storage:
            raise SetupError(
                f"{too_large} may send through Ray's dashboard. Add --storage with a folder or bucket "
                "that the notebook can read too, or return less",
                cause="result",
            )
        blob, storage = (
            blobs.describe(blobs.read_file(path), name),
            BlobStorage(self._settings.storage, plan.id, self._placement.cache),
        )
        try:
            storage.put(str(blob.digest), blobs.read_file(path))
        except OSError as error:
            raise SetupError(
                f"{too_large} may send, and could not write {storage.place}: {error}", "result"
            ) from None
        self.emit(replace(blob, way="storage"))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "shape") and hasattr(value, "tolist") else value


def _chart(metrics: Mapping[Any, Any]) -> None:
    """Ray takes any values as metrics. The numbers among them go on the charts."""
    values = {
        f"{name}_" if name in ("rank", "time") else str(name): float(value)
        for name, value in metrics.items()
        if isinstance(value, numbers.Real)
    }
    counts = {n: int(values.pop(n)) for n in ("step", "total_steps") if values.get(n, 0.5).is_integer()}
    charted = {name: value for name, value in values.items() if name not in ("step", "total_steps")}
    if charted:
        reporting.report(**counts, **charted)


def session_folder() -> Path:
    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name())


def job_folder(job: str) -> Path:
    """On the driver's node, among the logs that the dashboard serves."""
    return session_folder() / "logs" / ray_job.folder_name(job)


def _start_supervisor(placement: Placement, collector: tuple[str, int]) -> tuple[Placement, socket.socket]:
    """Returns the placement with rank 0's address in it, and the line to the supervisor."""
    lifeline, theirs = socket.socketpair()
    with theirs, listen(0, placement.listen_on) if placement.rank == 0 else nullcontext() as listener:
        meeting = listener and (placement.host, listener.getsockname()[1], secrets.token_hex(8))
        host, port, group = broadcast_from_rank_zero(meeting)
        placement = replace(placement, host=host, control_port=port)
        files = [each.fileno() for each in (theirs, listener) if each]
        task = ActorAttempt(
            placement, [*collector], group, os.getpid(), files[0], files[1] if listener else None
        )
        # Isolated, so that none of the user's files can stand in for a standard module.
        command = [sys.executable, "-I", "-S", RUNTIME, "hosts.ray.actor_supervisor", task.encode().decode()]
        subprocess.run(command, pass_fds=files, start_new_session=True, check=True)
    os.register_at_fork(after_in_child=lifeline.close)
    return placement, lifeline


def train(config: dict[str, Any]) -> None:
    """Returns if every rank succeeds. Otherwise the actor is killed, and Ray decides what follows."""
    if os.getpgid(0) != os.getpid():  # The whole group is killed, so it must not be the raylet's.
        os.setpgid(0, 0)
    bundle, session = ray_job.open_bundle(), session_folder()
    placement, lifeline = _start_supervisor(
        Placement(
            ray.train.get_context().get_world_rank(),
            bundle=str(bundle),
            workdir=tempfile.mkdtemp(prefix="jaxtrain-rank-", dir=session),
            cwd=str(bundle.parent),
            cache=str(session / "jaxtrain-cache"),
            host=ray.util.get_node_ip_address(),
            control_port=0,
            address=ray.util.get_node_ip_address(),
        ),
        config["collector"],
    )
    settings = Settings.read(bundle)
    if not settings.session:
        _work(settings, placement, lifeline)
    if not lifeline.recv(16):
        raise RuntimeError("The process that watches this worker was killed.")


def _work(settings: Settings, placement: Placement, lifeline: socket.socket) -> None:
    files = socket.recv_fds(lifeline, 16, 3)[1]
    if not files:
        raise RuntimeError("The process that watches this worker could not start. See the worker's log.")
    link, *pipes = files
    for stream, pipe in enumerate(pipes, 1):
        os.dup2(pipe, stream)
        os.close(pipe)
    _ActorWorker(settings, placement, socket.socket(fileno=link)).run()
