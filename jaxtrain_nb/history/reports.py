"""Which reports still stand after a job's restarts."""

import functools
from collections.abc import Iterator, Sequence

from ..protocol.events import Event
from ..protocol.records import Metrics, Row
from .state import JobState


def standing(events: Sequence[Event[Metrics]], state: JobState) -> Iterator[tuple[Event[Metrics], Row]]:
    """Each row, less the values that a later attempt has replaced. `state` has folded these events."""
    # The last attempt to report each metric at each step.
    latest = {
        (event.rank, step, name): event.attempt
        for event in sorted(events, key=lambda event: event.attempt)
        if event.attempt > 1
        for step, _, values in state.rows_of(event)
        for name in values
    }
    superseded_from = functools.cache(state.superseded_from)
    resumed_at = functools.cache(state.resumed_at)
    for event in events:
        for step, when, values in state.rows_of(event):
            kept = {
                name: value
                for name, value in values.items()
                if step < superseded_from(event.rank or 0, event.attempt, name)
                and latest.get((event.rank, step, name), 1) == event.attempt
            }
            if kept or (not values and step < resumed_at(event.rank or 0, event.attempt)):
                yield event, (step, when, kept)
