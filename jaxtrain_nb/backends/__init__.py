"""Where jobs run. A backend is imported when it is first used."""

from importlib import import_module
from typing import Any

from ..history.record import JobRecord
from ..options.definitions import Options
from ..protocol.errors import SubmitError
from .base import Backend

_EXTRAS = {"kubernetes": "kubernetes", "kubeflow": "kubernetes"}


def open_backend(options: Options) -> Backend:
    """The backend that the options choose. Each module has `connect(options)`, which makes no request."""
    try:
        backend: Backend = import_module(f"{__name__}.{options.backend}").connect(options)
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(options.backend)
        if extra is None or (error.name or "").partition(".")[0] != extra:
            raise
        raise SubmitError(
            f"The {options.backend} backend needs the `{extra}` package. "
            f"Install jaxtrain-nb with its `{extra}` extra, or run `%pip install {extra}`."
        ) from None
    return backend


def reopen_backend(record: JobRecord) -> Backend:
    location: dict[str, Any] = dict(record.location)
    return open_backend(Options(backend=record.backend, **location))
