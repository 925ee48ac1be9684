"""Rebuilds what `packing` wrote."""

import builtins
import contextlib
import contextvars
import importlib
import pickle
import sys
from collections.abc import Callable
from types import ModuleType
from typing import IO, Any, Self

from ..protocol.manifest import PackedSources
from . import copies, generators, references, sources

PYTHON = "{}.{}".format(*sys.version_info)

# Pickle calls plain functions. This is how they reach the load that they are part of.
current: contextvars.ContextVar["Unpacker"] = contextvars.ContextVar("unpacker")


class Mismatch(Exception):
    """The two sides' Pythons or libraries differ in a way that this value cannot bridge."""


class Missing(Exception):
    """Something that a value stands for is not on this machine. The message is the whole story."""


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, reference: Any) -> Any:
        return current.get().follow(reference)

    def find_class(self, module: str, name: str) -> Any:
        module, name = references.RENAMED.get((module, name), (references.MOVED.get(module, module), name))
        return super().find_class(module, name)


class Unpacker:
    """Reads values in the order that they were packed. Use it in a `with` block.

    `manifest` is `Packer.manifest()`, `main` takes the place of the sender's main namespace, and
    `blob` gives the bytes of a large array as a writable `uint8` array.
    """

    # Whether arrays and classes are arriving in the kernel rather than on a worker.
    to_notebook = False
    # Whether the originals live on, or else these objects take their place.
    makes_copies = True

    def __init__(
        self, stream: IO[bytes], manifest: PackedSources, main: dict[str, Any], blob: Callable[[int], Any]
    ) -> None:
        self.main = main
        self.blob = blob
        self.sources = {
            name: sources.register(name, text, manifest.get("origins", {}).get(name, ""))
            for name, text in manifest["sources"].items()
        }
        self.submodules: list[str] = manifest["submodules"]
        # Classes made during this load, by token; and which of them still lack their attributes.
        self.classes: dict[str, type] = {}
        self.unfinished: set[int] = set()
        self._unpickler = _Unpickler(stream)

    def follow(self, reference: Any) -> Any:
        """The object that a packer's `persistent_id` stood for."""
        raise pickle.UnpicklingError("it refers to an object outside itself")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The memo holds all that was loaded, so nothing has been finalized yet."""
        if self.makes_copies:
            copies.never_finalize(self._unpickler.memo.copy().values())  # type: ignore[attr-defined]

    def load(self) -> Any:
        token = current.set(self)
        try:
            with generators.unmoved_by_imports():
                return self._unpickler.load()
        finally:
            current.reset(token)


def new_namespace() -> dict[str, Any]:
    return {"__name__": "__main__", "__builtins__": builtins}


def main_namespace() -> dict[str, Any]:
    return current.get().main


def module_namespace(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


def import_module(name: str) -> ModuleType:
    """Import a module, and those of its submodules that the code reaches as attributes."""
    module = importlib.import_module(name)
    for submodule in current.get().submodules:
        if submodule.startswith(name + "."):
            # The list is a guess from attribute names; one that matters will fail where it is used.
            with contextlib.suppress(ImportError):
                importlib.import_module(submodule)
    return module


def main_module() -> ModuleType:
    return sys.modules["__main__"]


def bind(namespace: dict[str, Any], name: str, value: Any) -> None:
    namespace[name] = value


def bind_if_missing(namespace: dict[str, Any], name: str, value: Any) -> None:
    namespace.setdefault(name, value)


def discard(*_: Any) -> None:
    """Take values that were unpickled only for their effects."""


def explain(error: BaseException, theirs: dict[str, str], side: str) -> str:
    """Say why a load failed, with the versions that differ between `side` (the sender) and here."""
    from importlib import metadata

    reason = str(error) if isinstance(error, Mismatch) else f"{type(error).__name__}: {error}"
    differences = []
    for name, version in theirs.items():
        try:
            ours = sys.version.split()[0] if name == "python" else metadata.version(name)
        except metadata.PackageNotFoundError:
            ours = "none"
        if ours != version:
            differences.append(f"{name} {version} in {side} but {ours} here")
    return reason.rstrip(".") + "." + (f" Versions differ: {'; '.join(differences)}." if differences else "")
