"""What a checkpoint holds, leaf by leaf, and whether that fits a given state."""

import hashlib
import json
import math
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import jax
import numpy as np

from ..compat import jax_private
from ..protocol.typed import from_json
from . import randomness
from .leaves import Path, label
from .provenance import Provenance
from .stateless import is_stateless

FORMAT = 2
_MISFITS_SHOWN = 8


@dataclass(frozen=True)
class Leaf:
    """One leaf.

    Attributes:
        kind: A `value` is a Python number or string, kept here. A `key` is a typed PRNG key,
            described by its raw data. A `function` is not saved; the state keeps its own.
        value: The value itself, a key's implementation, or a random generator's kind and state.
        array: The array's name in the Orbax checkpoint; None if there are no elements to store.
    """

    path: Path
    kind: Literal["jax", "numpy", "key", "value", "bytes", "generator", "function"]
    shape: list[int] = field(default_factory=list)
    dtype: str | None = None
    weak: bool = False
    value: Any = None
    array: str | None = None

    def __str__(self) -> str:
        if self.kind == "generator":
            return f"a {self.value['kind']}"
        if self.dtype is None:
            return f"a Python {type(self.value).__name__ if self.kind == 'value' else self.kind}"
        if self.kind == "key":
            return f"a {self.value} key of shape {tuple(self.shape[:-1])}"
        return f"{self.dtype} of shape {tuple(self.shape)}"

    @property
    def is_loose_number(self) -> bool:
        """Whether this is a number that arithmetic may give another type, such as a counter's 0."""
        return isinstance(self.value, int | float) or (self.weak and not self.shape)


@dataclass(frozen=True)
class CheckpointManifest:
    """What is stored beside a step's arrays. The first release stored only the leaves.

    Attributes:
        files: The SHA-256 of each of the step's other files.
        next_reports: For each rank, the step that `jt.report` would have used next.
        sums: The CRC-32 of each array as it is stored.
        ranks: How many saved it. Each has a file of its own. It is 0 in format 1, which has none.
        own_leaves: The labels of the leaves that differed between the ranks. `leaves` has rank 0's.
        own_generators: The global random generators that differed between the ranks.
        drawn_generators: Those that the run had drawn from.
        unsaved_generators: The names of other generators that it had drawn from.
        score: What `jt.save` was given, with its `mode`.
    """

    leaves: list[Leaf]
    files: dict[str, str] = field(default_factory=dict)
    next_reports: list[int] = field(default_factory=list)
    sums: dict[str, int] = field(default_factory=dict)
    ranks: int = 0
    own_leaves: list[str] = field(default_factory=list)
    own_generators: list[str] = field(default_factory=list)
    drawn_generators: list[str] = field(default_factory=list)
    unsaved_generators: list[str] = field(default_factory=list)
    score: float | None = None
    mode: str = "min"
    writer: Provenance = field(default_factory=Provenance)


class DamagedCheckpoint(ValueError):
    pass


def size(entries: list[Leaf]) -> int:
    """The bytes of all arrays."""
    return sum(math.prod(entry.shape) * np.dtype(entry.dtype).itemsize for entry in entries if entry.array)


def describe(leaves: list[tuple[Path, Any]]) -> list[Leaf]:
    entries = [_describe(number, path, leaf) for number, (path, leaf) in enumerate(leaves)]
    seen = set()
    for name in (label(entry.path) for entry in entries):
        if name in seen:
            raise ValueError(f"Two leaves are both named {name}. Use strings or integers as keys.")
        seen.add(name)
    return entries


def encode(manifest: CheckpointManifest) -> str:
    content = {"format": FORMAT, **asdict(manifest)}
    return json.dumps({**content, "digest": _digest(content)})


