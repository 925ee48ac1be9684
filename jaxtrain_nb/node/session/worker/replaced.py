"""The values that a notebook's assignments have replaced, which wait on the node's disk for `revert`."""

import logging
import os
from pathlib import Path
from typing import Any

from ....protocol.files import link_or_copy
from ....shipping import results
from ....shipping.sync import garbage
from ....shipping.sync.merging import Merge
from ....shipping.sync.snapshots import SnapshotReader
from ....shipping.sync.table import Table
from . import saving

_log = logging.getLogger(__name__)


class ReplacedValues:
    """The replaced values of one rank.

    `folder` has one snapshot for all that was replaced at one time, with a hard link for each name.

    The table of a snapshot knows which of its objects are still in use. A reverted value gets those
    again, and not copies.
    """

    def __init__(self, folder: Path, namespace: dict[str, Any]) -> None:
        self._folder, self._namespace = folder, namespace
        self._tables: dict[str, Table] = {}
        # What cannot be written is kept in memory.
        self._held: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._held or self._path(name).exists()

    def keep(self, values: dict[str, Any]) -> None:
        """Each takes the place of what was kept under its name."""
        if not values:
            return
        saver = saving.Saver(self._namespace)
        stored = saver.add_all(values)
        try:
            self._write(saver, stored)
        except OSError as error:
            _log.warning("jaxtrain: The replaced values stay in memory: %s", error)
            stored = []
        for name, value in values.items():
            self._held.pop(name, None)
            self._tables[name] = saver.table
            if name not in stored:
                self._held[name] = value
                self._path(name).unlink(missing_ok=True)
        saver.table.confirm(list(saver.table.in_flight))
        saver.table.keeps_changes = False
        saver.table.heavy = list(saver.table.nodes.values())  # So that even the small ones go soon.

    def take(self, names: list[str]) -> dict[str, Any]:
        """The values, which then are no longer kept."""
        garbage.collect(thorough=True)
        values = {name: self._held[name] if name in self._held else self._read(name) for name in names}
        for name in names:
            self._held.pop(name, None)
            self._path(name).unlink(missing_ok=True)
        return values

    def _path(self, name: str) -> Path:
        return self._folder / name.encode().hex()  # Some disks do not tell `X` from `x`.

    def _write(self, saver: saving.Saver, names: list[str]) -> None:
        self._folder.mkdir(exist_ok=True)
        whole = self._folder / ".new"
        saver.snapshot.write(whole, identity=os.urandom(6).hex())
        for name in names:
            self._path(name).unlink(missing_ok=True)
            link_or_copy(whole, self._path(name))
        whole.unlink()

    def _read(self, name: str) -> Any:
        reader = saving.Loader(results.ResultFile(self._path(name), 0), self._namespace)
        value = [reader.load(name)]
        merge = Merge(self._table_of(name, reader))
        merge.adopt(reader.arrivals, value)
        merge.finish(())
        return value[0]

    def _table_of(self, name: str, reader: SnapshotReader) -> Table:
        """A new worker has none. It makes one for all the names of a snapshot, so that they share objects."""
        if name not in self._tables:
            table = Table(self._namespace, None)
            table.keeps_changes = False
            for other in filter(self.__contains__, reader.sections):
                if other not in self._tables and self._identity_of(other) == reader.file.index["identity"]:
                    self._tables[other] = table
        return self._tables[name]

    def _identity_of(self, name: str) -> Any:
        return results.ResultFile(self._path(name), 0).index["identity"]
