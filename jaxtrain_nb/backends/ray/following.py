"""Copies a Ray job's records into its journal, and says how it ended if its driver could not."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from ...history import cells
from ...history.job_files import JobFile
from ...history.journal import Journal
from ...node.hosts.ray import ray_job
from ...protocol.errors import BackendError
from ...protocol.events import Event, decode
from ...protocol.masking import without_credentials
from ...protocol.records import Ended, Failure, Status, Waiting
from .dashboard import RayDashboard, Refused

OVER = ("SUCCEEDED", "FAILED", "STOPPED")
_PACE = 0.2
# The job's state costs the cluster more than its records, and matters only if the driver dies.
_STATE_PACE = 2.0
# So that a flood of output cannot keep the views from being drawn.
_LONGEST_TURN = 5.0
# How long a finished job's node may fail to serve its files before they count as lost.
_NODE_PATIENCE = 30.0
# The last two are what Python 3.10 makes of the runner.
_CANNOT_START = ("No module named", "python: not found", "cannot import name", "SyntaxError")
_FORGOTTEN = "The Ray cluster no longer knows this job: it was deleted there, or the cluster was restarted."


@dataclass
class RayCursor(JobFile):
    """The driver's `node`, how far its records have been read, and Ray's `state` of the job or "ended"."""

    FILE = "ray-cursor.json"

    node: str | None = None
    segment: int = 0
    offset: int = 0
    state: str | None = None

    @classmethod
    def of(cls, journal: Journal) -> Self:
        return super().of(journal) or cls()


def job_file(journal: Journal, name: str) -> str:
    return f"{ray_job.folder_name(journal.record.id)}/{name}"


class RayFollower:
    """One job. The cursor is kept in the journal, which other viewers share."""

    def __init__(self, dashboard: RayDashboard) -> None:
        self._dashboard = dashboard
        self._looked = self._asked = self._state_due = 0.0
        self._news: tuple[int, bytes] | None = None
        self._unserved_since: float | None = None

    def expect_news(self) -> None:
        self._asked = time.monotonic()

    def _rest(self) -> float:
        """Seconds until the next look is due."""
        now = time.monotonic()
        return self._looked + ray_job.pace(now - self._asked, _PACE) - now

    def wait(self, journal: Journal, seconds: float) -> None:
        """Look for records until there are some, and keep them for `sync`."""
        deadline, before = time.monotonic() + seconds, RayCursor.of(journal)
        self._news = None
        while not self._news and (left := deadline - time.monotonic()) > 0:
            if (rest := self._rest()) > 0 or not before.node or before.state == "ended":
                time.sleep(min(max(rest, 0) or _PACE, left))
                continue
            if RayCursor.of(journal) != before:  # Another viewer has read them.
                return
            with suppress(BackendError):  # `sync` will say so.
                content = self._segment(journal, before, glance=max(left, 1))
                if content.rfind(b"\n") >= before.offset:
                    self._news = (before.segment, content)
            self._looked = time.monotonic()

    def _state_overdue(self) -> bool:
        """`wait` may take every turn, and it does not see a driver die."""
        return bool(self._state_due) and time.monotonic() >= self._state_due

    def _segment(self, journal: Journal, cursor: RayCursor, glance: float | None = None) -> bytes:
        path = job_file(journal, ray_job.segment_name(cursor.segment))
        return self._dashboard.read(cursor.node or "", path, glance)

    def sync(self, journal: Journal, attempt: int) -> None:
        if not self._news and self._rest() > 0 and not self._state_overdue():
            return
        before = RayCursor.of(journal)
        cursor = replace(before)
        if cursor.state == "ended":
            self._news = None
            return
        try:
            self._advance(journal, attempt, cursor)
        finally:
            if cursor != before:
                cursor.save(journal)
            self._looked, self._news = time.monotonic(), None

    def _advance(self, journal: Journal, attempt: int, cursor: RayCursor) -> None:
        # The state is read first: if that says that the job is over, its records are complete.
        job: dict[str, Any] | None = {"status": "RUNNING"}
        if not cursor.node or time.monotonic() >= self._state_due:
            job = self._dashboard.job(journal.record.id)
            self._state_due = time.monotonic() + _STATE_PACE
            cursor.node = cursor.node or (job or {}).get("driver_node_id")
        over = job is None or job["status"] in OVER
        if job and not over and not cursor.segment + cursor.offset and job["status"] != cursor.state:
            cursor.state = job["status"]
            step = (
                "preparing the runtime environment" if job["status"] == "PENDING" else "starting the driver"
            )
            journal.append([_early_notice(journal, job, f"Ray is {step}")])
        try:
            ending = self._copy(journal, cursor, hurry=not over) if cursor.node else None
        except Refused:
            self._unserved_since = self._unserved_since or time.monotonic()
            if job and not (over and time.monotonic() > self._unserved_since + _NODE_PATIENCE):
                self._state_due = 0.0
                raise
            ending = None
        else:
            self._unserved_since = None
        if ending is None and over:
            ending = _conclude(journal, attempt, job)
        if ending:
            journal.note(ending, attempt=attempt)
            cursor.state = "ended"

    def _copy(self, journal: Journal, cursor: RayCursor, hurry: bool) -> Ended | None:
        """Append the new records. If the driver has ended the job, returns how."""
        deadline = time.monotonic() + _LONGEST_TURN
        while True:
            news, self._news = self._news, None
            content = (
                news[1] if hurry and news and news[0] == cursor.segment else self._segment(journal, cursor)
            )
            fresh = content[cursor.offset : content.rfind(b"\n") + 1]
            events = cells.sort_out(journal, filter(None, map(decode, fresh.splitlines())))
            journal.append(event for event in events if event.kind != "ended")
            for event in events:
                if isinstance(event.data, Ended):
                    return replace(event.data, at=event.time)
            if not fresh.endswith(ray_job.CONTINUED):
                cursor.offset += len(fresh)
                return None
            cursor.segment, cursor.offset = cursor.segment + 1, 0
            if hurry and time.monotonic() > deadline:
                return None


def _early_notice(journal: Journal, job: dict[str, Any], reason: str) -> Event[Waiting]:
    """Dated to the submission, by the cluster's clock, so that it never hides the driver's news."""
    seq = journal.next_seq("submission")
    return Event("submission", seq, job["start_time"] / 1000, None, 1, Waiting(reason))


def _conclude(journal: Journal, attempt: int, job: dict[str, Any] | None) -> Ended:
    """The ending of a job whose driver wrote none."""
    when = job["end_time"] / 1000 if job and job.get("end_time") else None
    if job and job["status"] == "STOPPED":
        return Ended(Status.CANCELLED, at=when)
    said = without_credentials((job or {}).get("message") or "").strip()
    if job is None:
        message = _FORGOTTEN
    elif job.get("error_type") == "RUNTIME_ENV_SETUP_FAILURE":
        message = "Ray could not prepare the job's environment. Check --pip."
    elif any(words in said for words in _CANNOT_START):
        message = (
            "The job's driver could not start. `python` on the Ray nodes must be 3.11 or later, "
            "with ray[default,train,data] 2.61 or later."
        )
    elif job["status"] == "SUCCEEDED":
        message = (
            "Ray says that the job succeeded, but its records and results are gone with the driver's node."
        )
    else:
        message = "The job's driver died, and Ray stopped its workers."
    journal.note(Failure("ray", message, said[-4000:]), attempt=attempt)
    return Ended(Status.FAILED, at=when)
