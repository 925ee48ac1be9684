"""Every use of the private names of etils, whose paths Orbax takes."""

from typing import Any

from . import report_missing


def forget_listings(path: Any) -> None:
    """gcsfs keeps a folder's listing for ever. TensorFlow, which etils prefers if it is there, keeps none."""
    backend = getattr(path, "_backend", None)
    if backend is None:
        report_missing("etils.epath.Path._backend", "a removed step on gs:// may not be saved again")
    elif hasattr(backend, "fs"):
        backend.fs(path).invalidate_cache()
