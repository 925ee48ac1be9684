"""Mirrors rank 0's progress to a TrainJob's `status.trainerStatus`, where the cluster offers that.

The supervisor forks, so it only writes a file; another process posts it.
"""

import json
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from ....protocol.events import Event
from ....protocol.files import write_whole
from ....protocol.records import Metrics, Verdict

URL = "KUBEFLOW_TRAINER_SERVER_URL"
# The server's budget is five requests a second for the whole cluster.
_INTERVAL = 5.0


class ProgressWriter:
    """An observer of rank 0's records."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._metrics: dict[str, str] = {}
        self._status: dict[str, Any] = {}
        self._total: int | None = None
        self._first: tuple[int, int, float] | None = None
        self._written = 0.0

    def __call__(self, event: Event[Any]) -> None:
        if isinstance(event.data, Metrics):
            self._absorb(event)
        elif isinstance(event.data, Verdict):
            self._metrics = {"outcome": event.data.status, **self._metrics}
            if event.data.status == "succeeded":
                self._status.update(progressPercentage=100, estimatedRemainingSeconds=0)
        if event.kind == "verdict" or (event.kind == "metrics" and event.time > self._written + 1):
            self._written = event.time
            metrics = [{"name": name, "value": value} for name, value in self._metrics.items()][:256]
            updated = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(event.time))
            status = {"lastUpdatedTime": updated, **self._status, "metrics": metrics}
            write_whole(self._path, [json.dumps({"trainerStatus": status}).encode()])

    def _absorb(self, event: Event[Metrics]) -> None:
        self._total = event.data.total_steps or self._total
        for step, when, values in event.data.rows:
            if not self._first or self._first[0] != event.attempt:
                self._first = (event.attempt, step, when)
            self._metrics.update({name[:64]: f"{value:.6g}" for name, value in values.items() if name})
        if self._total and self._first and event.data.rows:
            _, first_step, began = self._first
            self._status["progressPercentage"] = max(0, min(100, int(100 * step / self._total)))
            if step > first_step:
                left = max(self._total - step, 0) * (when - began) / (step - first_step)
                self._status["estimatedRemainingSeconds"] = min(round(left), 2**31 - 1)


def post(path: Path, environment: Mapping[str, str] = os.environ) -> None:
    """Progress is a courtesy, so a failure here never harms the job."""
    import http.client
    import ssl
    import urllib.request

    try:
        token = Path(environment["KUBEFLOW_TRAINER_SERVER_TOKEN"]).read_text().strip()  # It is rotated.
        context = ssl.create_default_context(cafile=environment["KUBEFLOW_TRAINER_SERVER_CA_CERT"])
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        opener.open(urllib.request.Request(environment[URL], path.read_bytes(), headers), timeout=3).close()
    except (OSError, KeyError, ValueError, http.client.HTTPException) as error:
        logging.getLogger(__name__).info("Trainer did not take the progress: %s", error)


def keep_posting(path: Path) -> NoReturn:
    posted = 0
    while True:
        time.sleep(_INTERVAL)
        if path.exists() and (changed := path.stat().st_mtime_ns) != posted:
            posted = changed
            post(path)
