"""What is known of each compiled function, for a later cell that calls it without compiling it again."""

from typing import Any

import jax

from ....training.meshes import is_global


class Functions:
    """By `id`. If one is used again, the new function's own first run adds what is true of that.

    Attributes:
        has_nameless_shared: Whether a program that has no function was shared among the ranks.
    """

    def __init__(self) -> None:
        self._training: set[int] = set()
        self._shared: set[int] = set()
        self._alone: set[int] = set()
        self.has_nameless_shared = False

    def note(self, function: Any, trains: bool, together: bool) -> None:
        """One of its programs has run for the first time."""
        if function is None:
            self.has_nameless_shared |= together
            return
        (self._shared if together else self._alone).add(id(function))
        if trains:
            self._training.add(id(function))

    def trains(self, function: Any) -> bool:
        return id(function) in self._training

    def is_shared(self, function: Any, arguments: Any) -> bool:
        """If it has programs of both kinds, the shared one is that for split arguments."""
        if id(function) not in self._shared:
            return False
        return id(function) not in self._alone or any(map(_is_split, jax.tree.leaves(arguments)))


def _is_split(value: Any) -> bool:
    return is_global(value) and not value.is_fully_replicated
