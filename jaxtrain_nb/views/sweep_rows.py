"""A sweep's row in the list of jobs, above those of its trials."""

import shlex
from collections import Counter
from typing import Any

from ..client import listing
from ..client.sweeps import Sweep
from ..client.sweeps.folder import SweepFolder
from . import curves

# Trials wait, and no process is there to start them.
HALTED = "halted"


class SweepRows:
    """Makes the rows of the sweeps that are on record. It reads each sweep's description once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Sweep, list[str]] | None] = {}

    def row(self, trials: list[listing.Row], each_holds: str) -> dict[str, Any] | None:
        """None if the trials were found on a cluster, and their sweep is another machine's."""
        if not (known := self._find(trials[0]["sweep"])):
            return None
        sweep = known[0]
        active = sum(trial["ended"] is None for trial in trials)
        # Asked only between trials, since the answer waits while one is being started.
        is_running = bool(active) or not sweep.finished
        counts = Counter(trial["status"] for trial in trials)
        counts.update(status for _, status, _ in sweep.unstarted())
        if is_running:
            status = "running"
        elif counts["waiting"]:
            status = HALTED
        else:
            status = next((each for each in ("failed", "cancelled") if counts[each]), "succeeded")
        advice = f"Nothing starts its waiting trials. Run `%jaxtrain resume {shlex.quote(sweep.name)}`."
        return {
            "id": sweep.id,
            "kind": "sweep",
            "name": sweep.name,
            "status": status,
            "backend": trials[0]["backend"],
            "holds": f"{active} × {each_holds}" if active else f"each {each_holds}",
            "progress": ", ".join(f"{count:,} {each}" for each, count in sorted(counts.items())),
            "advice": advice if status == HALTED else "",
            "created": min(trial["created"] for trial in trials),
            "ended": None if is_running else max(trial["ended"] for trial in trials),
            "session": None,
            "sweep": None,
            "can_rerun": False,
        }

    def swept_values(self, trial: listing.Row) -> list[str]:
        """Such as "lr=0.1", for each argument that the trial's sweep varies."""
        known, given = self._find(trial["sweep"]), trial["arguments"]
        return [
            curves.label(f"{name}={given[name]}") for name in (known[1] if known else ()) if name in given
        ]

    def _find(self, sweep_id: str) -> tuple[Sweep, list[str]] | None:
        if sweep_id not in self._known:
            self._known[sweep_id] = None
            for folder in SweepFolder.all():
                if not self._known.get(folder.record.id):
                    self._known[folder.record.id] = Sweep(folder), folder.record.swept
        return self._known[sweep_id]
