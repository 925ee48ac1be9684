"""`%jaxtrain on`: every Python cell runs in a session, and looks like a plain cell. And `%jaxtrain debug`."""

import base64
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.completer import IPCompleter
from IPython.display import Image, display

from ..capture.ipython_syntax import CELL_MAGICS
from ..client.feed import Feed
from ..client.job import Job
from ..client.sessions import session_ranks, turns
from ..history import cells
from ..history.record import new_id
from ..options import config
from ..protocol import records
from ..protocol.errors import JaxtrainError, SubmitError
from ..protocol.requests import Task
from ..protocol.wording import name_ranks
from ..views.ending import Ending
from ..views.plain_view import PlainView
from . import showing

# A cell that has reported metrics for this long gets its dashboard.
_LONG = 3.0
_COMPLETING = 1.0
_NAME = new_id("notebook")


class Redirect:
    """Rewrites each cell into a call of the magic, from `install` until `remove`.

    Attributes:
        given: The options of `%jaxtrain on`, with the session's name.
    """

    def __init__(self, shell: Any, given: dict[str, Any]) -> None:
        self._shell, self._is_paused = shell, False
        name = config.resolve(given).session or _own_name(given)
        self.given = {**given, "session": name}
        ranks = session_ranks.find(name)
        if ranks and ranks.is_gone:
            ranks.is_used = False  # The first cell says so, and starts new ranks.
        elif ranks:
            ranks.check(given)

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

    def remove(self) -> None:
        self._shell.input_transformers_cleanup.remove(self._rewrite)
        self._completer.custom_matchers.remove(self._complete)

    @property
    def _completer(self) -> IPCompleter:
        completer: IPCompleter = self._shell.Completer
        return completer

    def _rewrite(self, lines: list[str]) -> list[str]:
        cell = "".join(lines)
        code = re.sub(r"(?m)^\s*#.*", "", cell).strip()
        cell_magic = re.match(r"%%(\w+)", code)
        stays = cell_magic[1] not in CELL_MAGICS if cell_magic else re.search(r"(?m)^%jaxtrain\b", code)
        if self._is_paused or stays or not code or code.startswith("get_ipython()."):
            return lines
        return [f"get_ipython().find_magic('jaxtrain').__self__.run_on_ranks({cell!r})\n"]

    def _complete(self, text: str) -> list[str]:
        try:
            ranks = session_ranks.find(self.given["session"])
            if not ranks or ranks.has_ended or not text:
                return []
            known = ranks.remote.variables
            if "." not in text:
                return [name for name in known if name.startswith(text)]
            if text.partition(".")[0] not in known:
                return []
            return list(turns.answers(ranks.feed, Task.COMPLETE, _COMPLETING, names=[text])[0])
        except (JaxtrainError, TimeoutError):
            return []


def _own_name(given: dict[str, Any]) -> str:
    """One for this kernel, so that `on` after `off` finds the same ranks, and another notebook does not."""
    return str(given.pop("name", None) or _NAME)


class _Value:
    """The text of a value that is on the ranks."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def watch(job: Job, view: str, ending: Ending) -> tuple[bool, object]:
    """Show the job until it has finished. Gives False if the user detached first, and the last value."""
    plain, began = PlainView(job, _show), time.monotonic()
    for state in job.updates():
        plain.update()
        is_long = state.step is not None and time.monotonic() > began + _LONG and not state.status.finished
        if is_long and showing.has_dashboard(view):
            return showing.watch(job, view, ending), None
    return True, None if state.last_value is None else _Value(state.last_value)


def _show(image: records.Display) -> None:
    display(Image(base64.b64decode(image.content), format=image.mime.removeprefix("image/")))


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
