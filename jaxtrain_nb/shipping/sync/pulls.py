"""Writes what a rank has changed, for the notebook to pull.

A rank's parts of the arrays that span processes go in a second file, which is all that a reader needs from
the other ranks.
"""

import hashlib
import logging
import math
import os
import time
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...protocol.wording import size_text
from .. import arrays, kernel_devices, parts, paths, placements, results, sources, unpacking
from ..packing import CannotPack
from ..recipes import Call, Refusal, is_plain
from . import graph, kinds, memory, snapshots
from .delivery import DeliveryPacker, StartOver
from .scan import Scan
from .states import Node
from .table import Reason, Table

# Gives each rank's file of shards, with its rank.
Shards = Callable[[], Iterator[tuple[int, Path]]]

_log = logging.getLogger(__name__)
_UNFINISHED = "was still being computed when its code stopped"
# About what an object takes in a snapshot, and each of its parts, besides its texts and arrays.
_OBJECT_BYTES, _PART_BYTES = 64, 2


@dataclass(frozen=True)
class Allowance:
    """The limits of one pull.

    In bytes: for a rank's values, and for sharded arrays, counted whole. In seconds: for running work.

    The shards of the `unlimited` names are kept at any size, and on a rank that `leads`, their values.
    """

    values: float
    sharded: float
    patience: float
    unlimited: Collection[str] = ()
    leads: bool = True


@dataclass
class Outcome:
    """What was stored for a pull.

    `left` gives the reason for each changed variable that was not stored.
    """

    changed: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)


@dataclass
class Wanted:
    """One name's share of a pull.

    Attributes:
        changed: The numbered objects with entries to send, to which the name leads.
        dropped: Others, which came by this name.
        binds: Whether the name's value goes too. A module's name, say, may be no variable.
    """

    changed: list[Node]
    binds: bool = True
    dropped: list[Node] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        return [*self.changed, *self.dropped]


def changed_variables(
    scan: Scan, names: Collection[str], everything: bool, modules: bool = True
) -> dict[str, Wanted]:
    """Those of the scanned `names` that differ from the other side's, or lead to an object that does.

    An object that was changed and then dropped goes under the name that it came by, if one of `names` has
    led to it, or if `everything` is wanted. With `modules`, so does what the user's modules hold.
    """
    table = scan.table
    changed = [node for node in table.changed() if node.number is not None and node.obj is not None]
    reached = graph.by_variable(changed)
    found = {
        name: Wanted(reached.get(name, []))
        for name in names
        if name in reached or table.to_send(table.variable(name))
    }
    taken = {node for each in found.values() for node in each.changed}
    roots = {*map(table.variable, names), *(table.imported if modules else ())}
    for node in changed:
        if node not in taken and scan.has_visited(node) and (everything or graph.has_led_to(roots, node)):
            found.setdefault(node.home, Wanted([], binds=False)).dropped.append(node)
    return found


def everything_changed(
    table: Table,
    allowance: Allowance,
    delivery: dict[str, Any],
    first: Collection[str],
    deleted: Collection[str],
) -> "PullWriter":
    """A job's changes, with each changed variable whole, so that any kernel can pull it.

    Of that, only the bulk data that is as it came is left out. The bundle's `delivery` lists it. `deleted`
    are names that the cell has deleted, even if it made them itself.
    """
    scan = Scan(table, digest_new=False)
    present = parts.variables_in(table.namespace)
    for name in set(deleted) - table.namespace.keys():
        table.mark_due(table.variable(name), [kinds.Part.WHOLE], Reason.CHANGED)
    names = sorted({*present, *(name for name in table.variables if name not in table.namespace)})
    most_new = max(allowance.values, allowance.sharded) / _OBJECT_BYTES
    scan.visit_variables(name for name in names if name in allowance.unlimited)
    scan.visit_variables(names, most_new)
    scan.visit(list(table.numbered.values()), most_new)
    changed = table.changed()
    touched = {*changed, *(holder for holder, _ in graph.holders_of(changed))}
    intact = {
        node
        for _, runs, _ in delivery.get("bulk", ())
        if (node := table.numbered.get(runs[0][0])) and node not in touched
    }
    writer = PullWriter(scan, os.urandom(6).hex(), allowance, intact.__contains__)
    writer.collect(changed_variables(scan, names, everything=True), first)
    return writer


def is_pulled_setting(name: str) -> bool:
    """A run that a job has started ends with the job, so the notebook must not join it."""
    return not name.startswith("mlflow:")


