"""`%jaxtrain on`: every Python cell runs in a session, and looks like a plain cell. And `%jaxtrain debug`."""

import hashlib
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from IPython.core.completer import IPCompleter

from ..client.feed import Feed
from ..client.job import Job
from ..client.sessions import session_ranks, turns
from ..history import cells
from ..history.job_files import Closed
from ..history.record import new_id
from ..history.state import JobState
from ..options import config
from ..protocol.errors import JaxtrainError, SubmitError
from ..protocol.requests import SoftInterrupt, Task
from ..protocol.wording import name_ranks
from ..views.ending import Ending
from ..views.plain_view import PlainView
from . import kernel_cells, showing
from .rich_outputs import RichOutputs

# A cell that has reported metrics for this long gets its dashboard.
_LONG = 3.0
# How long Tab and Shift+Tab wait for the ranks, and a cell before it says what it waits for.
_ANSWERING, _WAITING = 1.0, 1.0
_NAME = new_id("notebook")


class Redirect:
    """Rewrites each cell into a call of the magic, from `install` until `remove` or the session's `close()`.

    Attributes:
        given: The options of `%jaxtrain on`, with the session's name.
        is_inherited: Whether the ranks are this kernel's own from before it was restarted.
    """

    def __init__(self, shell: Any, given: dict[str, Any]) -> None:
        self._shell, self._is_paused = shell, False
        chosen = config.resolve(given).session or given.pop("name", None)
        name = str(chosen or _own_name(shell))
        self.given = {**given, "session": name}
        self._inspect_here = shell.object_inspect_mime
        self.is_installed = self.is_inherited = False
        ranks = session_ranks.find(name)
        if ranks and ranks.is_gone:
            ranks.is_used = False  # The first cell says so, and starts new ranks.
        elif ranks:
            ranks.check(given)
            self.is_inherited = not (chosen or ranks.is_used)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def install(self) -> None:
        self._shell.input_transformers_cleanup.insert(0, self._rewrite)
        self._completer.custom_matchers.append(self._complete)
        self._shell.object_inspect_mime = self._inspect
        self._shell.events.register("post_execute", self._end_if_closed)
        self.is_installed = True

    def remove(self) -> None:
        if self.is_installed:
            self._shell.input_transformers_cleanup.remove(self._rewrite)
            self._completer.custom_matchers.remove(self._complete)
            self._shell.object_inspect_mime = self._inspect_here
            self._shell.events.unregister("post_execute", self._end_if_closed)
            self.is_installed = False

    @property
    def _completer(self) -> IPCompleter:
        completer: IPCompleter = self._shell.Completer
        return completer

    def _end_if_closed(self) -> None:
        with suppress(JaxtrainError):  # The next cell reports it.
            ranks = session_ranks.find(self.given["session"])
            if ranks and ranks.is_used and Closed.of(ranks.feed.journal):
                self.remove()
                print("The session is closed, so cells run in the notebook again.")

    def _rewrite(self, lines: list[str]) -> list[str]:
        cell, variables = "".join(lines), self._shell.user_ns
        if self._is_paused:
            return lines
        if re.fullmatch(r"\s*%debug\s*", cell):
            return [f"%jaxtrain debug --session {shlex.quote(self.given['session'])}\n"]
        # So that a later cell can manage jobs here, though this one runs on the ranks.
        for name in kernel_cells.names_of_package(cell):
            variables.setdefault(name, sys.modules[kernel_cells.PACKAGE])
        if kernel_cells.stays(cell, variables):
            return lines
        return [f"get_ipython().find_magic('jaxtrain').__self__.run_on_ranks({cell!r})\n"]

    def _complete(self, text: str) -> list[str]:
        if "." in text:
            return list(self._ask(Task.COMPLETE, text) or ())
        ranks = self._living_ranks()
        return [name for name in ranks.remote.variables if name.startswith(text)] if ranks and text else []

    def _inspect(self, name: str, detail_level: int = 0, **more: Any) -> Any:
        return self._ask(Task.INSPECT, name, str(detail_level)) or self._inspect_here(
            name, detail_level, **more
        )

    def _ask(self, task: Task, expression: str, *more: str) -> Any:
        """Rank 0's answer, if the expression begins with a variable of the ranks."""
        ranks = self._living_ranks()
        with suppress(JaxtrainError, TimeoutError):  # The kernel's own answer is given.
            if ranks and expression.partition(".")[0] in ranks.remote.variables:
                return turns.answers(ranks.feed, task, _ANSWERING, names=[expression, *more])[0]
        return None

    def _living_ranks(self) -> session_ranks.Ranks | None:
        with suppress(JaxtrainError):  # The next cell reports it.
            ranks = session_ranks.find(self.given["session"])
            return ranks if ranks and not ranks.has_ended else None
        return None


