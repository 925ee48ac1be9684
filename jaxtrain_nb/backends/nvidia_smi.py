"""A machine's NVIDIA GPUs, as `nvidia-smi` lists them."""

from dataclasses import dataclass

COMMAND = ["nvidia-smi", "--query-gpu=index,uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]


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


def _mib(text: str) -> float:
    return float(text) if text.isdigit() else 0.0  # "[N/A]" where memory is shared with the host.
