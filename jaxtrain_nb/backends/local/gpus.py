"""Shares this machine's accelerators among local ranks, without starting JAX in the kernel."""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...compat import jax_private
from ...protocol.errors import SubmitError
from ...protocol.wording import plural
from .. import nvidia_smi
from ..nvidia_smi import Gpu
from . import gpu_claims

_ROOT = Path("/")
# A container may have been given any GPU but the first. WSL has one file for all makes of GPU.
_NVIDIA_FILES, _WSL_FILE = "dev/nvidia[0-9]*", "dev/dxg"
# Google's network cards and disks have the same vendor.
_TPU_VENDOR, _TPU_CHIPS = "0x1ae0", ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")
USE_TPUS = "`--env JAX_PLATFORMS=tpu,cpu`"


def assign(nodes: int, each: int, environment: Mapping[str, str]) -> list[str]:
    """The `CUDA_VISIBLE_DEVICES` of each rank."""
    if not shutil.which("nvidia-smi"):
        raise SubmitError(
            "--gpu needs an NVIDIA GPU, and this machine has no nvidia-smi. Leave --gpu out to run on "
            "the CPU, or choose a --backend that has GPUs."
        )
    gpus = _query()
    visible = _visible(gpus, environment.get("CUDA_VISIBLE_DEVICES"))
    needed = nodes * each
    if len(visible) < needed:
        limit = environment.get("CUDA_VISIBLE_DEVICES")
        have = "this machine has" if limit is None else f"CUDA_VISIBLE_DEVICES={limit} leaves"
        raise SubmitError(
            f"--nodes {nodes} --gpu {each} needs {plural(needed, 'GPU')}, as each process gets its own, "
            f"and {have} {len(visible)}. Ask for fewer, or run on a cluster."
        )
    fraction, claims = nvidia_smi.memory_fraction(environment), gpu_claims.current()
    taken = {uuid: list(shares.values()) for uuid, shares in claims.items()}
    chosen = nvidia_smi.choose(visible, needed, fraction, taken)
    if len(chosen) < needed:
        full = next(gpu for gpu in visible if gpu not in chosen)
        raise SubmitError(_explain_full(full, fraction, list(claims[full.uuid])))
    # By UUID, because CUDA and nvidia-smi may number the GPUs differently.
    return [",".join(gpu.uuid for gpu in chosen[rank * each : (rank + 1) * each]) for rank in range(nodes)]


def unused() -> str | None:
    """A warning for a job on the CPU, if this machine has something better."""
    if any(_ROOT.glob(_NVIDIA_FILES)) or ((_ROOT / _WSL_FILE).exists() and shutil.which("nvidia-smi")):
        return "This job runs on the CPU. Add `--gpu 1` to use this machine's GPUs."
    for device in _ROOT.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):  # Not every device has these files.
            vendor, chip = ((device / name).read_text().strip() for name in ("vendor", "device"))
            if vendor == _TPU_VENDOR and chip in _TPU_CHIPS:
                return f"This job runs on the CPU. Add {USE_TPUS}, with one node, to use this machine's TPUs."
    return None


def checked_platforms(nodes: int, platforms: str) -> str:
    """The ranks' `JAX_PLATFORMS`. Beside a TPU they keep the CPU, which callbacks need."""
    if "tpu" not in platforms.split(","):
        return platforms
    if nodes > 1:
        raise SubmitError(
            f"--nodes {nodes} would start {nodes} processes that each want all of this machine's TPU chips. "
            "Use --nodes 1, whose process gets them all, or a --backend with several TPU hosts."
        )
    return ",".join(dict.fromkeys([*platforms.split(","), "cpu"]))


def count() -> int:
    """How many NVIDIA GPUs the driver knows."""
    with suppress(OSError, SubmitError):  # There is no working driver.
        return len(_query())
    return 0


def _query() -> list[Gpu]:
    answer = subprocess.run(nvidia_smi.COMMAND, capture_output=True, text=True, check=False)
    if answer.returncode:
        said = (answer.stdout + answer.stderr).strip()
        raise SubmitError(f"--gpu needs a working NVIDIA driver, and nvidia-smi said: {said}")
    return nvidia_smi.parse(answer.stdout)


def _visible(gpus: list[Gpu], limit: str | None) -> list[Gpu]:
    if limit is None:
        return gpus
    visible = []
    for name in (word.strip() for word in limit.split(",")):
        found = [
            gpu
            for gpu in gpus
            if name == gpu.index or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        ]
        if name.startswith("MIG-"):
            found = [Gpu(name, name, 0, 0)]
        if not found:
            break  # CUDA ignores an unknown entry and all that follow it.
        visible.append(found[0])
    return list(dict.fromkeys(visible))


def _explain_full(gpu: Gpu, fraction: float, jobs: list[str]) -> str:
    share = "add `--env XLA_PYTHON_CLIENT_PREALLOCATE=false` to make do with what is left."
    if jobs:
        return f"GPU {gpu.index} is taken by your job {', '.join(jobs)}. Wait for that or stop it, or {share}"
    found = (
        f"GPU {gpu.index} has {gpu.free_mib:.0f} of {gpu.total_mib:.0f} MiB free, "
        f"and JAX takes {fraction:.0%} at start."
    )
    if _kernel_uses_gpus():
        return (
            f"{found} This kernel holds GPU memory, because it has used JAX on the GPU. Restart it and run "
            f'`jax.config.update("jax_platforms", "cpu")` before any other use of JAX, or {share}'
        )
    return f"{found} Another process holds the memory (see nvidia-smi). Stop it, or {share}"


def _kernel_uses_gpus() -> bool:
    """JAX is asked, since in a container the driver knows processes by other ids."""
    jax = sys.modules.get("jax")
    return bool(jax and jax_private.may_have_started_a_backend() and jax.default_backend() == "gpu")
