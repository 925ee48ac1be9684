"""The TPU types that `--tpu` takes, with what each platform calls them."""

from typing import NamedTuple


class TpuType(NamedTuple):
    """One generation of TPU.

    `gke` is empty for a type whose slices we cannot ask GKE for. `dimensions` are those of a topology.
    """

    gke: str
    ray: str
    dimensions: int


TPUS = {
    "v2": TpuType("", "TPU-V2", 2),
    "v3": TpuType("", "TPU-V3", 2),
    "v4": TpuType("tpu-v4-podslice", "TPU-V4", 3),
    "v5e": TpuType("tpu-v5-lite-podslice", "TPU-V5LITEPOD", 2),
    "v5p": TpuType("tpu-v5p-slice", "TPU-V5P", 3),
    "v6e": TpuType("tpu-v6e-slice", "TPU-V6E", 2),
    "v7x": TpuType("", "TPU-V7X", 3),
}


def find(word: str) -> TpuType | None:
    """By any of its names."""
    word = word.lower()
    for short, tpu in TPUS.items():
        if word == tpu.gke or word.removeprefix("tpu-") in (short, tpu.ray.lower().removeprefix("tpu-")):
            return tpu
    return None