def _own_name(shell: Any) -> str:
    """One for this kernel. A restart keeps its connection file, and so finds the ranks that it has left."""
    file = getattr(getattr(getattr(shell, "kernel", None), "parent", None), "abs_connection_file", None)
    return f"notebook-{hashlib.sha256(file.encode()).hexdigest()[:8]}" if file else _NAME


class _WaitingLine:
    """Says quietly why a cell has not begun, and is cleared away when it does."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._began, self._shown = shell, time.monotonic(), ""
        self.is_over = False

    def update(self, state: JobState) -> None:
        if self.is_over:
            return
        self.is_over = state.started is not None or state.status.finished
        waiting = "" if self.is_over else state.waiting or ""
        if waiting != self._shown and (self._shown or time.monotonic() > self._began + _WAITING):
            self._shell.display_pub.clear_output(wait=bool(waiting))
            print(waiting, end="", flush=True)
            self._shown = waiting


def watch(job: Job, shell: Any, view: str, ending: Ending) -> bool:
    """Show the job until it has finished. Gives False if the user detached first."""
    rich, line = RichOutputs(job, shell, beside_a_view=False), _WaitingLine(shell)
    plain, began = PlainView(job, rich.reader, rich.take), time.monotonic()

    def update(state: JobState) -> None:
        is_finished = state.status.finished
        line.update(state)
        if line.is_over:
            plain.update()
        if is_finished:
            rich.finish()

    try:
        for state in job.updates():
            update(state)
            is_long = state.step is not None and time.monotonic() > began + _LONG
            if is_long and not state.status.finished and showing.has_dashboard(view):
                rich.beside_a_view = True
                return showing.watch(job, view, ending, rich.update)
    except KeyboardInterrupt:
        _stop(job, (lambda _: rich.update()) if rich.beside_a_view else update)
        if job.status == "cancelled":
            raise
    return True


def _stop(job: Job, show: Callable[[JobState], None]) -> None:
    """Follow the cell to its end, since it may handle the interrupt and go on."""
    with suppress(KeyboardInterrupt):  # A second one cancels the cell.
        if job.state().started is not None:
            job.feed.pipe.send(SoftInterrupt(job.id))
            for state in job.updates():
                show(state)
            return
    job.cancel()
    show(job.state())


def debug(typed: list[str], last: Job | None) -> None:
    """Open the frame where a session's last cell failed. By default, the session is that of `last`."""
    words = [part for word in typed for part in word.split("=", 1)]
    given = dict(zip(words[::2], words[1::2], strict=False))
    if len(words) % 2 or given.keys() - {"--rank", "--session"} or not given.get("--rank", "0").isdecimal():
        raise SubmitError("%jaxtrain debug takes `--rank N` and `--session NAME`, and nothing else.")
    rank = int(given["--rank"]) if "--rank" in given else None
    place = cells.Place.of(last.feed.journal) if last and last.record.session else None
    name = given.get("--session") or (place.session if place else None)
    ranks = session_ranks.find(name) if name else None
    if not ranks:
        raise SubmitError(
            "%jaxtrain debug needs a cell that failed in a session, whose ranks stay. Add `--session NAME` "
            "to the cell, or run it again with --pdb."
        )
    turns.check_alive(ranks.feed)
    newest = next(iter(cells.all_of(ranks.feed.journal)), None)
    failures = Feed.of(newest).refresh().failures if newest else []
    failed = [each for group in failures if group.cause == "exception" for each in group.ranks]
    if not failed:
        raise SubmitError(f"The last cell of session {name} raised no error, so there is nothing to debug.")
    if rank is not None and rank not in failed:
        raise SubmitError(f"Rank {rank} raised no error. The cell failed on {name_ranks(failed)}.")
    with turns.task(ranks.feed, Task.DEBUG, rank=failed[0] if rank is None else rank) as feed:
        if not feed.has_prompted:
            raise SubmitError(
                "The failed cell's frames are gone, since the session has gone on in new processes."
            )
        for warning in feed.state.warnings:
            print(f"Warning: {warning}")
