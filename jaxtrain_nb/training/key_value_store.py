"""The store of small texts that JAX's coordinator keeps for all ranks. No device takes part."""

from collections.abc import Callable
from typing import TypeVar

from ..compat.jax_private import coordinator

T = TypeVar("T")
_ROOT = "jaxtrain"


def put(key: str, text: str) -> None:
    coordinator().key_value_set(f"{_ROOT}/{key}", text, allow_overwrite=True)


def claim(key: str) -> bool:
    """True for the first rank that asks, and for no other."""
    return bool(_unless("ALREADY_EXISTS", lambda: coordinator().key_value_set(f"{_ROOT}/{key}", "-") or True))


def get(key: str, patience: float = 0) -> str | None:
    """None if no rank has put it there within that many seconds."""
    if patience:
        return _unless("DEADLINE_EXCEEDED", lambda: wait_for(key, patience))
    return _unless("NOT_FOUND", lambda: coordinator().key_value_try_get(f"{_ROOT}/{key}"))


def wait_for(key: str, patience: float) -> str:
    """Raises JAX's own error if no rank has put it there within that many seconds."""
    return str(coordinator().blocking_key_value_get(f"{_ROOT}/{key}", int(patience * 1000)))


def get_all(folder: str) -> dict[str, str]:
    """The texts under `folder/`, by the last part of their keys."""
    found = coordinator().key_value_dir_get(f"{_ROOT}/{folder}/")
    return {key.rpartition("/")[2]: text for key, text in found}


def delete(key: str) -> None:
    """A key that ends in a slash takes all that is under it."""
    coordinator().key_value_delete(f"{_ROOT}/{key}")


def _unless(status: str, request: Callable[[], T]) -> T | None:
    try:
        return request()
    except RuntimeError as error:
        if status in str(error):
            return None
        raise
