"""The debugger's prompt. It is the kernel's own `input`, so it works in every front end and in a terminal."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..protocol.errors import JaxtrainError
from ..protocol.records import INPUT, Prompt
from ..protocol.requests import Answer, Attending, Request
from ..protocol.wording import name_ranks

_log = logging.getLogger(__name__)
_STILL_HERE_SECONDS = 20.0
# These go to every rank at the same stop, or one would wait for the others in the next collective.
_SHARED = {
    *("c", "cont", "continue", "n", "next", "s", "step", "r", "return", "unt", "until", "j", "jump"),
    *("q", "quit", "exit", "b", "break", "tbreak", "cl", "clear", "enable", "disable"),
}


def can_prompt() -> bool:
    """Whether this thread runs cells: the main one, or that of a subshell from ipykernel 7 on."""
    thread = threading.current_thread()
    return thread is threading.main_thread() or type(thread).__name__ == "SubshellThread"


class Attendant:
    """Shows the ranks' prompts to the user, and sends back each line that is typed."""

    def __init__(self, nodes: int, send: Callable[[Request], None]) -> None:
        self._nodes, self._send = nodes, send
        self._rank: int | None = None
        self._awaited: int | None = None
        # Each rank's last prompt that was answered, and that was shown.
        self._answered: dict[int, Prompt] = {}
        self._shown: dict[int, Prompt] = {}
        # The shared commands of each stop, for a rank that comes to it later.
        self._moves: dict[str | None, list[str]] = {}
        self._last_line = ""

    def prefer(self, rank: int | None) -> None:
        """Wait for that rank's prompt, and show it first."""
        self._rank = self._awaited = rank

    def serve(self, prompts: dict[int, Prompt]) -> None:
        """`prompts` has each rank's latest."""
        waiting = {r: each for r, each in prompts.items() if each.stop and self._answered.get(r) != each}
        for rank, prompt in list(waiting.items()):
            if prompt.moves < len(moves := self._moves.get(prompt.stop, [])):
                self._answer({rank: waiting.pop(rank)}, moves[prompt.moves], shared=True)
        mine = prompts.get(self._rank) if self._rank is not None else None
        if not waiting or (self._awaited is not None and self._awaited not in prompts):
            return
        if mine and mine.stop and self._rank not in waiting:
            return  # The rank in view is still busy with the last line.
        rank = self._rank if self._rank in waiting else min(waiting)
        assert rank is not None
        is_input = str(waiting[rank].stop).startswith(INPUT)
        if self._shown.get(rank) != waiting[rank] and not is_input:
            print(waiting[rank].text, end="", flush=True)
        self._rank, self._shown[rank] = rank, waiting[rank]
        try:
            with self._staying():
                line = input(waiting[rank].text if is_input else f"(rank {rank}) ")
        except (EOFError, OSError, NotImplementedError, RuntimeError) as error:
            _log.info("Nobody can answer the debugger: %r", error)
            self._answer(waiting, None)
            return
        if is_input:
            self._share(line, rank, waiting)
        else:
            self._last_line = line.strip() or self._last_line
            self._obey(self._last_line, rank, waiting)

    def _obey(self, line: str, rank: int, waiting: dict[int, Prompt]) -> None:
        word, _, rest = line.partition(" ")
        if word == "rank" and rest.strip().isdecimal():
            self._switch(int(rest), waiting)
        elif word in _SHARED and not rest.lstrip().startswith(("=", ".", "[")):
            self._share(line, rank, waiting)
        else:
            self._answer({rank: waiting[rank]}, line)

    def _share(self, line: str, rank: int, waiting: dict[int, Prompt]) -> None:
        stop = waiting[rank].stop
        self._moves.setdefault(stop, []).append(line)
        self._answer({r: each for r, each in waiting.items() if each.stop == stop}, line, shared=True)

    def _switch(self, rank: int, waiting: dict[int, Prompt]) -> None:
        if rank >= self._nodes:
            print(f"The job has {name_ranks(range(self._nodes))}.")
            return
        if rank not in waiting:
            print(f"Rank {rank} has not stopped. Stopped: {name_ranks(waiting)}.")
            return
        self._rank = rank

    def _answer(self, prompts: dict[int, Prompt], line: str | None, shared: bool = False) -> None:
        self._send(Answer([[rank, each.number] for rank, each in prompts.items()], line, shared))
        self._answered |= prompts

    @contextmanager
    def _staying(self) -> Iterator[None]:
        """Ranks carry on by themselves when this stops, as it does if the kernel dies."""
        over = threading.Event()

        def keep_saying() -> None:
            try:
                self._send(Attending())
                while not over.wait(_STILL_HERE_SECONDS):
                    self._send(Attending())
            except JaxtrainError as error:
                _log.info("The ranks were not told that somebody is at the prompt: %s", error)

        threading.Thread(target=keep_saying, name="jaxtrain-attending", daemon=True).start()
        try:
            yield
        finally:
            over.set()