class PullWriter:
    """Collects a rank's changes, and writes them as one file.

    Args:
        has: Says whether the notebook has a node's object, so that its number will do.
        is_read: False on a rank whose values nobody reads. It numbers its objects, and keeps its shards.
    """

    def __init__(
        self,
        scan: Scan,
        identity: str,
        allowance: Allowance,
        has: Callable[[Node], bool],
        is_read: bool = True,
    ) -> None:
        self.scan = scan
        self.table = scan.table
        self.is_read = is_read
        self.deadline = time.monotonic() + allowance.patience
        self.snapshot, self.outcome = snapshots.SnapshotWriter(), Outcome()
        self._identity, self._notebook_has = identity, has
        self._room, self._sharded_room = allowance.values, allowance.sharded
        self._allowance = allowance
        self._section_of_change: dict[Node, str] = {}
        self._names: dict[Node, list[str]] = {}
        self._shard_blobs: list[Any] = []
        self._shard_records: dict[int, dict[str, Any]] = {}
        # How the notebook gets the data of unfinished arrays from another rank, by their ids.
        self.borrowed: dict[int, Call] = {}

    def lend(self, path: str, array: Any) -> None:
        """Keep an array that another rank will never finish."""
        self._keep_parts(array, [path])

    def borrow(self, path: str, array: Any, dtype: Any, shape: tuple[int, ...]) -> None:
        """In place of this array, the notebook gets the data that another rank lends."""
        self.borrowed[id(array)] = Call(assemble, (path,), shape, dtype)

    def has(self, node: Node) -> bool:
        return self.snapshot.holds(node) or self._notebook_has(node)

    def collect(self, wanted: dict[str, Wanted], first: Collection[str] | None = None) -> None:
        """Pack them by name; or else the `first` before the rest, and the small before the large."""
        for name, each in wanted.items():
            for node in each.changed:
                self._names.setdefault(node, []).append(name)
        self.outcome.changed = sorted(name for name, each in wanted.items() if self._is_news(name, each))
        order = sorted(wanted)
        if first is not None:
            order.sort(key=lambda name: (name not in first, sum(_sizes(self._to_pack(name, wanted[name])))))
        for name in order:
            room = self._room, self._sharded_room
            if name in self._allowance.unlimited:
                self._room, self._sharded_room = (math.inf if self._allowance.leads else self._room), math.inf
            with self._costing_only(name):
                self._add(name, wanted[name])
            if name in self._allowance.unlimited:
                self._room, self._sharded_room = min(room[0], self._room), room[1]

    def write(self, values: Path, shards: Path, **more: Any) -> list[Path]:
        """Returns the files that were needed. `more` goes into the index."""
        written = []
        if self.is_read and (self.snapshot.sections or more.get("settings")):
            self.snapshot.write(values, **more)
            written.append(values)
        if self._shard_records:
            index = {"changes": snapshots.FORMAT, "spread": [*self._shard_records.values()]}
            results.write_file(shards, index, self._shard_blobs)
            written.append(shards)
        return written

    def _is_news(self, name: str, wanted: Wanted) -> bool:
        nodes = [*wanted.nodes, self.table.variable(name)] if wanted.binds else wanted.nodes
        return any(map(self.table.has_changed, nodes))

    @contextmanager
    def _costing_only(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.debug("%s was not kept", name, exc_info=True)
            self.outcome.left[name] = f"`{name}` could not be kept: {type(error).__name__}: {error}"

    def _to_pack(self, name: str, wanted: Wanted) -> list[Node]:
        """About the nodes that a name's section will hold."""
        changed = [node for node in wanted.nodes if node not in self._section_of_change]
        starts = {self.table.variable(name), *changed} if wanted.binds else set(changed)
        found = graph.reach(starts, stop=lambda node: node not in starts and self.has(node))
        return [node for node in found if node in starts or not self.has(node)]

    def _add(self, name: str, wanted: Wanted) -> None:
        nodes = self._to_pack(name, wanted)
        size, sharded = _sizes(nodes)
        on_devices = [node.obj for node in nodes if node.kind is kinds.DEVICE_ARRAY and node.obj is not None]
        on_devices = [each for each in on_devices if id(each) not in self.borrowed]
        fits = sharded <= self._sharded_room and size + sharded <= self._room
        if fits and not all(each.is_deleted() or arrays.is_ready(each, self.deadline) for each in on_devices):
            self.outcome.left[name] = f"`{name}` {_UNFINISHED}."
            self.outcome.unfinished.append(name)
            return
        places = {}
        # Even if this rank keeps no more of the variable, another may need its shards.
        if sharded and sharded <= self._sharded_room:
            places = self._keep_shards(
                name, wanted, {id(each) for each in on_devices if arrays.is_sharded(each)}
            )
            self._sharded_room -= sharded
        if fits:
            packer = self._pack(name, wanted, places)
            if packer is None:
                return
            size = packer.stream.tell() + sum(blob.nbytes for blob in packer.blobs)
        if fits and size + sharded <= self._room:
            self._room -= size + sharded
            self._section_of_change = dict.fromkeys(wanted.nodes, name) | self._section_of_change
            return
        self.snapshot.discard(name)
        amount = f" ({size_text(size + sharded)})" if size < float("inf") else ""
        self.outcome.left[name] = f"`{name}`{amount} was too large to keep."
        self.outcome.too_large.append(name)

    def _keep_shards(self, name: str, wanted: Wanted, sent: set[int]) -> dict[int, list[str]]:
        """Returns the paths to each sharded array, by which the ranks' parts are matched."""
        roots: dict[str, Any] = {
            f"{name}.<part {node.number}>": node.kind.read(node.obj) for node in wanted.nodes
        }
        if wanted.binds:
            roots = {name: self.table.namespace.get(name), **roots}
        places: dict[int, list[str]] = {}
        found = {}
        for label, root in roots.items():
            for where, obj in paths.walk(root, into_code=False) if sent else ():
                if id(obj) in sent:
                    places.setdefault(id(obj), []).append(label + where)
                    found[id(obj)] = obj
            sent = sent - found.keys()
        for key, array in found.items():
            if arrays.is_ready(array, self.deadline):
                self._keep_parts(array, places[key])
        return places

    def _keep_parts(self, array: Any, found_at: list[str]) -> None:
        if id(array) not in self._shard_records:
            data = arrays.without_key_type(array)
            self._shard_records[id(array)] = results.shard_record(data, data.dtype, self._add_shard)
        self._shard_records[id(array)]["paths"] += found_at

    def _add_shard(self, host: Any) -> int:
        self._shard_blobs.append(host)
        return len(self._shard_blobs) - 1

    def _pack(self, name: str, wanted: Wanted, places: dict[int, list[str]]) -> DeliveryPacker | None:
        """A global that the variable's code reads is left out if it cannot travel."""
        left_out = {name}
        attempt = 0
        while True:
            attempt += 1
            packer = _PullPacker(self, f"{self._identity}/{name}/{attempt}", left_out, places)
            try:
                self._pack_once(name, wanted, packer)
                return packer
            except StartOver:  # What was learned is kept for the next try.
                continue
            except CannotPack as error:
                if error.label in left_out:
                    self.outcome.left[name] = str(error)
                    return None
                left_out.add(error.label)

    def _pack_once(self, name: str, wanted: Wanted, packer: DeliveryPacker) -> None:
        table, namespace = self.table, self.table.namespace
        value = (namespace[name],) if wanted.binds and name in namespace else ()
        if value and _names_devices(value[0]):
            raise CannotPack(name, name, value[0], "it names the job's devices")
        variable = table.variable(name) if wanted.binds else None
        reasons = [reason for reason, _ in table.to_send(variable).values()] if variable else []
        own = [node for node in wanted.nodes if node not in self._section_of_change]
        changes = [packer.change_of(node, self._names.get(node, ())) for node in reversed(own)]
        imported = [node for node in own if node.kind is kinds.IMPORTED and not self.has(node)]
        for node in imported:
            packer.define(node)
        if variable:
            table.note_sent(variable, packer.identity)
        root = value[0] if value else [node.obj for node in own]
        self.snapshot.add(
            name,
            packer,
            lambda: packer.pack(name, root, lambda _: (value, changes)),
            binds=wanted.binds,
            rebound=max(reasons, default=None) in (Reason.CHANGED, Reason.INSIDE),
            again=bool(reasons),
            changes_in=sorted({self._section_of_change[node] for node in wanted.changed if node not in own}),
        )


def _sizes(nodes: Iterable[Node]) -> tuple[float, float]:
    """About the bytes that this rank holds whole, and those that are spread over the ranks."""
    whole = sharded = 0.0
    for node in nodes:
        if node.state is None:  # There were too many to scan.
            return float("inf"), 0
        if node.kind is kinds.DEVICE_ARRAY and arrays.is_sharded(node.obj):
            sharded += node.obj.nbytes
        elif node.kind in (kinds.DEVICE_ARRAY, memory.ARRAY):
            whole += 0 if node.obj is None else node.obj.nbytes
        elif node.kind is not kinds.VARIABLE:
            whole += _OBJECT_BYTES + _PART_BYTES * len(node.state)
    return whole, sharded


def _names_devices(value: Any) -> bool:
    """A stand-in for a mesh is of use inside a model, but as a variable it would break the next cell."""
    if type(value) is list and value:
        value = value[0]
    return placements.is_placement(value) and getattr(value, "mesh", value) not in placements.remakes


class _PullPacker(DeliveryPacker):
    to_notebook = True

    def __init__(
        self, writer: PullWriter, identity: str, left_out: set[str], places: dict[int, list[str]]
    ) -> None:
        self._writer = writer
        self._left_out = left_out
        self._places = places
        # The notebook's numbers are positive. These follow from the name, so all ranks choose alike.
        block = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8])
        super().__init__(writer.scan, identity, sources.Finder(), writer.has, -((block + 1) << 32))

    def stays(self, namespace: dict[str, Any], name: str) -> bool:
        """Code takes along only the code, imports and constants that it needs to be rebuilt."""
        value = namespace[name]
        is_code = isinstance(value, types.ModuleType | types.FunctionType | type)
        is_code = is_code or (callable(value) and "__wrapped__" in parts.dict_of(value))
        return name in self._left_out or (namespace is self.main and not is_code and not is_plain(value, 0))

    def reducer_override(self, obj: Any) -> Any:
        if arrays.is_jax(obj):
            self._latest = obj
            return self._reduce_array(obj)
        if arrays.is_ref(obj):
            return kernel_devices.new_ref, (obj[...],)
        if placements.is_placement(obj) and obj in placements.remakes:
            return kernel_devices.remade_mesh, (placements.remakes[obj], obj.abstract_mesh)
        return super().reducer_override(obj)

    def _reduce_array(self, array: Any) -> tuple[Any, ...]:
        import jax

        self.note_module("jax")
        host = self._writer.borrowed.get(id(array)) or self._data_of(array)
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            return kernel_devices.device_array, (host, False, str(jax.random.key_impl(array)))
        return kernel_devices.device_array, (host, array.weak_type, None)

    def _data_of(self, array: Any) -> Any:
        if array.is_deleted():
            raise Refusal("it was deleted, or donated to a jitted function")
        if not arrays.is_ready(array, self._writer.deadline):
            raise Refusal(f"it {_UNFINISHED}")
        if not arrays.is_sharded(array):
            return arrays.on_host(array) if self._writer.is_read else None
        if id(array) not in self._places:
            raise Refusal("parts of it are on other processes")
        data = arrays.without_key_type(array)
        return Call(assemble, tuple(self._places[id(array)]), data.shape, data.dtype)

    def _binding(self, namespace: dict[str, Any], name: str) -> Call:
        return Call(unpacking.bind_if_missing, self.namespace(namespace), name, namespace[name])


