"""A state as it was at a `jt.save` that was not due, kept in case the job ends before the next.

This runs at every step, so it copies references and leaves device arrays alone.
"""

import dataclasses
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from ..compat import variables_private
from . import leaves, randomness

# NumPy arrays can change in place, so they are copied, up to this many bytes in all.
_COPIED_BYTES = 1 << 20


class _Variables(NamedTuple):
    """The variables in a model or an optimiser, and the attribute that holds the array of each."""

    found: list[Any]
    attribute: str
    read: Callable[[Any], Any]


class Snapshot(NamedTuple):
    """A state, taken apart.

    `parts` are the leaves of `structure`. `unkept` are the places of those that may have changed.
    """

    structure: Any
    parts: list[Any]
    values: list[tuple[_Variables, list[Any]]]
    generators: list[tuple[Any, dict[str, Any]]]
    unkept: list[int]

    def unkept_labels(self) -> list[str]:
        numbered = leaves.flatten(self.structure.unflatten(range(len(self.parts))))
        return [leaves.label(path) for path, place in numbered if place in self.unkept]

    @contextmanager
    def state(self) -> Iterator[Any]:
        """During the block, the objects in the state are as they were."""
        values = [(group, list(map(group.read, group.found))) for group, _ in self.values]
        generators = [(each, randomness.copy_state(each)) for each, _ in self.generators]
        try:
            _put(self.values, self.generators)
            yield self.structure.unflatten(self.parts)
        finally:
            _put(values, generators)


def _put(values: list[tuple[_Variables, list[Any]]], generators: list[tuple[Any, dict[str, Any]]]) -> None:
    for group, arrays in values:
        for variable, array in zip(group.found, arrays, strict=True):
            object.__setattr__(variable, group.attribute, array)
    for generator, state in generators:
        randomness.put_state(generator, state)


class Snapshots:
    """Takes snapshots of one run's state. What it learns of the state's form serves the next call too."""

    def __init__(self) -> None:
        self._structure: Any = None
        # The type of each part that is no JAX array, by its place. None before the first call.
        self._types: list[tuple[int, type]] | None = None
        # The places of the parts that can change.
        self._arrays: list[int] = []
        self._generators: list[int] = []
        self._objects: list[int] = []
        # What was in those places at the last call.
        self._last: dict[int, Any] = {}
        self._variables: dict[int, _Variables | None] = {}

    def take(self, state: Any) -> Snapshot:
        parts = self._parts_as_before(state)
        if parts is None:
            parts = self._learn(state)
        values, unkept, room = [], [], _COPIED_BYTES
        for place in self._objects:
            if (group := self._variables_at(place, parts[place])) is not None:
                values.append((group, list(map(group.read, group.found))))
        for place in self._arrays:
            array = parts[place]
            if isinstance(array, np.ndarray) and array.nbytes <= room:
                room -= array.nbytes
                parts[place] = array.copy()
                continue
            if array is self._last.get(place, array):
                unkept.append(place)
            self._last[place] = array
        generators = [(parts[place], randomness.copy_state(parts[place])) for place in self._generators]
        return Snapshot(self._structure, parts, values, generators, unkept)

    def _parts_as_before(self, state: Any) -> list[Any] | None:
        """None if the state has another form than at the last call."""
        if self._types is None:
            return None
        try:
            parts: list[Any] = self._structure.flatten_up_to(state)
        except ValueError:  # The caller learns the new form.
            return None
        for place, kind in self._types:
            if type(parts[place]) is not kind:
                return None
        return parts

    def _learn(self, state: Any) -> list[Any]:
        parts, self._structure = jax.tree.flatten(state, is_leaf=_is_kept_whole)
        places = [
            (n, part)
            for n, part in enumerate(parts)
            if not isinstance(part, jax.Array) or leaves.is_ref(part)
        ]
        self._types = [(n, type(part)) for n, part in places]
        self._arrays = [n for n, part in places if isinstance(part, np.ndarray) or leaves.is_ref(part)]
        self._generators = [n for n, part in places if randomness.is_generator(part)]
        self._objects = [n for n, part in places if _has_variables(part)]
        self._last, self._variables = {}, {}
        return parts

    def _variables_at(self, place: int, model: Any) -> _Variables | None:
        """None for a model that is another object at each step, since nothing changes that in place."""
        if model is not self._last.get(place, model):
            self._variables.pop(place, None)
        elif place not in self._variables:
            self._variables[place] = _variables_in(model)
        self._last[place] = model
        return self._variables.get(place)


def _has_variables(node: Any) -> bool:
    state_class = getattr(sys.modules.get("flax.nnx"), "State", ())
    return leaves.is_nnx(node) or leaves.is_keras(node) or isinstance(node, state_class)


def _is_kept_whole(node: Any) -> bool:
    """Taking these apart is slow. A frozen dataclass, such as a `TrainState`, does not change."""
    is_frozen = dataclasses.is_dataclass(node) and node.__dataclass_params__.frozen  # type: ignore[union-attr]
    return is_frozen or _has_variables(node)


def _variables_in(model: Any) -> _Variables | None:
    if leaves.is_keras(model):
        library, found = "keras", jax.tree.leaves(leaves.keras_variables(model))
    else:
        nnx = sys.modules["flax.nnx"]
        library, found = "nnx", [node for _, node in nnx.iter_graph(model) if isinstance(node, nnx.Variable)]
    attribute = variables_private.value_attribute(library, found[0]) if found else None
    return _Variables(found, attribute, operator.attrgetter(attribute)) if attribute else None
