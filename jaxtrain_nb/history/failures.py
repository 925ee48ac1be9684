"""Why a job failed, cause first, with identical errors told once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..protocol.events import Event
from ..protocol.records import Failure
from ..protocol.wording import name_ranks

_REMOVALS = ("deleted", "evicted", "node", "reclaimed", "suspended")


@dataclass(frozen=True)
class FailureGroup:
    """One error, with every rank that met it. A consequence only follows from another failure."""

    ranks: tuple[int, ...]
    attempt: int
    cause: str
    message: str
    traceback: str
    consequence: bool

    @property
    def headline(self) -> str:
        """Such as "Rank 1 raised ValueError: bad shape"."""
        if not self.ranks:
            return self.message
        message = self.message
        if len(self.ranks) > 1 and message.startswith("was "):
            message = "were " + message[4:]
        return f"{name_ranks(self.ranks).capitalize()} {message}"

    @property
    def first_line(self) -> str:
        return self.headline.partition("\n")[0]


def reconciled(events: Sequence[Event[Failure]]) -> Iterator[Event[Failure]]:
    """The backend knows why a node left, but may learn it last. The ranks only saw that it did."""
    ranks = {e.rank for e in events}

    def nodes(e: Event[Failure]) -> list[tuple[int, int | None]]:
        """Those that it speaks of. A removal that names no rank took them all."""
        everyone = e.rank is None and e.data.cause in _REMOVALS
        return [(e.attempt, rank) for rank in (ranks if everyone else [e.rank])]

    explained = {who for e in events if e.data.cause != "lost" for who in nodes(e)}
    removed = {who for e in events if e.data.cause in _REMOVALS for who in nodes(e)}
    # Slurm sends SIGTERM to the worker too, which may be the first to say so.
    reclaimed = {who for e in events if e.data.cause == "reclaimed" for who in nodes(e)}

    def leaving(e: Event[Failure]) -> bool:
        return e.data.leaving or (e.data.cause == "preempted" and (e.attempt, e.rank) in reclaimed)

    signalled = {(e.attempt, e.rank): e.time for e in sorted(filter(leaving, events), key=lambda e: -e.time)}
    for event in events:
        who, cause = (event.attempt, event.rank), event.data.cause
        if cause in _REMOVALS:
            times = [signalled[node] for node in nodes(event) if node in signalled]
            yield replace(event, time=min([event.time, *times]))
        elif leaving(event) and who in removed:
            yield replace(event, data=replace(event.data, consequence=True))
        elif cause != "lost" or who not in explained:
            yield event


def group(events: Iterable[Event[Failure]]) -> list[FailureGroup]:
    """Failure records by attempt; within one, causes before consequences and then by time."""
    ranks: dict[tuple[int, str, str, str, bool], set[int]] = {}
    for event in sorted(events, key=lambda e: (e.attempt, e.data.consequence, e.time, e.source)):
        data = event.data
        met = ranks.setdefault(
            (event.attempt, data.cause, data.message, data.traceback, data.consequence), set()
        )
        met.update([] if event.rank is None else [event.rank])
    return [FailureGroup(tuple(sorted(met)), *key) for key, met in ranks.items()]


def causes(failures: list[FailureGroup], before: int) -> list[FailureGroup]:
    """What ended each attempt before that one, oldest first."""
    first = {failure.attempt: failure for failure in reversed(failures) if failure.attempt < before}
    return list(first.values())[::-1]


def explain(failures: list[FailureGroup], most: int = 4) -> str:
    """The last attempt's failures in full, then a line for each earlier attempt."""
    if not failures:
        return "No cause was recorded; see job.events() and job.logs()."
    last = failures[-1].attempt
    first, *others = [failure for failure in failures if failure.attempt == last]
    paragraphs = [_in_full(first)]
    for failure in others[:most]:
        brief = f"Then, as a consequence: {failure.first_line[:300]}"
        paragraphs.append(brief if failure.consequence else f"Also: {_in_full(failure)}")
    if len(others) > most:
        paragraphs.append(f"{len(others) - most} more errors are in job.events().")
    earlier = [f"Attempt {each.attempt}: {each.first_line}" for each in causes(failures, last)[-5:]]
    return "\n\n".join([*paragraphs, "\n".join(earlier)]).rstrip()


def _in_full(failure: FailureGroup) -> str:
    return f"{failure.headline}\n\n{failure.traceback}".rstrip()
