"""A rank's values in a snapshot that a later worker of the same rank loads.

A rank saves its own shards, on any thread, and waits for no peer. Stored pickles name these functions.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ....compat import jax_private
from ....shipping import arrays, paths, placements, results, sources, unpacking
from ....shipping.packing import CannotPack
from ....shipping.recipes import Call, Refusal
from ....shipping.sync import snapshots
from ....shipping.sync.delivery import DeliveryPacker, StartOver
from ....shipping.sync.scan import Scan
from ....shipping.sync.table import Table

UNFINISHED = "was being computed when the cell stopped, or had been donated"
# An array in the snapshot: the number of its blob, its dtype and its shape.
_Part = tuple[int, Any, tuple[int, ...]]


class Saver:
    """Fills a snapshot. With `may_borrow`, a replicated array that is unfinished is left to another rank.

    Attributes:
        lost: Why each value that was added is not in the snapshot.
        borrowing: The arrays that are left to another rank, by the variable and the path in it.
    """

    def __init__(self, namespace: dict[str, Any], may_borrow: bool = False) -> None:
        self.table, self.snapshot = Table(namespace, None), snapshots.SnapshotWriter()
        self.scan, self.may_borrow = Scan(self.table), may_borrow
        self.lost: dict[str, str] = {}
        self.borrowing: dict[tuple[str, str], Any] = {}
        self._attempts = itertools.count()

    def add_all(self, values: dict[str, Any]) -> list[str]:
        """Returns the names of those that could be saved. All are scanned first, since views need that."""
        for name, value in values.items():
            self.scan.visit_value(value, name)
        return [name for name, value in values.items() if self.add(name, value)]

    def add_plain(self, name: str, data: Any) -> None:
        """Something of ours, which holds none of the user's objects and so is not scanned."""
        packer = _Packer(self, str(next(self._attempts)), None)
        self.snapshot.add(name, packer, lambda: packer.dump(data), borrows={})

    def add(self, name: str, value: Any) -> bool:
        self.scan.visit_value(value, name)
        while True:
            packer = _Packer(self, str(next(self._attempts)), value)
            try:
                self.snapshot.add(name, packer, lambda: packer.pack(name, value), borrows=packer.borrows)  # noqa: B023
            except StartOver:
                continue
            except CannotPack as error:
                self.lost[name] = str(error).replace("cannot travel", "cannot be saved")
                return False
            self.borrowing |= {(name, path): array for path, array in packer.unfinished.items()}
            return True


class _Packer(DeliveryPacker):
    def __init__(self, saver: Saver, identity: str, value: Any) -> None:
        self._value, self._may_borrow = value, saver.may_borrow
        # The path to each array that has to be borrowed, and its form.
        self.borrows: dict[str, str] = {}
        self.unfinished: dict[str, Any] = {}
        self._paths: dict[int, str] = {}
        super().__init__(saver.scan, identity, sources.Finder(), saver.snapshot.holds)

    def is_on_ranks(self) -> bool:
        return True

    def stays(self, namespace: dict[str, Any], name: str) -> bool:
        return namespace is self.main

    def reducer_override(self, obj: Any) -> Any:
        if arrays.is_jax(obj):
            self._latest = obj
            return self._reduce_array(obj)
        if not placements.is_placement(obj):
            return super().reducer_override(obj)
        if isinstance(obj, jax.Device):
            return device_again, (obj.platform, obj.id)
        if isinstance(obj, jax.sharding.Mesh):
            remake = placements.remakes.get(obj)
            return mesh_again, (obj.devices.tolist(), obj.axis_names, obj.axis_types, remake)
        return NotImplemented

    def _reduce_array(self, array: Any) -> tuple[Any, ...]:
        is_key = type(array).__name__ == "PRNGKeyArray"
        if arrays.is_ready(array):
            data = arrays.without_key_type(array)
            if arrays.is_sharded(array):
                host: Any = {shard.device: self._add_part(shard.data) for shard in data.addressable_shards}
            else:
                host = self._add_part(data)
        elif self._may_borrow and is_replicated(array) and (path := self._path_of(array)) is not None:
            self.borrows[path], self.unfinished[path] = form_of(array), array
            host, data = Call(borrowed, path), array
        else:
            raise Refusal(f"it {UNFINISHED}")
        sharding = data.sharding if data.committed else None
        key = str(jax.random.key_impl(array)) if is_key else None
        return array_again, (host, data.shape, sharding, not is_key and array.weak_type, key)

    def _add_part(self, data: Any) -> _Part:
        """A rank may have less memory than its devices, so arrays pass through it one by one."""
        self.blobs.append(arrays.DeviceBlob(data))
        return len(self.blobs) - 1, data.dtype, data.shape

    def _path_of(self, array: Any) -> str | None:
        if not self._paths:
            self._paths = {id(obj): path for path, obj in reversed(arrays_in(self._value))}
        return self._paths.get(id(array))


