"""The checkpoints at one location. Nothing here starts a JAX backend or imports Orbax.

Each step is an Orbax checkpoint in a folder of its own. Our manifest is written into it last and
removed first, so a step with a manifest is whole, on a bucket as on a disk.
"""

import fnmatch
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from . import manifests
from .manifests import Leaf, Manifest

MANIFEST = "jaxtrain.json"
# The name is distinctive because leftovers that match it are deleted.
_STEP = re.compile(r"jt-step-(\d+)(\.orbax-checkpoint-tmp.*)?")


@functools.cache
def _literal_path_class() -> Any:
    """A class of path for Orbax, which finds a step's files with `glob`.

    The `glob` of etils takes the folder's own name as a part of the pattern, so that `mlp-[64, 64]`
    would match nothing, and `run-*` another run.
    """

    from etils import epath

    base: Any = type(epath.Path())

    class LiteralPath(base):
        def glob(self, pattern: str) -> Iterator[Any]:
            first, _, rest = pattern.partition("/")
            for child in self.iterdir() if self.is_dir() else ():
                if fnmatch.fnmatchcase(child.name, first):
                    yield from child.glob(rest) if rest else [child]

    return LiteralPath


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        try:
            import tensorstore

            path_class = _literal_path_class()
        except ImportError as error:
            raise ImportError(
                "Checkpoints need the package orbax-checkpoint. Add it to the image, or pass "
                "--pip orbax-checkpoint."
            ) from error
        self._tensorstore: Any = tensorstore
        text = os.fspath(location).removeprefix("file://")
        if not text:
            raise ValueError("storage is empty. Give a folder or a bucket URL.")
        self._is_url = "://" in text
        if self._is_url and not text.startswith("gs://"):
            raise ValueError(
                f"Checkpoints cannot go to {text}: Orbax writes to folders and to gs:// buckets only. "
                "Mount the bucket as a volume (--volume CLAIM:PATH), and give that folder as --storage."
            )
        self.path: Any = path_class(text if self._is_url else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return str(self.path)

    def step_path(self, step: int) -> Any:
        return self.path / f"jt-step-{step:08d}"

    def steps(self) -> list[int]:
        """The steps that are whole, oldest first."""
        return sorted(step for step, _ in self._children() if step is not None)

    def commit(self, step: int, manifest: Manifest) -> None:
        store = self._tensorstore.KvStore.open(self._store(step)).result()
        store.write(MANIFEST, manifests.encode(manifest)).result()  # Atomic, and synced to the disk.

    def remove(self, step: int) -> None:
        (self.step_path(step) / MANIFEST).unlink(missing_ok=True)
        self.step_path(step).rmtree(missing_ok=True)

    def remove_leftovers(self) -> None:
        """Delete what a save or a removal left when it was cut short."""
        for step, path in self._children():
            if step is None:
                path.rmtree(missing_ok=True)

    def manifest(self, step: int) -> Manifest:
        path = self.step_path(step)
        return manifests.decode((path / MANIFEST).read_bytes(), str(path))

    def open_arrays(self, step: int, entries: list[Leaf]) -> dict[str | None, Any]:
        """A TensorStore for each stored array, by name. Orbax's own reader would start a backend."""
        context = self._tensorstore.Context()
        opening = {
            entry.array: self._tensorstore.open(
                {
                    "driver": "zarr3",
                    "kvstore": {"driver": "ocdbt", "base": self._store(step), "path": f"{entry.array}/"},
                },
                read=True,
                context=context,
            )
            for entry in entries
            if entry.array is not None
        }
        return {name: future.result() for name, future in opening.items()}

    def _store(self, step: int) -> Any:
        path = f"{self.step_path(step)}/"
        return path if self._is_url else {"driver": "file", "path": path}

    def _children(self) -> list[tuple[int | None, Any]]:
        """Our folders, each with its step if it is whole."""
        found = []
        for path in self.path.iterdir() if self.path.exists() else ():
            if match := _STEP.fullmatch(path.name):
                whole = not match[2] and (path / MANIFEST).exists()
                found.append((int(match[1]) if whole else None, path))
        return found
