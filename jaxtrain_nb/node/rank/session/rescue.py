"""Carries a rank's variables over to a new worker, when the old one's collectives are out of step.

Each variable has a pickle of its own, so that one that cannot be kept costs no other. A rank saves its
own shards, on any thread, and waits for no peer. An array that the interrupted step was to give is taken
from the rank that never began that step, if that one holds it whole.
"""

import io
import os
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ....compat import jax_private
from ....shipping import arrays, generators, paths, placements, results, sources, unpacking
from ....shipping.changes import marks, parts
from ....shipping.changes.writing import has_identity
from ....shipping.packing import CannotPack, Packer
from ....shipping.recipes import Call, Later, Refusal, is_plain
from ....training import meshes
from ....training.agreement import gather

_PURPOSE = "a session's rescue"
_PIECE_BYTES = 16 << 20
_UNFINISHED = "was being computed when the cell stopped, or had been donated"
_GENERATORS = ("random", "numpy.random", "torch")
_SURROUNDINGS, _ACTIVE_MESH = "<surroundings>", "<active mesh>"
# Stands for the folder of the session's files, which is elsewhere after a pause. No path can hold it.
_HOME = "\0"


class Start:
    """What a process had before any cell ran, so that only their doing is carried over."""

    def __init__(self, home: Path) -> None:
        self._environment, self._config = dict(os.environ), dict(jax.config.values)
        self._home, self._path = str(home), list(sys.path)
        self._active_mesh: Any = None

    def note_mesh(self) -> None:
        """Call it on the main thread, which alone knows the mesh of `jax.set_mesh`."""
        mesh = jax_private.active_meshes()[0]
        self._active_mesh = mesh if isinstance(mesh, jax.sharding.Mesh) and not mesh.empty else None

    def changes(self) -> Call:
        environment = {k: v for k, v in os.environ.items() if self._environment.get(k) != v}
        config = {k: v for k, v in jax.config.values.items() if is_plain(v) and self._config.get(k, v) != v}
        states = generators.states(name for name in _GENERATORS if name in sys.modules)
        both = meshes.current_mesh(), self._active_mesh
        cwd = os.getcwd().replace(self._home, _HOME)
        path = [(n, str(p).replace(self._home, _HOME)) for n, p in enumerate(sys.path) if p not in self._path]
        return Call(_surround, environment, config, cwd, path, states, both)


def _surround(
    environment: dict[str, str],
    config: dict[str, Any],
    cwd: str,
    path: list[tuple[int, str]],
    states: Any,
    both: Any,
) -> None:
    home = str(_loader().rescue.home)
    os.environ.update(environment)
    for name, value in config.items():
        jax.config.update(name, value)
    with suppress(FileNotFoundError):  # It was on another node.
        os.chdir(cwd.replace(_HOME, home))
    for place, folder in path:
        if (folder := folder.replace(_HOME, home)) not in sys.path:
            sys.path.insert(place, folder)
    generators.restore(states)
    default, active = both
    if default in placements.remakes:
        placements.remakes[default]()
    unpacking.current.get().main[_ACTIVE_MESH] = active


class _Packer(Packer):
    def __init__(self, namespace: dict[str, Any], value: Any, stored: dict[int, tuple[str, int]]) -> None:
        self._value, self._stored = value, stored
        self.objects: dict[int, Any] = {}
        # The path to each array that has to be borrowed, and its form.
        self.needs: dict[str, str] = {}
        self._paths: dict[int, str] = {}
        super().__init__(namespace, sources.Finder())

    def stays(self, namespace: dict[str, Any], name: str) -> bool:
        return namespace is self.main

    def persistent_id(self, obj: Any) -> tuple[str, int] | None:
        if (
            type(obj) in (*parts.ATOMS, tuple, Call, Later)
            or id(obj) in self.objects
            or id(obj) in self.aliases
        ):
            return None
        if id(obj) not in self._stored and has_identity(obj) and not placements.is_placement(obj):
            self.objects[id(obj)] = obj
        return self._stored.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if arrays.is_jax(obj):
            self._latest = obj
            return self._reduce_array(obj)
        if not placements.is_placement(obj):
            return super().reducer_override(obj)
        if isinstance(obj, jax.Device):
            return _device, (obj.platform, obj.id)
        if isinstance(obj, jax.sharding.Mesh):
            return _mesh, (obj.devices.tolist(), obj.axis_names, obj.axis_types, placements.remakes.get(obj))
        return NotImplemented

    def _reduce_array(self, array: Any) -> tuple[Any, ...]:
        is_key = type(array).__name__ == "PRNGKeyArray"
        whole = array.is_fully_addressable or array.sharding.is_fully_replicated
        if marks.is_ready(array):
            data = arrays.without_key_type(array)
            if whole and (data.addressable_shards or data.is_fully_addressable):
                host: Any = marks.on_host(array)
            else:
                host = {shard.device: arrays.to_host(shard.data) for shard in data.addressable_shards}
        elif whole and (path := self._path_of(array)) is not None:
            self.needs[path] = _form(array)
            host, data = Call(_borrowed, path), array
        else:
            raise Refusal(f"it {_UNFINISHED}")
        sharding = data.sharding if data.committed else None
        key = str(jax.random.key_impl(array)) if is_key else None
        return _array, (host, data.shape, sharding, not is_key and array.weak_type, key)

    def _path_of(self, array: Any) -> str | None:
        if not self._paths:
            self._paths = {id(obj): path for path, obj in reversed(_arrays_in(self._value))}
        return self._paths.get(id(array))