def is_replicated(array: Any) -> bool:
    """Whether JAX holds one value of it on several processes. A local array may be its rank's own."""
    return bool(not array.sharding.is_fully_addressable and array.sharding.is_fully_replicated)


def arrays_in(value: Any) -> list[tuple[str, Any]]:
    return [(path, obj) for path, obj in paths.walk(value, into_code=False) if arrays.is_jax(obj)]


def form_of(array: Any) -> str:
    return f"{array.dtype}{array.shape}"


class Loader(snapshots.SnapshotReader):
    """Reads what a `Saver` wrote.

    Attributes:
        home: The folder of the session's files.
        borrowed: What another rank has lent, by the variable and the path in it.
    """

    def __init__(self, file: results.ResultFile, namespace: dict[str, Any], home: Path = Path()) -> None:
        super().__init__(file, namespace, _nothing_outside)
        self.home = home
        self.borrowed: dict[tuple[str, str], Any] = {}


def _nothing_outside(number: int) -> Any:
    raise unpacking.Missing("it holds a part of a variable that is lost")


def current_loader() -> Loader:
    loader = snapshots.current_section().reader
    assert isinstance(loader, Loader)
    return loader


def borrowed(path: str) -> Any:
    name = snapshots.current_section().name
    if (name, path) not in current_loader().borrowed:
        raise unpacking.Missing(f"`{name}{path}` {UNFINISHED}")
    return current_loader().borrowed[name, path]


def array_again(host: Any, shape: tuple[int, ...], sharding: Any, weak: bool, key: str | None) -> Any:
    """`host` is the whole array, or each device's shard. Either is a NumPy array or a `_Part`."""
    if sharding is None:
        array = arrays.on_device(_read(host), weak)
    else:
        if not isinstance(host, dict):
            whole = _read(host)
            shape = whole.shape
            places = sharding.addressable_devices_indices_map(shape)
            host = {device: whole[index] for device, index in places.items()}
        shards = [_place(_read(part), device, sharding.memory_kind) for device, part in host.items()]
        array = jax.make_array_from_single_device_arrays(shape, sharding, shards)
        array = jax_private.weakly_typed(array) if weak else array
    return jax.random.wrap_key_data(array, impl=key) if key else array


def _read(part: Any) -> Any:
    if not isinstance(part, tuple):
        return part
    number, dtype, shape = part
    return snapshots.current_section().blob(number).view(dtype).reshape(shape)


def _place(part: Any, device: Any, memory_kind: str | None) -> Any:
    with arrays.keeping_width(part.dtype):
        shard = jax.device_put(part, device)
        if memory_kind in (None, shard.sharding.memory_kind):
            return shard
        return jax.device_put(shard, shard.sharding.with_memory_kind(memory_kind))


def device_again(platform: str, number: int) -> Any:
    for device in jax.devices(platform):
        if device.id == number:
            return device
    raise unpacking.Missing(f"it lay on {platform} device {number}, which these ranks lack")


def mesh_again(devices: Any, names: Any, kinds: Any, remake: Callable[[], Any] | None) -> Any:
    mesh = jax.sharding.Mesh(np.array(devices), names, axis_types=kinds)
    if remake:
        placements.remakes[mesh] = remake
    return mesh
