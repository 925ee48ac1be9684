"""The words for what a job changed, and for what a pull brought."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..history import changes
from ..history.state import JobState

if TYPE_CHECKING:
    from ..client.pulls.pulling import Pulled

_MOST_NAMES = 12
_MOST_REASONS = 4


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(name[:80] for name in names[:_MOST_NAMES]) + more


def summary(pulled: "Pulled") -> list[str]:
    whose = f" (from rank {pulled.rank})" if pulled.rank else ""
    lines = []
    if pulled.news:
        lines.append(f"Updated in the notebook{whose}: {listed(pulled.news)}")
    if pulled.files:
        lines.append(f"Copied into the notebook's folder: {listed(pulled.files)}")
    return lines + pulled.cautions + changes.abridged(list(pulled.problems.values()), 2 * _MOST_REASONS)


def notes(state: JobState) -> list[str]:
    """What a finished job has that the notebook lacks."""
    if not state.status.finished:
        return []
    rank = changes.best_rank(state)
    changed = state.ranks[rank].changed
    names = changed.names if changed else []
    left = {name: why for name, why in changes.left_behind(state, rank).items() if name in names}
    files = list(changes.files(state))
    actions = []
    if names:
        actions.append(f"changed {listed(names)}")
    if files:
        actions.append(f"wrote {listed(files)}")
    if not actions:
        return []
    pullable = files or len(left) < len(names)
    how = "job.pull() brings that into the notebook" if pullable else "job.pull() cannot bring that back"
    return [f"The job {' and '.join(actions)}. {how}.", *changes.abridged(list(left.values()), _MOST_REASONS)]
