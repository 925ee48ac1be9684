"""Stores the variables that a cell changed.

Each has a pickle of its own, so that one that cannot be stored or loaded costs no other. An object that
two of them hold is in the first, and the second refers to it. A rank's parts of the arrays that span
processes go in a second file, which is all that a reader needs from the other ranks.
"""

import logging
import time
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ...protocol.wording import size_text
from .. import arrays, paths, placements, results, sources
from ..packing import CannotPack, Packer
from ..recipes import Call, Later, Refusal, is_plain
from . import marks, parts, reading
from .baseline import Finding, Original, class_data

_log = logging.getLogger(__name__)


class Origins(Protocol):
    """What a `Baseline` knows."""

    def original(self, obj: Any) -> Original | None: ...
    def examine(self, name: str, value: Any, most: float) -> Finding: ...
    def is_same_class(self, name: str, value: Any) -> bool: ...
    def stays_behind(self, obj: Any) -> Original | None: ...
    def was_only_read(self, name: str) -> bool: ...


@dataclass(frozen=True)
class Allowance:
    """In bytes: for a rank's values, and for sharded arrays, counted whole. In seconds: for running work."""

    values: float
    sharded: float
    patience: float


@dataclass
class Outcome:
    """`left` gives the reason for each changed variable that was not stored."""

    changed: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)


class _VariablePacker(Packer):
    homeward = True

    def __init__(self, writer: "Writer", left_out: set[str], places: dict[int, list[str]]) -> None:
        self._writer, self._left_out, self._places = writer, left_out, places
        # The objects that another variable may hold too, or that came from the notebook.
        self.objects: dict[int, Any] = {}
        super().__init__(writer.namespace, sources.Finder())

    def stays(self, namespace: dict[str, Any], name: str) -> bool:
        """Code takes along only the code, imports and constants that it needs to be rebuilt."""
        value = namespace[name]
        is_code = isinstance(value, types.ModuleType | types.FunctionType | type)
        is_code = is_code or (callable(value) and "__wrapped__" in parts.dict_of(value))
        return name in self._left_out or (namespace is self.main and not is_code and not is_plain(value, 0))

    def persistent_id(self, obj: Any) -> tuple[Any, ...] | None:
        kind = type(obj)
        if (kind in parts.ATOMS and kind not in (str, bytes)) or kind in (Call, Later):
            return None
        original = self._writer.baseline.stays_behind(obj)
        if original and not (arrays.is_jax(obj) and obj.is_deleted()):
            return "notebook", original.address, marks.sample(obj)
        if kind in (str, bytes, tuple) or id(obj) in self.objects or id(obj) in self.aliases:
            return None
        if id(obj) in self._writer.stored:
            return "variable", *self._writer.stored[id(obj)]
        if has_identity(obj):
            self.objects[id(obj)] = obj
        return None

    def reducer_override(self, obj: Any) -> Any:
        if arrays.is_jax(obj):
            self._latest = obj
            return self._reduce_array(obj)
        if type(obj).__name__ == "Ref" and type(obj).__module__.startswith("jax"):
            return reading.new_ref, (obj[...],)
        if placements.is_placement(obj) and obj in placements.remakes:
            return reading.remade_mesh, (placements.remakes[obj], obj.abstract_mesh)
        return super().reducer_override(obj)

    def _reduce_array(self, array: Any) -> tuple[Any, ...]:
        import jax

        self.note_module("jax")
        if array.is_deleted():
            raise Refusal("it was deleted, or donated to a jitted function")
        if not marks.is_ready(array, self._writer.deadline):
            raise Refusal(f"it {_UNFINISHED}")
        data = arrays.without_key_type(array)
        if not _is_sharded(array):
            host = marks.on_host(array)
        elif id(array) in self._places:
            host = Call(reading.assemble, tuple(self._places[id(array)]), data.shape, data.dtype)
        else:
            raise Refusal("parts of it are on other processes")
        if data is array:
            return reading.device_array, (host, array.weak_type, None)
        return reading.device_array, (host, False, str(jax.random.key_impl(array)))

    def _binding(self, namespace: dict[str, Any], name: str) -> Call:
        return Call(reading.bind_if_missing, self.namespace(namespace), name, namespace[name])


_UNFINISHED = "was still being computed when the job ended"


def has_identity(obj: Any) -> bool:
    if parts.is_shared_by_name(obj):
        return False
    return parts.has_parts(obj) or arrays.is_numpy(obj) or arrays.is_jax(obj) or hasattr(obj, "__setstate__")


def _is_sharded(array: Any) -> bool:
    if not arrays.is_jax(array) or array.is_deleted() or array.is_fully_addressable:
        return False
    return not (array.is_fully_replicated and array.addressable_shards)


