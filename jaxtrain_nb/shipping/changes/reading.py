"""Loads the variables that `writing` stored. Stored pickles name this module's functions."""

import io
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...protocol.typed import check_format
from .. import arrays, generators, results, unpacking
from . import devices, marks, parts
from .grafting import Graft

FORMAT = 1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Loaded:
    value: Any
    objects: tuple[Any, ...]


class Reader:
    """`shards()` gives each rank's file of shards, with its rank, and is read only as far as needed."""

    def __init__(
        self,
        path: Path,
        rank: int,
        shards: Callable[[], Iterator[tuple[int, Path]]],
        namespace: dict[str, Any],
    ) -> None:
        self.file = results.ResultFile(path, rank)
        check_format(self.file.index.get("changes"), FORMAT, "What the job changed")
        self.names: list[str] = sorted(self.file.index["variables"])
        self.namespace = namespace
        self.locator, self.graft = parts.Locator(namespace), Graft()
        # The paths to the arrays that were joined from several ranks' parts.
        self.joined: list[str] = []
        self._shards = shards
        self._shard_files: dict[int, results.ResultFile] = {}
        self._loaded: dict[str, _Loaded | Exception] = {}

    def pull(self, names: list[str]) -> dict[str, str]:
        """Set these variables. Returns the reason for each that could not be."""
        problems, values = {}, {}
        # All are loaded before any is set, since addresses are those of the notebook as it was.
        for name in names:
            try:
                values[name] = self.load(name).value
            except Exception as error:
                _log.debug("%s could not be loaded", name, exc_info=True)
                problems[name] = f"`{name}` cannot be loaded here: {self._explain(error)}"
        for name, value in values.items():
            try:
                self._set(name, self.graft.convert(value))
            except Exception as error:
                _log.debug("%s could not be set", name, exc_info=True)
                problems[name] = f"`{name}` could not be updated in full: {type(error).__name__}: {error}"
        return problems

    def pull_generators(self) -> None:
        """Move the seeded generators on, or the next run would draw the same numbers again."""
        generators.restore(self.file.index["generators"])

    def load(self, name: str) -> _Loaded:
        if name not in self._loaded:
            try:
                self._loaded[name] = self._load(name)
            except Exception as error:
                self._loaded[name] = error
        if isinstance(loaded := self._loaded[name], Exception):
            raise loaded
        return loaded

    def shard_files(self) -> Iterator[results.ResultFile]:
        for rank, path in self._shards():
            if rank not in self._shard_files:
                self._shard_files[rank] = results.ResultFile(path, rank)
            yield self._shard_files[rank]

    def _load(self, name: str) -> _Loaded:
        entry = self.file.index["variables"][name]
        unpacker = _VariableUnpacker(self, entry)
        value = unpacker.load()
        for _ in range(entry["needs"]):
            unpacker.load()
        objects, originals = unpacker.load()
        for number, address, writable in originals:
            self.graft.pair(objects[number], self.locator.find(address), writable)
        return _Loaded(value, objects)

    def _set(self, name: str, value: Any) -> None:
        if not self.file.index["variables"][name]["in_class"]:
            self.namespace[name] = value
            return
        if not isinstance(cls := self.namespace.get(name), type):
            raise NameError("run the cell that defines the class first")
        for key, item in value.items():
            if vars(cls).get(key) is not item:
                setattr(cls, key, item)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, unpacking.Missing):
            return str(error)
        return unpacking.explain(error, self.file.index["versions"], "the job")


class _VariableUnpacker(unpacking.Unpacker):
    homeward = True

    def __init__(self, reader: Reader, entry: dict[str, Any]) -> None:
        self.reader, file, first = reader, reader.file, entry["first_blob"]
        super().__init__(
            io.BytesIO(file.blob(first)),
            entry,
            reader.namespace,
            lambda number: file.blob(first + 1 + number),
        )

    def follow(self, reference: Any) -> Any:
        where, key, detail = reference
        if where == "variable":
            return self.reader.load(key).objects[detail]
        found = self.reader.locator.find(key)
        if found is None or (arrays.is_jax(found) and found.is_deleted()) or marks.sample(found) != detail:
            raise unpacking.Missing(
                f"it holds `{parts.address_text(key)}`, which the job only read and so did not send back, "
                f"and the notebook no longer has it as it was. "
                f"Run the cells that made `{key[0]}`, and pull again."
            )
        self.reader.graft.leave(found)
        return found


def device_array(host: Any, weak: bool, key_implementation: str | None) -> Any:
    import jax

    with devices.on_cpu(wide=host.dtype.itemsize > (8 if host.dtype.kind == "c" else 4)):
        array = arrays.on_device(host, weak)
        return jax.random.wrap_key_data(array, impl=key_implementation) if key_implementation else array


def new_ref(array: Any) -> Any:
    import jax

    with devices.on_cpu():
        return jax.new_ref(array)


def remade_mesh(remake: Callable[[], Any], abstract: Any) -> Any:
    """A mesh of `jt.mesh`, over the notebook's devices if its axes fit them."""
    devices.start_on_cpu()
    try:
        return remake()
    except ValueError:
        return abstract


def bind_if_missing(namespace: dict[str, Any], name: str, value: Any) -> None:
    namespace.setdefault(name, value)


def assemble(paths: tuple[str, ...], shape: tuple[int, ...], dtype: Any) -> Any:
    unpacker = unpacking.current.get()
    assert isinstance(unpacker, _VariableUnpacker)
    wanted = {"paths": paths, "shape": list(shape), "dtype": str(dtype)}
    records = ((file, results.counterpart(wanted, file)) for file in unpacker.reader.shard_files())
    whole = results.join(wanted, dtype, ((file, record) for file, record in records if record))
    if whole is None:
        raise unpacking.Missing(
            f"`{paths[0]}` is sharded across processes, and another rank has no matching part: "
            "it was at another step when the job ended, or holds it under another name."
        )
    unpacker.reader.joined.append(paths[0])
    return whole
