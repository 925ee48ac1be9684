"""A machine's NVIDIA GPUs, as `nvidia-smi` lists them, and the choice among them."""

from collections.abc import Mapping
from dataclasses import dataclass

COMMAND = ["nvidia-smi", "--query-gpu=index,uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]
# The share of a GPU's memory that JAX takes at its first allocation, unless told otherwise.
_DEFAULT_FRACTION = 0.75


@dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    total_mib: float
    free_mib: float


def parse(output: str) -> list[Gpu]:
    """The GPUs in what `COMMAND` has printed."""
    rows = ([cell.strip() for cell in line.split(",")] for line in output.splitlines() if "," in line)
    return [Gpu(index, uuid, _mib(total), _mib(free)) for index, uuid, total, free in rows]


def choose(gpus: list[Gpu], count: int, fraction: float, taken: Mapping[str, list[float]]) -> list[Gpu]:
    """Up to `count` that have room for that share of their memory. Those with the fewest jobs come first.

    `taken` has the shares of this user's jobs by UUID, since one that has just started holds no memory yet.
    """

    def room(gpu: Gpu) -> float:
        return min(gpu.free_mib, gpu.total_mib * (1 - sum(taken.get(gpu.uuid, ()))))

    roomy = [gpu for gpu in gpus if room(gpu) >= fraction * gpu.total_mib]
    best = sorted(roomy, key=lambda gpu: (len(taken.get(gpu.uuid, ())), -room(gpu)))[:count]
    return [gpu for gpu in roomy if gpu in best]


def memory_fraction(environment: Mapping[str, str]) -> float:
    if environment.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() in ("false", "0"):
        return 0.0
    chosen = environment.get("XLA_CLIENT_MEM_FRACTION") or environment.get("XLA_PYTHON_CLIENT_MEM_FRACTION")
    try:
        return min(float(chosen or _DEFAULT_FRACTION), 0.95)
    except ValueError:  # JAX will say what is wrong with it.
        return _DEFAULT_FRACTION


def _mib(text: str) -> float:
    return float(text) if text.isdigit() else 0.0  # "[N/A]" where memory is shared with the host.
