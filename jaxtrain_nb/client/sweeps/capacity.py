"""How many trials run at once, and on which of this machine's GPUs."""

import os
from contextlib import suppress

import psutil

from ...backends.base import Backend
from ...backends.local import gpus
from ...node import control_groups
from ...options.definitions import Options
from ...protocol.errors import SubmitError

# What a rank is taken to need beside the values that it is sent.
_RANK_BYTES = 500 << 20
_ON_A_CLUSTER = 4


def places(options: Options, backend: Backend, trials: int, size: int) -> list[dict[str, str]]:
    """For each trial that may run at once, the variables that keep it apart. `size` is what is sent."""
    if not backend.shares_disk:
        # Every trial would have the same hosts, and so the same devices.
        return [{}] * min(trials, options.parallel or (1 if options.hosts else _ON_A_CLUSTER))
    if "tpu" in options.env.get("JAX_PLATFORMS", "").split(","):
        if (options.parallel or 1) > 1:
            raise SubmitError("One process at a time can use this machine's TPUs. Leave --parallel out.")
        return [{}]
    in_memory = max(1, _free_memory() // (options.nodes * (_RANK_BYTES + 2 * size)))
    if options.gpu:
        return _on_gpus(options, min(trials, options.parallel or in_memory))
    on_cores = control_groups.share_of_cores(options.nodes * (options.devices or 1))
    return [{}] * min(trials, options.parallel or min(on_cores, in_memory))


def _free_memory() -> int:
    in_use = psutil.Process().memory_info().rss
    within_limits = [limit - in_use for limit in control_groups.memory_limits()]
    return min([psutil.virtual_memory().available, *within_limits])


def _on_gpus(options: Options, wanted: int) -> list[dict[str, str]]:
    """Trials that start together would otherwise each find the same GPU free."""
    environment, each = {**os.environ, **options.env}, options.nodes * options.gpu
    shares = [",".join(gpus.assign(options.nodes, options.gpu, environment))]
    with suppress(SubmitError):  # There are no GPUs for one more.
        while len(shares) < wanted:
            shares = gpus.assign(len(shares) + 1, each, environment)
    if options.parallel and len(shares) < wanted:
        raise SubmitError(
            f"--parallel {options.parallel} needs {wanted * each} free GPUs, and there are enough for "
            f"--parallel {len(shares)}. Leave it out to use them all."
        )
    return [{"CUDA_VISIBLE_DEVICES": share} for share in shares]
