"""Reading a checkpoint into the shape of a state, on devices or on the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding

from ..protocol.wording import plural
from ..shipping import placements
from . import leaves, manifests, rank_parts
from .folders import Folder
from .manifests import Leaf
from .meshes import current_mesh
from .places import cause_of
from .scores import Scores

_LEAVES_SHOWN = 8


def labels_of(state: Any) -> set[str]:
    return {leaves.label(path) for path, _ in leaves.flatten(state)}


def candidates(folder: Folder, steps: list[int], choice: int | str | None) -> list[int]:
    """Those of `steps` that a user's `step=` allows, with the most wanted last."""
    if choice is None:
        return steps
    if isinstance(choice, int):
        if choice not in steps:
            raise FileNotFoundError(f"{folder} has no checkpoint of step {choice}. It has steps {steps}.")
        return [choice]
    if ranked := Scores(folder).ranked(steps):
        return ranked
    raise FileNotFoundError(
        f"No checkpoint in {folder} has a score, so none is the best. Give jt.save a score= that is not NaN."
    )


class SavedStep:
    """One step, as one of the ranks that saved it had it."""

    def __init__(self, folder: Folder, step: int, rank: int) -> None:
        self.folder = folder
        self.step = step
        self.manifest = folder.manifest(step)
        if 0 < self.manifest.ranks <= rank:
            saved_by = plural(self.manifest.ranks, "rank")
            raise ValueError(f"{folder.where(step)} was saved by {saved_by}, so it has no rank {rank}.")
        self._rank = rank

    @classmethod
    def for_this_rank(cls, folder: Folder, step: int, wanted: list[Leaf]) -> "SavedStep":
        """Raises ValueError if the ranks had `wanted` leaves of their own, and are not as many now."""
        checkpoint = cls(folder, step, 0)
        saved_by, labels = checkpoint.manifest.ranks, {leaves.label(entry.path) for entry in wanted}
        if saved_by == jax.process_count():
            checkpoint._rank = jax.process_index()
        elif own := [name for name in checkpoint.manifest.own_leaves if name in labels]:
            more = f" and {len(own) - _LEAVES_SHOWN} more" if len(own) > _LEAVES_SHOWN else ""
            raise ValueError(
                f"Step {step} in {folder} was saved by {saved_by} ranks, and each had its own "
                f"{', '.join(own[:_LEAVES_SHOWN])}{more}. Those cannot be restored on "
                f"{plural(jax.process_count(), 'rank')}. Use --nodes {saved_by}, or leave them out of the "
                "state that jt.restore gets, and pass partial=True."
            )
        return checkpoint

    def plain(self) -> Any:
        """As dicts and lists of NumPy arrays."""
        with _reading(self.folder, self.step):
            stored = self._stored(None).values()
            return leaves.nest([(entry.path, _on_host(entry, store)) for entry, store in stored])

    def into(
        self, state: Any, *, host: bool, partial: bool, progress: Callable[[], None] = lambda: None
    ) -> Any:
        """In the form of `state`, which is untouched unless all of it can be read."""
        flat = leaves.flatten(state)
        labels = [leaves.label(path) for path, _ in flat]
        with _reading(self.folder, self.step):
            stored = self._stored(set(labels) if partial else None)
        saved = [entry for entry, _ in stored.values()]
        if differences := manifests.misfits(saved, manifests.describe(flat)):
            raise ValueError(
                f"The checkpoint of step {self.step} in {self.folder} does not fit this state:\n"
                f"{differences}\nBuild the state as the run that saved it did. To read only some leaves, "
                "pass partial=True. For a new run, use --fresh or another storage."
            )
        values = []
        with _reading(self.folder, self.step):
            for name, (_, like) in zip(labels, flat, strict=True):
                values.append(_load(*stored[name], like, host))
                progress()
        return leaves.refill(state, values)

    def generators(self) -> tuple[dict[str, Any], list[str]]:
        """This rank's global random generators, and the names of those in use that it cannot have."""
        manifest = self.manifest
        if not manifest.ranks:
            return {}, []
        lost = [] if manifest.ranks == jax.process_count() else manifest.own_generators
        states = {name: state for name, state in self._part.generators.items() if name not in lost}
        return states, [name for name in lost if name in manifest.drawn_generators]

    @cached_property
    def _part(self) -> rank_parts.RankPart:
        return rank_parts.read(self.folder, self.step, self._rank)

    def _stored(self, wanted: set[str] | None) -> dict[str, tuple[Leaf, Any]]:
        """Each leaf by its label, with its array or the TensorStore that has it."""
        entries = {leaves.label(entry.path): entry for entry in self.manifest.leaves}
        entries = {name: entry for name, entry in entries.items() if wanted is None or name in wanted}
        stores = self.folder.open_arrays(self.step, list(entries.values()))
        found = {name: (entry, stores.get(entry.array)) for name, entry in entries.items()}
        if self._rank and not found.keys().isdisjoint(self.manifest.own_leaves):
            for entry in self._part.leaves:
                if (name := leaves.label(entry.path)) in found:
                    found[name] = entry, self._part.arrays.get(entry.array or "")
        return found


@contextmanager
def _reading(folder: Folder, step: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # TensorStore raises this for every kind of failure.
        raise OSError(
            f"The checkpoint {folder.where(step)} could not be read. If it is damaged, remove it "
            f"to use the one before. The cause: {cause_of(error)}"
        ) from error


def _load(entry: Leaf, store: Any, like: Any, host: bool) -> Any:
    if entry.kind == "function":
        return like
    if entry.dtype is None:
        return _on_host(entry, store)
    # A counter that began as Python's 0 goes on as the kind of array that it had become.
    as_numpy = isinstance(like, np.ndarray | np.generic) or (
        entry.kind == "numpy" and not hasattr(like, "shape")
    )
    sharding = None if host or as_numpy else _sharding(like)
    if sharding is not None:
        value: Any = jax.make_array_from_callback(
            tuple(entry.shape), sharding, lambda index: _read(entry, store, index)
        )
    else:
        value = _read(entry, store)
        if not (host or as_numpy):
            # Uncommitted, like a new model's arrays, so that any jit can place it.
            value = jax.numpy.asarray(value.item() if entry.is_loose_number else value)
        elif not value.shape and not isinstance(like, np.ndarray):
            value = value[()]
    if entry.kind != "key":
        return value
    with placements.on_cpu() if host else nullcontext():
        return jax.random.wrap_key_data(value, impl=entry.value)


def _sharding(like: Any) -> Any:
    """Where `like` asks to be put; None if anywhere will do."""
    if isinstance(like, jax.Array) and like.is_fully_addressable and not like.committed:
        return None
    sharding = getattr(like, "sharding", None)
    if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, AbstractMesh):
        return None if sharding.mesh.empty else NamedSharding(current_mesh(), sharding.spec)
    return sharding


def _on_host(entry: Leaf, store: Any) -> Any:
    if entry.dtype is not None:
        return _read(entry, store)
    return bytes.fromhex(entry.value) if entry.kind == "bytes" else entry.value


def _read(entry: Leaf, store: Any, index: Any = ...) -> np.ndarray:
    if store is None:
        return np.asarray(np.empty(entry.shape, entry.dtype)[index])
    if isinstance(store, np.ndarray):
        return np.asarray(store[index])
    return np.asarray(store[index].read().result(), dtype=entry.dtype)
