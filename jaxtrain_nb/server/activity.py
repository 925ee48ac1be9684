"""Counts local jobs as the server's activity, so that JupyterHub does not cull a server that is training."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from anyio import to_thread
from tornado.ioloop import PeriodicCallback

from ..history.journal import Journal
from ..protocol.files import is_locked

_INTERVAL_MS = 10_000


def keep_reporting(settings: dict[str, Any]) -> None:
    """`settings` are those of the server's web application."""

    async def report() -> None:
        if await to_thread.run_sync(_has_local_job):
            settings["last_activity_times"]["jaxtrain"] = datetime.now(UTC)

    PeriodicCallback(report, _INTERVAL_MS).start()


def _has_local_job() -> bool:
    """An idle session counts, until it pauses by itself."""
    return any(is_locked(Path(folder, "alive")) for folder in Journal.folders())
