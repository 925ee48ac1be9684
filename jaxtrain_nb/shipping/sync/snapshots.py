"""Variables in a file, with one delivery for each, so that one that cannot be kept costs no other.

An object that two of them hold is in the first, and the second has its number. The file is laid out as
a result is. Its index has the format under `changes`, and a section for each variable under `variables`.
"""

import gc
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from ...protocol.manifest import PackedSources
from ...protocol.typed import check_format
from .. import copies, results, unpacking
from . import format_1
from .delivery import DeliveryPacker
from .merging import Arrivals
from .states import Node

FORMAT = 2


class SnapshotWriter:
    """Collects one section for each variable, and writes them as one file."""

    def __init__(self) -> None:
        self.sections: dict[str, dict[str, Any]] = {}
        self.packers: dict[str, DeliveryPacker] = {}
        self._section_of: dict[Node, str] = {}

    @property
    def size(self) -> int:
        """The bytes that it takes at least."""
        packers = self.packers.values()
        return sum(each.stream.tell() + sum(blob.nbytes for blob in each.blobs) for each in packers)

    def holds(self, node: Node) -> bool:
        return node in self._section_of

    def add(self, name: str, packer: DeliveryPacker, fill: Callable[[], object], **facts: Any) -> None:
        """`fill` packs one value, which `SnapshotReader.load` gives back. `facts` go into the index.

        Raises:
            CannotPack: The snapshot is as it was.
        """
        packer.home = name
        fill()
        count = len([packer.pack_global(*each) for each in packer.pending()])
        packer.pack_numbers()
        needs = {self._section_of[node] for node in packer.referred if node in self._section_of}
        self._section_of.update(dict.fromkeys(packer.defined, name))
        self.packers[name] = packer
        self.sections[name] = {
            "delivery": packer.identity,
            "globals": count,
            # What was a copy stays one, when new workers take the place of those that saved it.
            "copies": [node.number for node in packer.defined if node.number and gc.is_finalized(node.obj)],
            "sections": [each for each in self.sections if each in needs],
            **packer.manifest(),
            **facts,
        }

    def discard(self, name: str) -> None:
        """Take back the section that was added last, if it has this name."""
        if packer := self.packers.pop(name, None):
            del self.sections[name]
            for node in packer.defined:
                del self._section_of[node]

    def write(self, path: Path, **more: Any) -> None:
        """`more` goes into the index."""
        import numpy as np

        blobs: list[Any] = []
        for name, packer in self.packers.items():
            self.sections[name]["first_blob"] = len(blobs)
            blobs += [np.frombuffer(packer.stream.getvalue(), np.uint8), *packer.blobs]
        versions = results.versions_of({each for packer in self.packers.values() for each in packer.modules})
        index = {"changes": FORMAT, "versions": versions, "variables": self.sections, **more}
        results.write_file(path, index, blobs)


class SnapshotReader:
    """Loads sections as they are asked for, each after those that it needs.

    Args:
        outside: Gives this side's object for a number that the file does not hold.
    """

    to_notebook = False

    def __init__(
        self, file: results.ResultFile, namespace: dict[str, Any], outside: Callable[[int], Any]
    ) -> None:
        self.format = file.index.get("changes", 1)
        check_format(self.format, FORMAT, "What the ranks have kept")
        self.file = file
        self.namespace = namespace
        self._outside = outside
        self.sections: dict[str, dict[str, Any]] = file.index["variables"]
        if self.format == 1:
            self.sections = {name: format_1.section_of(entry) for name, entry in self.sections.items()}
        self._unnumbered: dict[str, Any] = {}
        self.arrivals = Arrivals()
        self.loaded: dict[str, Any] = {}
        self._errors: dict[str, Exception] = {}

    def load(self, name: str) -> Any:
        if name not in self.loaded and name not in self._errors:
            try:
                self.loaded[name] = self._load(name)
            except Exception as error:
                self._errors[name] = error
        if name in self._errors:
            raise self._errors[name]
        return self.loaded[name]

    def follow(self, reference: Any) -> Any:
        """The object that `DeliveryPacker.persistent_id` stood for."""
        if self.format == 1:
            return format_1.follow(reference, self.namespace, self._objects_of)
        if type(reference) is not int:
            return reference
        objects = self.arrivals.objects
        return objects[reference] if reference in objects else self._outside(reference)

    def _objects_of(self, name: str) -> Any:
        self.load(name)
        return self._unnumbered[name]

    def explain(self, error: Exception, side: str) -> str:
        if isinstance(error, unpacking.Missing):
            return str(error)
        return unpacking.explain(error, self.file.index["versions"], side)

    def _load(self, name: str) -> Any:
        section = self.sections[name]
        for other in section["sections"]:
            self.load(other)
        with SectionUnpacker(self, name) as unpacker:
            value = unpacker.load()
            for _ in range(section["globals"]):
                unpacker.load()
            if self.format == 1:
                self._unnumbered[name] = format_1.objects_of(section, unpacker.load())
            else:
                self.arrivals.add(unpacker.load())
        copies.never_finalize([self.arrivals.objects[number] for number in section.get("copies", ())])
        return value


class SectionUnpacker(unpacking.Unpacker):
    def __init__(self, reader: SnapshotReader, name: str) -> None:
        self.reader = reader
        self.name = name
        self.to_notebook = self.makes_copies = reader.to_notebook
        section, file = reader.sections[name], reader.file
        first = section["first_blob"]
        stream = io.BytesIO(file.blob(first))
        super().__init__(
            stream,
            cast(PackedSources, section),
            reader.namespace,
            lambda number: file.blob(first + 1 + number),
        )

    def follow(self, reference: Any) -> Any:
        return self.reader.follow(reference)


def current_section() -> SectionUnpacker:
    """The one that is being loaded, for the functions that its pickle calls."""
    unpacker = unpacking.current.get()
    assert isinstance(unpacker, SectionUnpacker)
    return unpacker