def _arrays_in(value: Any) -> list[tuple[str, Any]]:
    return [(path, obj) for path, obj in paths.walk(value, into_code=False) if arrays.is_jax(obj)]


def _form(array: Any) -> str:
    return f"{array.dtype}{array.shape}"


def save(
    variables: dict[str, Any], main: dict[str, Any], start: Start, path: Path, **notes: Any
) -> dict[str, str]:
    """Returns why each variable that is sure to be lost is. `notes` come back from `restore`."""
    stored: dict[int, tuple[str, int]] = {}
    blobs: list[Any] = []
    entries, lost, packers = {}, {}, []
    ordered = sorted(variables.items(), key=lambda item: _turn(item[1]))
    for name, value in [(_SURROUNDINGS, start.changes()), *ordered]:
        packer = _Packer(main, value, stored)
        try:
            packer.pack(name, value)
            needs = len([packer.pack_global(*each) for each in packer.pending()])
        except CannotPack as error:
            lost[name] = str(error).replace("cannot travel", "cannot be saved")
            continue
        packer.dump(objects := tuple(packer.objects.values()))
        stored |= {id(obj): (name, number) for number, obj in enumerate(objects)}
        packers.append(packer)  # Its objects must live on, or others would get their ids.
        entries[name] = {"first": len(blobs), "more": needs, "needs": packer.needs, **packer.manifest()}
        blobs += [np.frombuffer(packer.stream.getvalue(), np.uint8), *packer.blobs]
    results.write_file(path, {"variables": entries, "lost": lost, "notes": notes}, blobs)
    return lost


def _turn(value: Any) -> int:
    """Making a class again runs its statement, which may use imports, constants and functions."""
    if isinstance(value, types.ModuleType) or parts.is_shared_by_name(value) or is_plain(value, 0):
        return 2 if isinstance(value, type) and value.__module__ == "__main__" else 0
    return 1 if isinstance(value, types.FunctionType) else 3


class _Loader(unpacking.Unpacker):
    def __init__(self, file: results.ResultFile, name: str, main: dict[str, Any], rescue: "_Rescue") -> None:
        entry = file.index["variables"][name]
        stream = io.BytesIO(file.blob(entry["first"]))
        super().__init__(stream, entry, main, lambda number: file.blob(entry["first"] + 1 + number))
        self.name, self.rescue = name, rescue

    def follow(self, reference: Any) -> Any:
        if reference[0] not in self.rescue.objects:
            raise unpacking.Missing(f"it holds a part of `{reference[0]}`")
        return self.rescue.objects[reference[0]][reference[1]]


