"""Reads snapshots of format 1, whose objects have no numbers.

Each variable is whole, except for what it shares with an earlier one, and for large data that the job only
read. That is given by its path in the notebook, with a sample of it.
"""

import itertools
import zlib
from collections.abc import Callable
from typing import Any

from .. import arrays, parts, unpacking

_SAMPLES = 256


def section_of(entry: dict[str, Any]) -> dict[str, Any]:
    """A variable's entry in the index, with the keys of format 2. A rescue's is the one with `more`."""
    if "more" in entry:
        return {
            **entry,
            "first_blob": entry["first"],
            "globals": entry["more"],
            "sections": [],
            "borrows": entry["needs"],
        }
    return {**entry, "globals": entry["needs"], "sections": []}


def objects_of(section: dict[str, Any], trailer: Any) -> Any:
    """The objects of a variable to which later ones may refer, from the last thing in its stream."""
    return trailer if "more" in section else trailer[0]


def follow(reference: Any, namespace: dict[str, Any], objects: Callable[[str], Any]) -> Any:
    """What a reference stands for. `objects` gives those of a variable."""
    if reference[0] == "notebook" and len(reference) == 3:
        return _from_notebook(namespace, *reference[1:])
    name, place = reference[-2:]
    return objects(name)[place]


def _from_notebook(namespace: dict[str, Any], address: Any, sample: str) -> Any:
    name, steps = address
    found = namespace.get(name)
    for step in steps:
        found = dict(parts.parts_of(found)).get(step)
    if found is None or (arrays.is_jax(found) and found.is_deleted()) or _sample(found) != sample:
        path = "".join(f"[{key!r}]" if how in ("item", "index") else f".{key}" for how, key in steps)
        raise unpacking.Missing(
            f"it holds `{name}{path}`, which the job only read and so did not send back, and the notebook "
            f"no longer has it as it was. Run the cells that made `{name}`, and pull again."
        )
    return found


def _sample(obj: Any) -> str:
    import numpy as np

    if arrays.is_numpy(obj) or arrays.is_jax(obj):
        host = arrays.on_host(obj)
        picked = host.flat[np.linspace(0, host.size - 1, min(host.size, _SAMPLES), dtype=np.int64)]
        return f"{host.dtype} {host.shape} {zlib.crc32(picked.tobytes())}"
    if type(obj) in (str, bytes):
        return f"{len(obj)} {zlib.crc32(ascii(obj[:: len(obj) // _SAMPLES + 1]).encode())}"
    if (container := parts.container_type(obj)) is None:
        return f"{type(obj).__name__} {getattr(obj, 'shape', '')}"
    some = () if container is set else itertools.islice(parts.parts_of(obj), _SAMPLES)
    atoms = [(step, value) for step, value in some if type(value) in parts.ATOMS]
    return f"{container.__name__} {container.__len__(obj)} {zlib.crc32(ascii(atoms).encode())}"
