"""`jt.session`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..backends.sessions import pauses
from ..capture import capture_call
from ..capture.tracking import turn_counter
from ..history import changes
from ..history.job_files import Closed
from ..options import config
from ..options.definitions import checked
from ..protocol.errors import JobFailed, JobNotFound, SubmitError
from ..protocol.requests import Task
from ..protocol.wording import name_variables, plural, size_text, table
from . import api
from .job import Job
from .pulls import pulling
from .sessions import session_ranks, starting, turns


class VariableTable(dict[str, dict[str, Any]]):
    """A description of a session's variables, which shows as a table.

    For each name: `type`, `shape`, `dtype`, `sharding`, and `bytes` on each rank.
    """

    def __repr__(self) -> str:
        rows = [("NAME", "TYPE", "SHAPE", "SHARDING", "BYTES ON EACH RANK")]
        for name, each in self.items():
            sizes = ["none" if size is None else size_text(size) for size in each["bytes"]]
            shape = "" if each["shape"] is None else f"{each['dtype']}{list(each['shape'])}"
            on_ranks = sizes[0] if len(set(sizes)) == 1 else ", ".join(sizes)
            rows.append((name, each["type"], shape, each["sharding"] or "", on_ranks))
        return table(rows) if self else "The session has no variables."


class Session:
    """Ranks that stay, with their variables. Get one from `jt.session`."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name, self._options = name, dict(options)

    @property
    def status(self) -> str:
        """That of the job that holds its ranks; or "paused", or "not started"."""
        if not (ranks := session_ranks.find(self.name)):
            return "not started"
        return "paused" if ranks.pause else ranks.feed.state.status

    def submit(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Job:
        """As `jt.submit`, on these ranks. The globals of `fn` are the session's variables."""
        job: Job = api.submit(fn, args, kwargs, **{**self._options, **options, "session": self.name})
        return job

    def variables(self) -> VariableTable:
        """What the ranks hold. No array is moved. It waits for a cell that is running."""
        theirs = turns.answers(self._ranks.feed, Task.VARIABLES)
        found = VariableTable()
        for name in sorted({name for each in theirs for name in each}):
            first = next(each[name] for each in theirs if name in each)
            shape = first["shape"] and tuple(first["shape"])
            sizes = [each[name]["bytes"] if name in each else None for each in theirs]
            found[name] = first | {"shape": () if shape == [] else shape, "bytes": sizes}
        return found

    def pull(self, *names: str, rank: int = 0) -> list[str]:
        """Set these variables in the notebook, with every array whole; by default, all that differ.

        Returns:
            The names that were set.

        Raises:
            JobFailed: One of `names` cannot come back.
            ValueError: The session has no such variable.
        """
        ranks = self._ranks
        if rank not in range(ranks.feed.journal.record.nodes):
            raise ValueError(f"Session {self.name} has no rank {rank!r}.")
        if not all(isinstance(name, str) for name in names):
            raise TypeError('session.pull takes names, as in session.pull("model").')
        pulled = pulling.pull_session(ranks, "named" if names else "all", names, rank)
        if names and pulled.problems:
            raise JobFailed("\n".join(pulled.problems.values()))
        for problem in [*pulled.cautions, *changes.abridged(list(pulled.problems.values()), 20)]:
            print(problem, file=sys.stderr)
        return pulled.names

    def revert(self, *names: str) -> None:
        """Give the ranks back the values that the notebook's assignments of these names last replaced.

        The notebook's own variables stay as they are, until a pull.

        Raises:
            ValueError: No value of one of `names` is kept: the ranks had not changed it, or it was pulled.
        """
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError('session.revert takes names, as in session.revert("model").')
        ranks = self._ranks
        link = ranks.link_to(pulling.notebook())
        link.assignments.look()
        news = link.news(link.new_delivery(), turn_counter.advance())
        reverted = {
            name
            for each in turns.answers(ranks.feed, Task.REVERT, names=list(names), link=news)
            for name in each
        }
        if missing := set(names) - reverted:
            raise ValueError(
                f"Session {self.name} keeps no earlier value of {name_variables(missing)}. It keeps one "
                "when a cell brings an assignment that replaces a value which nobody had pulled."
            )

    def restart(self) -> None:
        """Forget every variable, and go on in new processes. A session that has ended is started again."""
        ranks = session_ranks.find(self.name)
        if ranks and not ranks.has_ended:
            with turns.task(ranks.feed, Task.RESTART):
                ranks.feed.refresh()
            pauses.drop_inherited(ranks.feed.journal)
            session_ranks.drop_links(self.name)
            return
        self._start(ranks.options_again(self._options) if ranks else self._options)

    def close(self) -> None:
        """End the session, and wait until its compute is free. Its cells' logs and results stay."""
        if (ranks := session_ranks.find(self.name)) and not ranks.is_gone:
            Closed().save(ranks.feed.journal)
            ranks.is_used = True
            Job(ranks.feed).cancel()
            pauses.drop(ranks.feed.state, ranks.feed.journal)
        session_ranks.drop_links(self.name)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        ranks = session_ranks.find(self.name)
        record = ranks and ranks.feed.journal.record
        where = f", {plural(record.nodes, 'node')}, {record.backend}" if record else ""
        waiting = ranks and ranks.feed.paused_note()
        return f"<Session {self.name}: {self.status}{where}>" + (f"\n{waiting}" if waiting else "")

    def __reduce__(self) -> Any:
        raise TypeError("a Session cannot travel")

    @property
    def _ranks(self) -> session_ranks.Ranks:
        if not (ranks := session_ranks.find(self.name)):
            raise JobNotFound(f"There is no session named {self.name}. Its first cell starts it.")
        ranks.await_leaving()
        return starting.resumed(ranks, self._options)

    def _start(self, given: Mapping[str, Any]) -> list[str]:
        options = replace(config.resolve(given), session=self.name)
        session_ranks.drop_links(self.name)
        return starting.start(self.name, capture_call(int, include=options.include), options, given)[1]


def session(name: str, **options: Any) -> Session:
    """The handle on a session. With `options`, those of `%%jaxtrain`, its ranks are started if need be.

    Raises:
        SubmitError: It is running with other options.
    """
    given = checked({**options, "session": name})
    if "session" not in given:
        raise SubmitError('A session needs a name, as in jt.session("lm").')
    handle = Session(given.pop("session"), given)
    ranks = session_ranks.find(handle.name)
    if ranks and not ranks.has_ended:
        ranks.check(given)
    elif given and ranks and ranks.pause:
        starting.resumed(ranks, given)
    elif given:
        for notice in handle._start(given):
            print(notice, file=sys.stderr)
    return handle
