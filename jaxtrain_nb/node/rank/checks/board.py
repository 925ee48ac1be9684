"""Notes that ranks leave for each other with JAX's coordinator.

Each rank posts first and reads afterwards. So the last to come sees them all, and none has to wait.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ....compat import jax_private

T = TypeVar("T")
_ROOT = "jaxtrain/checks"


class Board:
    def __init__(self, rank: int, nodes: int) -> None:
        self.rank, self.nodes = rank, nodes

    def post(self, topic: str, text: str = "-") -> None:
        _client().key_value_set(f"{_ROOT}/{topic}/{self.rank}", text, allow_overwrite=True)

    def read(self, topic: str, rank: int, patience: float = 0) -> str | None:
        key, client = f"{_ROOT}/{topic}/{rank}", _client()
        if patience:
            return _unless(
                "DEADLINE_EXCEEDED", lambda: client.blocking_key_value_get(key, int(patience * 1e3))
            )
        return _unless("NOT_FOUND", lambda: client.key_value_try_get(key))

    def read_all(self, topic: str) -> dict[int, str]:
        notes = _client().key_value_dir_get(f"{_ROOT}/{topic}/")
        return {int(key.rpartition("/")[2]): text for key, text in notes}

    def claim(self, duty: str) -> bool:
        """True for the first rank that asks, and for no other."""
        return bool(
            _unless("ALREADY_EXISTS", lambda: _client().key_value_set(f"{_ROOT}/{duty}", "-") or True)
        )


def _client() -> Any:
    return jax_private.coordinator()


def _unless(status: str, request: Callable[[], T]) -> T | None:
    try:
        return request()
    except RuntimeError as error:
        if status in str(error):
            return None
        raise
