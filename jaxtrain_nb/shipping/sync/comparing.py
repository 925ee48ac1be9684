"""Compares the ranks' variables, after they have stopped at different places."""

from collections.abc import Iterable
from typing import Any

from .. import arrays, blob_maps
from .fingerprints import fingerprint
from .scan import Scan
from .table import Table

# For each name, a digest without the contents of its JAX arrays; and one with them, if all are computed.
Digests = dict[str, list[str]]


def digests(namespace: dict[str, Any], names: Iterable[str], may_compute: bool) -> Digests:
    """With `may_compute`, the devices are free, and sum their own arrays so that none need be copied."""

    def contents(array: Any) -> Any:
        if not arrays.is_ready(array):
            raise _Unfinished
        if arrays.is_sharded(array):  # Each rank is meant to have another part.
            return None
        if may_compute and not arrays.is_on_host(array):
            return checksum(array)
        return arrays.sha256(arrays.copy_to_host(array))

    table, found = Table(namespace, blob_maps.digest), {}
    try:
        with Table.at_work():
            for variable in Scan(table).visit_variables(name for name in names if name in namespace):
                found[variable.home] = [fingerprint(variable.state, arrays.form_of)[0]]
                try:
                    found[variable.home].append(fingerprint(variable.state, contents)[0])
                except _Unfinished:  # The first digest is then all that the ranks compare.
                    continue
    finally:
        table.close()
    return found


def checksum(array: Any) -> list[int]:
    """Two sums over all bits of a JAX array that this process holds whole, computed where it lies."""
    import jax
    import jax.numpy as jnp

    data = arrays.without_key_type(array)
    data = data if data.is_fully_addressable else data.addressable_data(0)
    if jnp.iscomplexobj(data):
        data = jnp.stack([data.real, data.imag])
    if jnp.issubdtype(data.dtype, jnp.floating) or data.dtype.itemsize > 4:
        data = jax.lax.bitcast_convert_type(data, f"uint{8 * min(data.dtype.itemsize, 4)}")
    words = data.reshape(-1).astype("uint32")
    places = jnp.arange(words.size, dtype="uint32")
    return [int(jnp.sum(words * (2 * places + 1))), int(jnp.sum((words ^ (words >> 15)) * (places | 1) ** 3))]


class _Unfinished(Exception):
    pass
