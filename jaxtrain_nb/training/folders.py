"""The checkpoints at one location. Nothing here starts a JAX backend or imports Orbax.

Each step is an Orbax checkpoint in a folder of its own. Our manifest is written into it last and
removed first, so a step with a manifest is whole, on a bucket as on a disk.
"""

import os
import re
from typing import Any

from . import manifests
from .manifests import Leaf

_MANIFEST = "jaxtrain.json"
# The name is distinctive because leftovers that match it are deleted.
_STEP = re.compile(r"jt-step-(\d+)(\.orbax-checkpoint-tmp.*)?")


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        try:
            import tensorstore
            from etils import epath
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
        self.path: Any = epath.Path(text if self._is_url else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return str(self.path)

    def step_path(self, step: int) -> Any:
        return self.path / f"jt-step-{step:08d}"

    def steps(self) -> list[int]:
        """The steps that are whole, oldest first."""
        return sorted(step for step, _ in self._children() if step is not None)

    def commit(self, step: int, entries: list[Leaf]) -> None:
        store = self._tensorstore.KvStore.open(self._store(step)).result()
        store.write(_MANIFEST, manifests.encode(entries)).result()  # Atomic, and synced to the disk.

    def remove(self, step: int) -> None:
        (self.step_path(step) / _MANIFEST).unlink(missing_ok=True)
        self.step_path(step).rmtree(missing_ok=True)

    def remove_leftovers(self) -> None:
        """Delete what a save or a removal left when it was cut short."""
        for step, path in self._children():
            if step is None:
                path.rmtree(missing_ok=True)

    def entries(self, step: int) -> list[Leaf]:
        path = self.step_path(step)
        return manifests.decode((path / _MANIFEST).read_text(), str(path))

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
                whole = not match[2] and (path / _MANIFEST).exists()
                found.append((int(match[1]) if whole else None, path))
        return found
