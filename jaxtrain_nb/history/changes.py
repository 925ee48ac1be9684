"""What a job changed, as its ranks' records tell it."""

from typing import NamedTuple

from ..protocol import kept
from ..protocol.records import Status, WrittenFile
from ..protocol.wording import size_text
from .state import JobState


def best_rank(state: JobState) -> int:
    """Rank 0; or, if the job's end caught it at work, one that was not."""

    def losses(rank: int) -> float:
        each = state.ranks[rank]
        cut_off = sum(left.cause in ("unfinished", "size") for left in each.left_behind.values())
        return cut_off if each.changed else float("inf")

    if state.status is Status.SUCCEEDED or (state.ranks[0].changed and not ran_ahead(state, 0)):
        return 0
    return min(range(len(state.ranks)), key=losses)


def ran_ahead(state: JobState, rank: int) -> bool:
    """Whether a rank had begun work that another never joined. Its shards are of a later step."""
    return any(left.cause == "unfinished" for left in state.ranks[rank].left_behind.values())


def ended_in_step(state: JobState) -> bool:
    """Whether every rank got to the cell's end, or to the same error."""
    last = [each for each in state.failures if each.attempt == state.attempt]
    return state.status is Status.SUCCEEDED or any(len(each.ranks) == len(state.ranks) for each in last)


def differing(state: JobState) -> list[str]:
    """The changed variables in which the ranks differed when a failure stopped them."""
    return kept.differing([rank.changed.digests for rank in state.ranks if rank.changed])


def left_behind(state: JobState, rank: int) -> dict[str, str]:
    """Why each changed variable was not kept, and what to do about it."""
    most = size_text(kept.VALUE_BYTES)
    advice = (
        f"The other ranks keep {most} between them: pull from rank 0, or return it for job.result({rank})."
        if rank
        else f"A job keeps {most} of changed values, or any size if you run the cell with --pull."
    )
    return {
        name: f"{left.reason} {advice}" if left.cause == "size" else left.reason
        for name, left in state.ranks[rank].left_behind.items()
    }


def abridged(problems: list[str], most: int) -> list[str]:
    more = [f"{len(problems) - most:,} more could not come back."] if len(problems) > most else []
    return [*problems[:most], *more]


class Version(NamedTuple):
    """A file, and the rank whose blob has it."""

    holder: int
    file: WrittenFile


def files(state: JobState) -> dict[str, dict[int, Version]]:
    """Each path, with the ranks that wrote it.

    Ranks that share a folder all find its files. The one that found a file last has it complete,
    and counts as its writer unless others were seen to open it.
    """
    found: dict[str, dict[str, dict[int, WrittenFile]]] = {}
    for rank in state.ranks:
        for wrote in rank.wrote:
            for file in wrote.files:
                found.setdefault(file.path, {}).setdefault(wrote.place, {})[rank.rank] = file
    writers: dict[str, dict[int, Version]] = {}
    for path, places in sorted(found.items()):
        for finders in places.values():
            last = max(finders, key=lambda rank: (finders[rank].modified, finders[rank].size, -rank))
            ranks = [rank for rank, file in finders.items() if file.opened] or [last]
            writers.setdefault(path, {}).update(dict.fromkeys(ranks, Version(last, finders[last])))
    return writers