class Writer:
    def __init__(self, namespace: dict[str, Any], baseline: Origins, allowance: Allowance) -> None:
        self.namespace, self.baseline = namespace, baseline
        self._room, self._sharded_room = allowance.values, allowance.sharded
        self.deadline = time.monotonic() + allowance.patience
        # Where each object went: its variable, and its number there.
        self.stored: dict[int, tuple[str, int]] = {}
        self.outcome = Outcome()
        self._packers: dict[str, _VariablePacker] = {}
        self._entries: dict[str, dict[str, Any]] = {}
        self._shard_blobs: list[Any] = []
        self._shard_records: dict[int, dict[str, Any]] = {}
        self._only_read: dict[str, bool] = {}

    def collect(self, variables: dict[str, Any], first: set[str]) -> None:
        """Pack those that have changed: the `first` before the rest, and the small before the large."""
        findings, sizes = {}, {}
        for name, value in variables.items():
            with self._costing_only(name):
                finding = self.baseline.examine(name, value, max(self._room, self._sharded_room))
                if finding.changed:
                    findings[name], sizes[name] = finding, sum(self._sizes(finding))
        self.outcome.changed = sorted({*sizes, *self.outcome.left})
        for name in sorted(sizes, key=lambda name: (name not in first, sizes[name], name)):
            with self._costing_only(name):
                self._add(name, variables[name], findings[name])

    @contextmanager
    def _costing_only(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.debug("%s was not kept", name, exc_info=True)
            self.outcome.left[name] = f"`{name}` could not be kept: {type(error).__name__}: {error}"

    def _add(self, name: str, value: Any, finding: Finding) -> None:
        size, sharded = self._sizes(finding)
        fits = sharded <= self._sharded_room and size + sharded <= self._room
        if fits and not all(map(self._is_settled, finding.arrays)):
            self.outcome.left[name] = f"`{name}` {_UNFINISHED}."
            self.outcome.unfinished.append(name)
            return
        places = {}
        # Even if this rank keeps no more of the variable, another may need its shards.
        if sharded <= self._sharded_room and any(map(_is_sharded, finding.arrays)):
            places = self._keep_shards(name, value)
            self._sharded_room -= sharded
        if not fits:
            amount = f" ({size_text(size + sharded)})" if size < float("inf") else ""
            self.outcome.left[name] = f"`{name}`{amount} was too large to keep."
            self.outcome.too_large.append(name)
        elif self._pack(name, value, places):
            self._room -= size + sharded

    def write(self, values: Path, shards: Path, **more: Any) -> list[Path]:
        """Returns the files that were needed. `more` goes into the index."""
        import numpy as np

        blobs: list[Any] = []
        for name, packer in self._packers.items():
            self._entries[name]["first_blob"] = len(blobs)
            blobs += [np.frombuffer(packer.stream.getvalue(), np.uint8), *packer.blobs]
        modules = {module for packer in self._packers.values() for module in packer.modules}
        index = {"changes": reading.FORMAT, "versions": results.versions_of(modules), **more}
        written = []
        if self._entries or any(more.values()):
            results.write_file(values, {**index, "variables": self._entries}, blobs)
            written.append(values)
        if self._shard_records:
            results.write_file(
                shards,
                {"changes": reading.FORMAT, "spread": [*self._shard_records.values()]},
                self._shard_blobs,
            )
            written.append(shards)
        return written

    def _is_settled(self, array: Any) -> bool:
        return not arrays.is_jax(array) or array.is_deleted() or marks.is_ready(array, self.deadline)

    def _sizes(self, finding: Finding) -> tuple[float, float]:
        """The bytes that this rank holds whole, and those that are spread over the ranks."""
        sent = {id(array): array for array in finding.arrays if not self.baseline.stays_behind(array)}
        new = [array for key, array in sent.items() if key not in self.stored]
        sharded = sum(array.nbytes for array in new if _is_sharded(array))
        return finding.size + sum(array.nbytes for array in new) - sharded, sharded

    def _keep_shards(self, name: str, value: Any) -> dict[int, list[str]]:
        """Returns the paths to each sharded array, by which the ranks' parts are matched."""
        places: dict[int, list[str]] = {}
        found = {}
        for where, obj in paths.walk(value, into_code=False):
            if _is_sharded(obj):
                places.setdefault(id(obj), []).append(name + where)
                found[id(obj)] = obj
        for key, array in found.items():
            if marks.is_ready(array, self.deadline):
                if key not in self._shard_records:
                    data = arrays.without_key_type(array)
                    self._shard_records[key] = results.shard_record(data, data.dtype, self._add_shard)
                self._shard_records[key]["paths"] += places[key]
        return places

    def _add_shard(self, host: Any) -> int:
        self._shard_blobs.append(host)
        return len(self._shard_blobs) - 1

    def _pack(self, name: str, value: Any, places: dict[int, list[str]]) -> bool:
        in_class = self.baseline.is_same_class(name, value)
        left_out = {name}
        while True:
            packer = _VariablePacker(self, left_out, places)
            try:
                if _names_devices(value):
                    raise CannotPack(name, name, value, "it names the job's devices")
                packer.pack(name, class_data(value) if in_class else value)
                needs = len([packer.pack_global(*each) for each in packer.pending()])
                break
            except CannotPack as error:
                if error.label in left_out:
                    self.outcome.left[name] = str(error)
                    return False
                left_out.add(error.label)
        objects = tuple(packer.objects.values())
        packer.dump((objects, self._originals_among(objects)))
        self.stored |= {id(obj): (name, number) for number, obj in enumerate(objects)}
        self._packers[name] = packer
        self._entries[name] = {
            "needs": needs,
            "in_class": in_class,
            **packer.manifest(),
        }
        return True

    def _originals_among(self, objects: tuple[Any, ...]) -> tuple[tuple[int, parts.Address, bool], ...]:
        """The number and address of each, and whether the notebook's may be written to."""
        found = []
        for number, obj in enumerate(objects):
            if (original := self.baseline.original(obj)) and not arrays.is_jax(obj):
                root = original.address[0]
                if root not in self._only_read:
                    self._only_read[root] = self.baseline.was_only_read(root)
                found.append((number, original.address, not self._only_read[root]))
        return tuple(found)


def _names_devices(value: Any) -> bool:
    """A stand-in for a mesh is of use inside a model, but as a variable it would break the next cell."""
    if type(value) is list and value:
        value = value[0]
    return placements.is_placement(value) and getattr(value, "mesh", value) not in placements.remakes
