"""Users know a rank by its `jax.process_index()`. Backends and supervisors number the nodes.

The two agree except on a TPU slice, which gives its hosts their indices by where they lie. So records
are renumbered as they enter a journal, and a rank is turned back into a node before a pipe is asked.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..protocol.events import Event
from ..protocol.records import Ready
from .job_files import JobFile

if TYPE_CHECKING:
    from .journal import Journal


@dataclass(frozen=True)
class _Numbering(JobFile):
    """The rank of each node. It is stored only if the two differ."""

    FILE = "ranks-1.json"

    ranks: list[int]


def renumbered(journal: "Journal", events: Iterable[Event[Any]]) -> Iterator[Event[Any]]:
    """A node takes its index when it is ready. The node that had that number till then gets the other."""
    nodes = range(journal.record.nodes)
    ranks = (_Numbering.of(journal) or _Numbering([*nodes])).ranks
    for event in events:
        if event.rank is None or event.rank not in nodes:
            yield event
            continue
        index = event.data.process_index if isinstance(event.data, Ready) else None
        if index is not None and index in nodes and index != ranks[event.rank]:
            ranks[ranks.index(index)], ranks[event.rank] = ranks[event.rank], index
            _Numbering(ranks).save(journal)
        yield event if ranks[event.rank] == event.rank else replace(event, rank=ranks[event.rank])


def node_of(journal: "Journal", rank: int) -> int:
    numbering = _Numbering.of(journal)
    return numbering.ranks.index(rank) if numbering and rank in numbering.ranks else rank
