"""A sweep as plain text: a line as each trial ends, and then its table."""

from ..client.sweeps import Sweep
from ..protocol.wording import number_text, plural

_MOST_LINES = 200


def watch(sweep: Sweep, view: str) -> None:
    """Until the sweep has finished."""
    told: set[int] = set()
    if view != "none":
        print(f"Sweep {sweep.name}: {plural(len(sweep.statuses()), 'trial')}", flush=True)
    for _ in sweep.updates():
        ended = {n for n, status in enumerate(sweep.statuses()) if status in ("succeeded", "failed")}
        if view != "none" and ended - told and len(told) < _MOST_LINES:
            rows = sweep.table()
            for index in sorted(ended - told):
                print(_line(rows[index]), flush=True)
        told |= ended
    if view != "none":
        print(repr(sweep))


def _line(row: dict[str, object]) -> str:
    facts = {name: value for name, value in row.items() if name not in ("job", "status", "error", "seconds")}
    parts = [
        f"{name} {number_text(value) if isinstance(value, float) else value}"
        for name, value in facts.items()
        if value is not None
    ]
    return f"{row['job']} {row['status']}: " + "  ".join([*parts[:12], str(row["error"] or "")]).rstrip()
