"""The checkpoints at one location. Nothing here starts a JAX backend or imports Orbax.

Each step is a folder of its own, as Orbax writes it. Our manifest is written into it last and
removed first, so a step with a manifest is whole, on a bucket as on a disk.
"""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from . import manifests
from .manifests import CheckpointManifest, Leaf
from .places import place_of

MANIFEST = "jaxtrain.json"
# The name is distinctive because leftovers that match it are deleted.
_PREFIX = "jt-step-"
# The starts of the names of folders that have checkpoints of their own.
CELL, RUN, TRIAL, EARLIER = "jt-cell-", "jt-run-", "jt-trial-", "jt-before-"
_STEP = re.compile(rf"{_PREFIX}(\d+)(\.orbax-checkpoint-tmp.*)?")


class Folder:
    """A folder of checkpoints, on a disk or in a bucket."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        try:
            import tensorstore
        except ImportError as error:
            raise ImportError(
                "Checkpoints need the package orbax-checkpoint. Add it to the image, or pass "
                "--pip orbax-checkpoint."
            ) from error
        self._tensorstore: Any = tensorstore
        self.place = place_of(os.fspath(location))

    def __str__(self) -> str:
        return str(self.place)

    @staticmethod
    def name(step: int) -> str:
        return f"{_PREFIX}{step:08d}"

    def where(self, step: int) -> str:
        return f"{self}/{self.name(step)}"

    def child(self, name: str) -> "Folder":
        return Folder(f"{self}/{name}")

    def numbered(self, prefix: str, number: int) -> "Folder":
        """The first is this folder itself."""
        return self if number == 1 else self.child(f"{prefix}{number}")

    def highest(self, prefix: str) -> int:
        numbers = (name.removeprefix(prefix) for name in self.place.folders(prefix, MANIFEST))
        return max((int(number) for number in numbers if number.isdecimal()), default=1)

    def newest_run(self) -> "Folder":
        """Of the runs in a default storage, the last that has a checkpoint; or else this folder."""
        for cell in (self.numbered(CELL, number) for number in range(self.highest(CELL), 0, -1)):
            for run in (cell.numbered(RUN, number) for number in range(cell.highest(RUN), 0, -1)):
                if run.steps():
                    return run
        return self

    def steps(self) -> list[int]:
        """The steps that are whole, oldest first."""
        return sorted(step for step, _ in self._children() if step is not None)

    def commit(self, step: int, manifest: CheckpointManifest) -> None:
        self.place.write(f"{self.name(step)}/{MANIFEST}", manifests.encode(manifest).encode())

    def remove(self, step: int) -> None:
        self.place.remove(f"{self.name(step)}/{MANIFEST}")
        self.place.remove_folder(self.name(step))

    def move(self, step: int, child: str, progress: Callable[[], None]) -> None:
        self.place.move_folder(self.name(step), f"{child}/{self.name(step)}", MANIFEST, progress)

    def remove_leftovers(self) -> list[int]:
        """Delete what a save or a removal left when it was cut short. Returns the steps that are whole."""
        children = self._children()
        for step, name in children:
            if step is None:
                self.place.remove_folder(name)
        return sorted(step for step, _ in children if step is not None)

    def manifest(self, step: int) -> CheckpointManifest:
        return manifests.decode(b"".join(self.place.read(f"{self.name(step)}/{MANIFEST}")), self.where(step))

    def open_arrays(self, step: int, entries: list[Leaf]) -> dict[str | None, Any]:
        """A TensorStore for each stored array, by name. Orbax's own reader would start a backend."""
        context, base = self._tensorstore.Context(), self.place.spec(f"{self.name(step)}/")
        opening = {
            entry.array: self._tensorstore.open(
                {
                    "driver": "zarr3",
                    "kvstore": {"driver": "ocdbt", "base": base, "path": f"{entry.array}/"},
                },
                read=True,
                context=context,
            )
            for entry in entries
            if entry.array is not None
        }
        return {name: future.result() for name, future in opening.items()}

    def stored_pieces(self, step: int, arrays: list[str]) -> Iterator[tuple[str, bytes]]:
        """Each array's name with each of its pieces in turn, as they are stored."""
        spec = {"driver": "ocdbt", "base": self.place.spec(f"{self.name(step)}/")}
        database = self._tensorstore.KvStore.open(spec).result()
        wanted = set(arrays)
        for key in sorted(database.list().result()):
            if (array := key.decode().partition("/")[0]) in wanted:
                yield array, key + database.read(key).result().value

    def _children(self) -> list[tuple[int | None, str]]:
        """Our folders, each with its step if it is whole."""
        return [
            (int(match[1]) if has_manifest and not match[2] else None, name)
            for name, has_manifest in self.place.folders(_PREFIX, MANIFEST).items()
            if (match := _STEP.fullmatch(name))
        ]
