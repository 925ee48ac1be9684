"""Copies a Ray job's records into its journal, and says how it ended if its driver could not."""

import time
from typing import Any

from ...history.journal import Journal
from ...node.hosts.ray import ray_job
from ...protocol.events import Event, Status, decode
from ...protocol.masking import without_credentials
from .dashboard import Dashboard, Refused

OVER = ("SUCCEEDED", "FAILED", "STOPPED")
_CURSOR = "ray-cursor"
_PACE = 0.2
# The job's state costs the cluster more than its records, and matters only if the driver dies.
_STATE_PACE = 2.0
# So that a flood of output cannot keep the views from being drawn.
_LONGEST_TURN = 5.0
# How long a finished job's node may fail to serve its files before they count as lost.
_NODE_PATIENCE = 30.0
_FORGOTTEN = "The Ray cluster no longer knows this job: it was deleted there, or the cluster was restarted."


def driver_node(journal: Journal) -> str | None:
    node: str | None = (journal.load(_CURSOR) or {}).get("node")
    return node


def job_file(journal: Journal, name: str) -> str:
    return f"{ray_job.folder_name(journal.record.id)}/{name}"


class Follower:
    """One job. The cursor is kept in the journal, which other viewers share."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._due = self._state_due = 0.0
        self._unserved_since: float | None = None

    def sync(self, journal: Journal, attempt: int) -> None:
        if time.monotonic() < self._due:
            return
        before = journal.load(_CURSOR)
        cursor = dict(before or {"node": None, "segment": 0, "offset": 0, "state": None})
        if cursor["state"] == "ended":
            return
        try:
            self._advance(journal, attempt, cursor)
        finally:
            if cursor != before:
                journal.store(_CURSOR, cursor)
            self._due = time.monotonic() + _PACE

    def _advance(self, journal: Journal, attempt: int, cursor: dict[str, Any]) -> None:
        # The state is read first: if that says that the job is over, its records are complete.
        job: dict[str, Any] | None = {"status": "RUNNING"}
        if not cursor["node"] or time.monotonic() >= self._state_due:
            job = self._dashboard.job(journal.record.id)
            self._state_due = time.monotonic() + _STATE_PACE
            cursor["node"] = cursor["node"] or (job or {}).get("driver_node_id")
        over = job is None or job["status"] in OVER
        if job and not over and not cursor["segment"] + cursor["offset"] and job["status"] != cursor["state"]:
            cursor["state"] = job["status"]
            step = (
                "preparing the runtime environment" if job["status"] == "PENDING" else "starting the driver"
            )
            journal.append([_early_notice(journal, job, f"Ray is {step}")])
        try:
            ending = self._copy(journal, cursor, hurry=not over) if cursor["node"] else None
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
            journal.note("ended", attempt=attempt, **ending)
            cursor["state"] = "ended"

    def _copy(self, journal: Journal, cursor: dict[str, Any], hurry: bool) -> dict[str, Any] | None:
        """Append the new records. If the driver has ended the job, returns the data for `ended`."""
        deadline = time.monotonic() + _LONGEST_TURN
        while True:
            path = job_file(journal, ray_job.segment_name(cursor["segment"]))
            content = self._dashboard.read(cursor["node"], path) or b""
            fresh = content[cursor["offset"] : content.rfind(b"\n") + 1]
            events = [event for line in fresh.splitlines() if (event := decode(line))]
            journal.append(event for event in events if event.kind != "ended")
            for event in events:
                if event.kind == "ended":
                    return {**event.data, "at": event.time}
            if not fresh.endswith(ray_job.CONTINUED):
                cursor["offset"] += len(fresh)
                return None
            cursor.update(segment=cursor["segment"] + 1, offset=0)
            if hurry and time.monotonic() > deadline:
                return None


def _early_notice(journal: Journal, job: dict[str, Any], reason: str) -> Event:
    """Dated to the submission, by the cluster's clock, so that it never hides the driver's news."""
    seq = journal.next_seq("submission")
    return Event("submission", seq, "waiting", job["start_time"] / 1000, None, 1, {"reason": reason})


def _conclude(journal: Journal, attempt: int, job: dict[str, Any] | None) -> dict[str, Any]:
    """The ending of a job whose driver wrote none."""
    when = {"at": job["end_time"] / 1000} if job and job.get("end_time") else {}
    if job and job["status"] == "STOPPED":
        return {"status": Status.CANCELLED, **when}
    said = without_credentials((job or {}).get("message") or "").strip()
    if job is None:
        message = _FORGOTTEN
    elif job.get("error_type") == "RUNTIME_ENV_SETUP_FAILURE":
        message = "Ray could not prepare the job's environment. Check --pip."
    elif "No module named" in said or "python: not found" in said:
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
    journal.note("failure", attempt=attempt, cause="ray", message=message, traceback=said[-4000:])
    return {"status": Status.FAILED, **when}