class _Rescue:
    def __init__(self, file: results.ResultFile, main: dict[str, Any], home: Path) -> None:
        self._file, self._main, self.home = file, main, home
        self.objects: dict[str, tuple[Any, ...]] = {}
        self.borrowed: dict[tuple[str, str], Any] = {}
        self.lost: dict[str, str] = {}

    def load(self) -> None:
        for name, entry in self._file.index["variables"].items():
            try:
                loader = _Loader(self._file, name, self._main, self)
                value = loader.load()
                for _ in range(entry["more"]):
                    loader.load()
                self.objects[name] = loader.load()
            except Exception as error:
                self.lost[name] = f"`{name}` could not be rebuilt: {str(error).rstrip('.') or repr(error)}."
            else:
                self._main.update({} if name == _SURROUNDINGS else {name: value})

    def lend(self, needs: list[list[str]], is_donor: bool) -> None:
        """Every rank takes part, and gets each needed array that the donor has in that form."""
        mine: dict[tuple[str, str], Any] = {}
        for name in {name for name, _, _ in needs} & self._main.keys() if is_donor else ():
            whole = (each for each in _arrays_in(self._main[name]) if _is_whole(each[1]))
            mine |= {(name, path): array for path, array in whole}
        hosts = {
            (name, path): marks.on_host(mine[name, path])
            for name, path, form in needs
            if (name, path) in mine and _form(mine[name, path]) == form
        }
        forms = [[*key, host.dtype.name, host.shape] for key, host in hosts.items()]
        offered = [each for reply in gather(_PURPOSE, forms) for each in reply]
        for name, path, dtype, shape in offered:
            host = (
                np.array(hosts[name, path], order="C")
                if is_donor
                else np.empty(shape, jax.numpy.dtype(dtype))
            )
            _broadcast(host.reshape(-1).view(np.uint8), is_donor)
            self.borrowed[name, path] = host


def _is_whole(array: Any) -> bool:
    return bool(array.is_fully_addressable or array.is_fully_replicated)


def _broadcast(data: Any, is_donor: bool) -> None:
    for start in range(0, len(data), _PIECE_BYTES):
        piece = data[start : start + _PIECE_BYTES]
        # Few sizes, since each is compiled.
        padded = np.pad(
            piece, (0, max(4 ** (((len(piece) - 1).bit_length() + 1) // 2), 1 << 16) - len(piece))
        )
        piece[:] = multihost_utils.broadcast_one_to_all(padded, is_donor)[: len(piece)]


def restore(
    path: Path, main: dict[str, Any], rank: int, home: Path
) -> tuple[dict[str, Any], dict[str, str], set[str]]:
    """Every rank calls this. Gives the notes, why each variable is lost, and those that were known to be."""
    file = results.ResultFile(path, rank)
    notes, rescue = file.index["notes"], _Rescue(file, main, home)
    own = [
        [name, *need] for name, entry in file.index["variables"].items() for need in entry["needs"].items()
    ]
    replies = gather(_PURPOSE, [own, file.index["lost"]])
    needs = sorted(map(list, {tuple(need) for theirs, _ in replies for need in theirs}))
    if is_donor := notes["is_donor"]:
        rescue.load()
    if needs:
        rescue.lend(needs, is_donor)
    if not is_donor:
        rescue.load()
    known = {name: why for _, lost in replies for name, why in lost.items()}
    # What one rank lacks, the others could not use either.
    lost = {name: why for theirs in gather(_PURPOSE, rescue.lost) for name, why in theirs.items()} | known
    for name in lost:
        main.pop(name, None)
    if active := main.pop(_ACTIVE_MESH, None):  # Last, or the arrays would have been made on it.
        jax.set_mesh(active)
    path.unlink()
    return notes, lost, set(known)


def _loader() -> _Loader:
    loader = unpacking.current.get()
    assert isinstance(loader, _Loader)
    return loader


def _borrowed(path: str) -> Any:
    loader = _loader()
    if (loader.name, path) not in loader.rescue.borrowed:
        raise unpacking.Missing(f"`{loader.name}{path}` {_UNFINISHED}")
    return loader.rescue.borrowed[loader.name, path]


def _array(host: Any, shape: tuple[int, ...], sharding: Any, weak: bool, key: str | None) -> Any:
    if sharding is None:
        array = arrays.on_device(host, weak)
    else:
        if not isinstance(host, dict):
            shape = host.shape
            places = sharding.addressable_devices_indices_map(shape)
            host = {device: host[index] for device, index in places.items()}
        shards = [jax.device_put(part, device) for device, part in host.items()]
        array = jax.make_array_from_single_device_arrays(shape, sharding, shards)
        array = jax_private.weakly_typed(array) if weak else array
    return jax.random.wrap_key_data(array, impl=key) if key else array


def _device(platform: str, number: int) -> Any:
    return next(device for device in jax.devices(platform) if device.id == number)


def _mesh(devices: Any, names: Any, kinds: Any, remake: Callable[[], Any] | None) -> Any:
    mesh = jax.sharding.Mesh(np.array(devices), names, axis_types=kinds)
    if remake:
        placements.remakes[mesh] = remake
    return mesh
