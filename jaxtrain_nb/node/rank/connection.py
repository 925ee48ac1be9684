"""Joins this process to the job's JAX world, and checks that it is the world that was asked for."""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...compat import jax_collectives, jax_private
from ...protocol.errors import SetupError
from ...protocol.settings import Placement, Settings
from .. import addresses
from ..versions import stale_plugin

# Every supervisor has reported in before any worker connects, so the coordinator is never far off.
_PATIENCE = 300
# JAX measures this on the wall clock, so a machine that has slept would find every rank dead. The
# supervisors notice real deaths.
_HEARTBEAT_LIMIT = 2_000_000
_rank = 0


def connect(settings: Settings, placement: Placement, port: int) -> list[str]:
    """Returns a description of each local device."""
    global _rank
    import jax

    address = f"{placement.host}:{port}"
    os.environ.update(
        JAX_COORDINATOR_ADDRESS=address,
        JAX_NUM_PROCESSES=str(settings.nodes),
        JAX_PROCESS_ID=str(placement.rank),
    )
    # With JAX's preemption service on, SIGTERM never reaches us.
    options = {**settings.jax_config, "jax_enable_preemption_service": False}
    if settings.devices:
        options["jax_num_cpu_devices"] = settings.devices
    if settings.nodes == 1 and "JAX_CPU_COLLECTIVES_IMPLEMENTATION" not in os.environ:
        # Once connected, JAX would use Gloo's sockets even between the devices of one process.
        options.setdefault("jax_cpu_collectives_implementation", None)
    for name, value in options.items():
        if name in jax.config.values:
            jax.config.update(name, value)
    if not jax.distributed.is_initialized():
        if placement.rank:
            _wait_for(placement.host, port)
        jax_private.keep_collectives_on(placement.address or addresses.towards(placement.host, port))
        with _without_proxies():
            jax.distributed.initialize(
                f"127.0.0.1:{port}" if placement.rank == 0 else address,
                settings.nodes,
                placement.rank,
                cluster_detection_method="deactivate",
                coordinator_bind_address=f"{placement.listen_on or '[::]'}:{port}",
                heartbeat_timeout_seconds=_HEARTBEAT_LIMIT,
            )
    # Scripts written for other launchers make these calls themselves.
    for name in ("initialize", "shutdown"):
        setattr(jax.distributed, name, _already_done)
    if settings.nodes > 1:
        jax_collectives.avoid_gloo_reduce_scatter()
    devices = _check_world(settings)
    _rank = jax.process_index()
    return devices


def rank() -> int:
    """What users call this process, once it is connected. On a TPU slice it need not be `Placement.rank`."""
    return _rank


def _already_done(*args: Any, **kwargs: Any) -> None:
    """jaxtrain connects JAX before the cell runs, and disconnects it afterwards."""


def _wait_for(host: str, port: int) -> None:
    """JAX's own retry would lose a second if the coordinator is not listening yet."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            socket.create_connection((host, port), timeout=2).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                raise SetupError(f"could not reach rank 0 at {host}:{port}: {error}", fatal=False) from None
            time.sleep(0.003)


@contextmanager
def _without_proxies() -> Iterator[None]:
    """gRPC would send even loopback traffic to a proxy. The user's code gets the variables back."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if "_proxy" in name.lower()}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _check_world(settings: Settings) -> list[str]:
    import jax

    wanted = settings.platform
    packages = "CUDA" if wanted == "gpu" else "TPU"
    advice = wanted != "cpu" and stale_plugin()
    advice = advice or f"Its Python needs JAX's {packages} packages and a working driver."
    try:
        devices = jax.local_devices()
    except (RuntimeError, AssertionError) as error:
        if wanted == "cpu":
            raise
        if re.search(r"/dev/\S+.*(Permission denied|Operation not permitted)", str(error)):
            advice = f"User {os.getuid()} may not use the devices. In a pod, try `--run-as-user 0`."
        if is_busy := bool(re.search("already in use|Device or resource busy", str(error))):
            advice = "Another process has the devices. With --retries, the job tries again."
        raise SetupError(
            f"asked for a {wanted.upper()}, and JAX could not start one: {error}\n{advice}", fatal=not is_busy
        ) from None
    if wanted != "cpu" and devices[0].platform != wanted:
        raise SetupError(
            f"asked for a {wanted.upper()}, but JAX fell back to {devices[0].platform}. {advice}"
        )
    if jax.process_count() != settings.nodes:
        raise SetupError(
            f"is in a JAX world of {jax.process_count()} processes, not {settings.nodes}. "
            "Something used a JAX device before the processes were connected."
        )
    return [device.device_kind for device in devices]