class PullReader(snapshots.SnapshotReader):
    """Reads what a `PullWriter` wrote. `shards` is read only as far as needed.

    Attributes:
        joined: The paths to the arrays that were joined from several ranks' parts.
    """

    to_notebook = True

    def __init__(
        self,
        file: results.ResultFile,
        namespace: dict[str, Any],
        outside: Callable[[int], Any],
        shards: Shards,
    ) -> None:
        super().__init__(file, namespace, outside)
        self.joined: list[str] = []
        self._shards = shards
        self._shard_files: dict[int, results.ResultFile] = {}

    def shard_files(self) -> Iterator[results.ResultFile]:
        for rank, path in self._shards():
            if rank not in self._shard_files:
                self._shard_files[rank] = results.ResultFile(path, rank)
            yield self._shard_files[rank]


def assemble(paths: tuple[str, ...], shape: tuple[int, ...], dtype: Any) -> Any:
    """A sharded array, whole. Stored pickles name this function."""
    reader = snapshots.current_section().reader
    assert isinstance(reader, PullReader)
    wanted = {"paths": paths, "shape": list(shape), "dtype": str(dtype)}
    records = ((file, results.counterpart(wanted, file)) for file in reader.shard_files())
    whole = results.join(wanted, dtype, ((file, record) for file, record in records if record))
    if whole is None:
        raise unpacking.Missing(
            f"`{paths[0]}` is sharded across processes, and another rank has no matching part: "
            "it was at another step when the job ended, or holds it under another name."
        )
    reader.joined.append(paths[0])
    return whole
