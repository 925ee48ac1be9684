"""Which part of each of a model's arrays a device holds."""

import math
import re
from collections.abc import Mapping
from typing import Any

from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .. import context
from ..meshes import axes_in, current_mesh, data_axis

Rules = Mapping[str, PartitionSpec]

# With fewer elements, a matrix or a vector stays whole. An exchange would cost more than it saves.
_SMALLEST_MATRIX = 1 << 10
_SMALLEST_VECTOR = 1 << 18
_NOTABLE_ELEMENTS = 1 << 18
_PATHS_SHOWN = 4


class Layouts:
    """Chooses each array's sharding: that of the first rule that fits it, or else FSDP's.

    Attributes:
        has_inputs_last: Whether a matrix's inputs are its columns, as in Equinox, and not its rows.
    """

    def __init__(self, mesh: Mesh | None, rules: Rules | None, caller: str) -> None:
        self.mesh = current_mesh() if mesh is None else mesh
        self._axis = data_axis(self.mesh, caller)
        self._caller = caller
        self.has_inputs_last = False
        if not isinstance(rules, Mapping | None):
            raise TypeError(f"rules must be a dict such as {{'kernel': P(None, 'model')}}, not {rules!r}.")
        self._rules = {self._compiled(pattern, spec): spec for pattern, spec in (rules or {}).items()}
        self._used: set[re.Pattern[str]] = set()
        self._paths: list[str] = []
        self._left_whole: dict[str, tuple[int, ...]] = {}

    def of(self, path: str, shape: tuple[int, ...]) -> NamedSharding:
        self._paths.append(path)
        for pattern, spec in self._rules.items():
            if len(spec) <= len(shape) and pattern.search(path):
                self._used.add(pattern)
                self._check_divides(pattern, spec, path, shape)
                return NamedSharding(self.mesh, spec)
        return NamedSharding(self.mesh, self._fully_sharded(path, shape))

    def warn_of_surprises(self) -> None:
        """Call it once every array has its layout."""
        examples = ", ".join(list(dict.fromkeys(self._paths))[:_PATHS_SHOWN])
        for pattern in self._rules:
            if pattern not in self._used:
                context.warn(
                    f"The rule {pattern.pattern!r} of {self._caller} fits no array. A rule is a regular "
                    f"expression, which is searched for in paths such as {examples}."
                )
        if self._left_whole:
            path, shape = max(self._left_whole.items(), key=lambda item: math.prod(item[1]))
            parts = self.mesh.shape[self._axis]
            context.warn(
                f"{self._caller} leaves {len(self._left_whole)} large array(s) whole on every device, since "
                f"none of their dimensions is a multiple of {parts}. The largest is {path}, of shape "
                f"{shape}. Use another number of devices."
            )

    def _fully_sharded(self, path: str, shape: tuple[int, ...]) -> PartitionSpec:
        """A matrix is split along its inputs if it can be, and else along its longest dimension.

        On an explicit mesh, only then can it meet a split batch with no annotation. In Flax the inputs
        are the rows, which also lie together in a file.
        """
        size, parts = math.prod(shape), self.mesh.shape[self._axis]
        if size < (_SMALLEST_MATRIX if len(shape) > 1 else _SMALLEST_VECTOR):
            return PartitionSpec()
        dividing = [dimension for dimension, length in enumerate(shape) if length % parts == 0]
        if not dividing:
            if size >= _NOTABLE_ELEMENTS:
                self._left_whole[path] = shape
            return PartitionSpec()
        inputs = len(shape) - (1 if self.has_inputs_last else 2)
        chosen = inputs if inputs in dividing else max(dividing, key=shape.__getitem__)
        return PartitionSpec(*[None] * chosen, self._axis)

    def _compiled(self, pattern: Any, spec: Any) -> re.Pattern[str]:
        if not isinstance(spec, PartitionSpec):
            raise TypeError(f"The rule {pattern!r} needs a PartitionSpec, such as P('data'), not {spec!r}.")
        for axis in (axis for entry in spec for axis in axes_in(entry)):
            if axis not in self.mesh.shape:
                raise ValueError(
                    f"The rule {pattern!r} names {axis!r}, but the mesh has {dict(self.mesh.shape)}. "
                    f"Make one that has it, as in jt.mesh(data=-1, {axis}=2)."
                )
        try:
            return re.compile(pattern)
        except (re.error, TypeError) as error:
            raise ValueError(
                f"The rule {pattern!r} is not a regular expression ({error}). Write .* for any text."
            ) from None

    def _check_divides(
        self, pattern: re.Pattern[str], spec: PartitionSpec, path: str, shape: tuple[int, ...]
    ) -> None:
        for length, entry in zip(shape, spec, strict=False):
            parts = math.prod(self.mesh.shape[axis] for axis in axes_in(entry))
            if length % parts:
                raise ValueError(
                    f"The rule {pattern.pattern!r} splits {path}, of shape {shape}, as {spec}, but "
                    f"{length} is not a multiple of {parts}. Change the rule or the mesh."
                )
