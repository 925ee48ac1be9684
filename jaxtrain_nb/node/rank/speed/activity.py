"""Whether a rank works with its peers, computes on its own, or only runs Python.

A stack cannot tell, since a call of a compiled function has no frame. Two things can. A program that runs
in the background has results that are not ready. One that runs on the calling thread, as small ones do on
a CPU, keeps that thread at an instruction that has been seen to call it.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, TypeVar

from ....compat import jax_programs
from ....protocol.records import Doing
from ....training import key_value_store


class Calls:
    """The calls of compiled programs that this process has been seen to make.

    Attributes:
        count: It grows for as long as programs are called, though not by every call.
    """

    def __init__(self) -> None:
        self.count = 0
        # For each instruction, whether its program spans ranks. The code is held so that its id stays taken.
        self._sites: dict[tuple[int, int], tuple[Doing, CodeType]] = {}

    def note_launch(self, launch: jax_programs.ProgramLaunch) -> None:
        self.count += 1
        if (caller := launch.caller) and (launch.spans_processes or not self.at(caller)):
            self._remember(caller, launch.spans_processes)

    def note_return(self, caller: FrameType, results: Any) -> None:
        self.count += 1
        if not self.at(caller):
            import jax

            arrays = (leaf for leaf in jax.tree.leaves(results) if isinstance(leaf, jax.Array))
            self._remember(caller, not all(array.is_fully_addressable for array in arrays))

    def await_next(self) -> None:
        """For a rank whose calls nothing else follows: count the next one, and then cost nothing again."""
        jax_programs.watch_calls(self._count_once)

    def _count_once(self, *_: Any) -> None:
        self.count += 1
        jax_programs.stop_watching_calls(self._count_once)

    def at(self, frame: FrameType) -> Doing | None:
        site = self._sites.get((id(frame.f_code), frame.f_lasti))
        return site[0] if site else None

    def _remember(self, caller: FrameType, spans_ranks: bool) -> None:
        doing = Doing.WITH_PEERS if spans_ranks else Doing.COMPUTING
        self._sites[id(caller.f_code), caller.f_lasti] = doing, caller.f_code


calls = Calls()
_exchanges = {key_value_store.wait_for.__code__}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def waits_for_peers(function: _Function) -> _Function:
    """Marks a function that does nothing but wait for word from other ranks."""
    _exchanges.add(function.__code__)
    return function


def doing(innermost: FrameType) -> Doing:
    """What the rank does, whose code is at that frame. JAX must have been started."""
    unfinished = set(_unfinished_work())
    if Doing.WITH_PEERS in unfinished or is_exchanging(innermost):
        return Doing.WITH_PEERS
    if unfinished:
        return Doing.COMPUTING
    if launch := jax_programs.launch_at(innermost):
        return Doing.WITH_PEERS if launch.spans_processes else Doing.COMPUTING
    return calls.at(innermost) or Doing.PYTHON


def is_exchanging(innermost: FrameType) -> bool:
    """Whether the thread itself waits for word from another rank, with no device taking part."""
    return innermost.f_code in _exchanges


def _unfinished_work() -> Iterator[Doing]:
    import jax

    for array in jax.live_arrays():
        with suppress(RuntimeError):  # It has just been donated, or its program has failed.
            if not array.is_ready():
                yield Doing.COMPUTING if array.is_fully_addressable else Doing.WITH_PEERS
