"""Keeps programs away from a collective that is faulty on CPUs."""

from typing import Any

from . import find

LOSS = "a reduce-scatter between CPU ranks can abort on a Mac, and can rarely give wrong numbers elsewhere"


def is_reduce_scatter_faulty() -> bool:
    """Before jaxlib 0.12.1, Gloo's algorithm needs buffers that macOS lacks, and races on Linux."""
    import jax

    return bool(jax.__version_info__ < (0, 12, 1))


def avoid_gloo_reduce_scatter() -> None:
    from jax.interpreters import mlir

    if not is_reduce_scatter_faulty():
        return
    if primitive := find("jax._src.lax.parallel:reduce_scatter_p", LOSS):
        lowering = mlir.lower_fun(_exchange_and_sum, multiple_results=False)
        mlir.register_lowering(primitive, lowering, platform="cpu")


def _exchange_and_sum(
    x: Any, *, axis_name: Any, scatter_dimension: int, axis_index_groups: Any, axis_size: int, tiled: bool
) -> Any:
    """Each device sends every other its share, and adds up what it gets."""
    from jax import lax

    before, after = x.shape[:scatter_dimension], x.shape[scatter_dimension + 1 :]
    shares = x.reshape(*before, axis_size, x.shape[scatter_dimension] // axis_size, *after)
    received = lax.all_to_all(
        shares,
        axis_name,
        scatter_dimension,
        scatter_dimension,
        axis_index_groups=axis_index_groups,
        tiled=True,
    )
    total = received.sum(scatter_dimension, dtype=x.dtype)
    return total if tiled else total.squeeze(scatter_dimension)