def decode(text: bytes, where: str) -> CheckpointManifest:
    try:
        content = json.loads(text)
        version = content["format"]
        if version <= FORMAT:
            if set(content) != {"format", "leaves"} and content.pop("digest") != _digest(content):
                raise ValueError("The digest does not match.")
            entries = [Leaf(**entry) for entry in content["leaves"]]
            rest = {name: value for name, value in content.items() if name not in ("format", "leaves")}
            rest["writer"] = from_json(Provenance, rest.get("writer", {}))
            return CheckpointManifest(entries, **rest)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(
            f"The checkpoint {where} is damaged. Remove it to use the one before."
        ) from error
    raise ValueError(
        f"The checkpoint {where} has format {version}, and this jaxtrain-nb reads format {FORMAT}. "
        "Upgrade jaxtrain-nb."
    )


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def misfits(saved: list[Leaf], wanted: list[Leaf]) -> str:
    """One line for each leaf that differs; empty if the checkpoint fits."""
    left = {label(entry.path): entry for entry in saved}
    lines = []
    for entry in wanted:
        name = label(entry.path)
        match = left.pop(name, None)
        if match is None:
            lines.append(f"  {name}: missing from the checkpoint, {entry} in the state")
        elif not _fits(match, entry):
            lines.append(f"  {name}: {match} in the checkpoint, {entry} in the state")
    for name, entry in left.items():
        lines.append(f"  {name}: {entry} in the checkpoint, missing from the state")
    if len(lines) > _MISFITS_SHOWN:
        lines[_MISFITS_SHOWN:] = [f"  and {len(lines) - _MISFITS_SHOWN} more"]
    return "\n".join(lines)


def _fits(saved: Leaf, wanted: Leaf) -> bool:
    if "key" in (saved.kind, wanted.kind):
        return (saved.kind, saved.value, saved.shape) == (wanted.kind, wanted.value, wanted.shape)
    if "generator" in (saved.kind, wanted.kind):
        return str(saved) == str(wanted)
    if saved.is_loose_number or wanted.is_loose_number:
        return all(not one.shape and (one.is_loose_number or one.dtype) for one in (saved, wanted))
    if saved.dtype is None or wanted.dtype is None:
        return saved.kind == wanted.kind
    # A 64-bit NumPy array comes out of its first jitted step with 32 bits.
    dtypes = {jax.dtypes.canonicalize_dtype(np.dtype(dtype)) for dtype in (saved.dtype, wanted.dtype)}
    return saved.shape == wanted.shape and len(dtypes) == 1


def _describe(number: int, path: Path, leaf: Any) -> Leaf:
    if isinstance(leaf, complex):
        leaf = np.asarray(leaf)
    if type(leaf) in (bool, int, float, str):
        return Leaf(path, "value", value=leaf)
    if isinstance(leaf, bytes):
        return Leaf(path, "bytes", value=leaf.hex())
    if randomness.is_generator(leaf):
        return Leaf(path, "generator", value=randomness.describe(leaf))
    name = f"{number}_" + re.sub(r"[^A-Za-z0-9]+", "_", label(path)).strip("_")[-100:]
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            raw = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(leaf.shape, leaf.dtype))
            implementation = jax_private.key_implementation(leaf.dtype)
            stored = name if raw.size else None
            return Leaf(path, "key", list(raw.shape), raw.dtype.name, value=implementation, array=stored)
        if isinstance(leaf.dtype, np.dtype) and leaf.dtype.kind not in "OSUMmT" and not leaf.dtype.names:
            return Leaf(
                path,
                "numpy" if isinstance(leaf, np.ndarray | np.generic) else "jax",
                list(leaf.shape),
                leaf.dtype.name,
                weak=bool(getattr(leaf, "weak_type", False)),
                array=name if math.prod(leaf.shape) else None,
            )
    elif is_stateless(leaf):
        return Leaf(path, "function")
    elif callable(leaf):
        raise TypeError(
            f"{label(path)} is a {type(leaf).__name__} that can be called and has values of its own, which a "
            "checkpoint cannot hold. Put those values in the state, or register its class as a pytree."
        )
    found = f"an array of {leaf.dtype}" if hasattr(leaf, "dtype") else f"a {type(leaf).__name__}"
    raise TypeError(
        f"{label(path)} is {found}, which a checkpoint cannot hold. Leaves can be arrays of numbers, PRNG "
        "keys, random generators, numbers, strings and bytes. Leave it out, convert it, or register its "
        "class as a pytree."
    )
