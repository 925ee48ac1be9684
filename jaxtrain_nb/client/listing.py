"""Jobs and warm nodes as plain rows, for the jobs table and the command line."""

import time
from collections.abc import Mapping
from typing import Any

from ..history.journal import Journal
from ..history.kept_bundles import KEPT
from ..protocol.errors import JaxtrainError, JobNotFound
from ..protocol.wording import duration_text, number_text, table
from . import api, warm_nodes
from .job import Job

Row = dict[str, Any]
WARM_NODES = "warm nodes"
_FACTS = ("name", "id", "backend", "nodes", "created", "idle_timeout", "session", "sweep", "resumes")

# Unfinished jobs are held, so that listing again folds only their new records.
_watched: list[Job] = []


def rows(options: Mapping[str, Any]) -> list[Row]:
    """Newest first. `options` are those of `jt.jobs`."""
    jobs = api.jobs_and_warm_nodes(options)
    found, unfinished = [], []
    for job in jobs:
        try:
            its_row = row(job)
        except JobNotFound:  # Deleted meanwhile.
            continue
        except Exception as error:  # No one job may spoil the list.
            found.append(unreadable(job, error))
            continue
        if is_shown(its_row):
            found.append(its_row)
        if its_row["ended"] is None:
            unfinished.append(job)
    _watched[:] = unfinished
    return found


def is_shown(row: Row) -> bool:
    """Warm nodes are listed for as long as this user's next job could run on them."""
    return row["kind"] != WARM_NODES or not (row["ended"] or row.get("found"))


def row(job: Job) -> Row:
    """`problem` says why the status may be out of date. A paused session `waits` somewhere."""
    summary = job.feed.summary()
    found = facts(job) | {
        "status": summary.status.value,
        "started": summary.started,
        "ended": summary.ended,
        "step": summary.step,
        "metrics": summary.metrics,
        "means": summary.means,
        "can_rerun": bool(summary.ended) and is_kept(job.feed.journal),
    }
    if summary.paused is not None and (waits := job.feed.paused_note()):
        found |= {"status": "paused", "waits": waits}
    if job.record.is_warm and not summary.ended:
        status, note = warm_nodes.activity(job.feed)
        found |= {"status": status, "note": note}
    return found | {"problem": str(job.feed.problem) if job.feed.problem else None}


def is_kept(journal: Journal) -> bool:
    """Whether the job's code and values are still there, for it to be run again."""
    return (journal.folder / KEPT).exists()


def facts(job: Job) -> Row:
    record = job.record
    known = {
        "kind": "session" if record.is_session else "job",
        **{name: getattr(record, name) for name in _FACTS},
        "namespace": record.location.get("namespace"),
        "options": record.line,
    }
    if record.sweep:
        known["arguments"] = record.arguments
    if record.is_warm:
        known |= {"kind": WARM_NODES, "idle_timeout": None, "found": job.feed.journal.was_found}
    return known


def unreadable(job: Job, error: Exception) -> Row:
    problem = f"The records of {job.name} cannot be read ({error}). `jaxtrain delete --force` removes it."
    unknown = dict.fromkeys(("started", "ended", "step"))
    return {**facts(job), "status": "unknown", **unknown, "metrics": {}, "problem": problem}


def ours_that_ended(options: Mapping[str, Any], before: float) -> list[str]:
    """Not a paused session, nor a job that was only found on a cluster and may be someone else's."""
    old = (each for each in rows(options) if each["ended"] and each["ended"] < before)
    # Sessions come last, since deleting one takes its cells too.
    ordered = sorted(old, key=lambda each: each["kind"] == "session")
    ended = [each["name"] for each in ordered if each["status"] != "paused"]
    return [name for name in ended if (journal := Journal.find(name)) and not journal.was_found]


def cancel(name: str, options: Mapping[str, Any]) -> None:
    """Stop the job, or the warm nodes, of that name."""
    api.attach(name, **options).cancel()


def delete(name: str, options: Mapping[str, Any], force: bool = False) -> None:
    """Remove the job or the warm nodes of that name. With `force`, a backend that is gone is no obstacle."""
    job = api.attach(name, **options)
    try:
        job.delete()
    except Exception as error:
        if not force:
            raise JaxtrainError(
                f"{error} If that cannot be mended, --force removes the record of {name} here."
            ) from error
        job.feed.journal.remove()


def as_text(found: list[Row]) -> str:
    if not found:
        return "There are no jobs."
    now = time.time()
    lines = [("NAME", "STATUS", "BACKEND", "NODES", "AGE", "TOOK", "PROGRESS")]
    for each in found:
        progress = [] if each["step"] is None else [f"step {each['step']}"]
        progress += filter(None, [each.get("note")])
        progress += [f"{name} {number_text(value)}" for name, value in list(each["metrics"].items())[:3]]
        lines.append(
            (
                each["name"],
                each["status"] + ("" if each["kind"] == "job" else f" ({each['kind']})"),
                each["backend"],
                str(each["nodes"]),
                duration_text(max(now - each["created"], 0)),
                duration_text(max(each["ended"] - each["created"], 0)) if each["ended"] else "",
                "  ".join(progress),
            )
        )
    problems = dict.fromkeys(each["problem"] for each in found if each["problem"])
    notes = [each["waits"] for each in found if "waits" in each]
    notes += [f"A status may be out of date: {problem}" for problem in problems]
    return "\n".join([table(lines), *notes])
