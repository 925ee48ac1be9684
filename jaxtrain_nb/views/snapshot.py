"""A job's state in the words and numbers that the live view and the static view both show."""

import re
import shlex
import time
from collections import Counter
from typing import Any

from ..client import resumptions
from ..history.failures import causes
from ..history.record import JobRecord
from ..history.state import MOST_METRICS, JobState, RankState
from ..options import values
from ..protocol.records import Doing
from ..protocol.wording import duration_text, name_ranks, plural, size_text
from . import changes
from .ending import NOTHING, Ending

_MOST_FAILURES = 6
_MOST_STACKS = 16
_NOTICE_LENGTH = 1500


def clip(text: str, most: int) -> str:
    """Both ends of a long text: a traceback starts in the user's cell and ends with the error."""
    return text if len(text) <= most else f"{text[: most // 2]}\n[…]\n{text[-most // 2 :]}"


def brief_head(record: JobRecord, status: str, ended: float | None) -> dict[str, Any]:
    """As much of the header as needs none of the job's history."""
    elapsed = max((ended or time.time()) - record.created, 0)
    facts = [record.backend, plural(record.nodes, "node")]
    return {
        "id": record.id,
        "name": record.name,
        "nodes": record.nodes,
        "status": status,
        "finished": ended is not None,
        "facts": ["session", *facts] if record.is_session else facts,
        "retried": False,
        "elapsed": duration_text(elapsed if ended else int(elapsed)),
        "waiting": None,
        "pace": [],
        "fraction": None,
        "attach": f"`%load_ext jaxtrain_nb` and `%jaxtrain attach {shlex.quote(record.name)}`",
    }


def head(state: JobState) -> dict[str, Any]:
    record, status, step, total = state.record, state.status, state.step, state.total_steps
    brief = brief_head(record, status.value, state.ended)
    if state.attempt > 1:
        brief["facts"].append(f"attempt {state.attempt} of {max(record.retries + 1, state.attempt)}")
    # Loops count from 0 as often as from 1, and a report with no step of its own counts as one more.
    if total and step is not None and (step > total or (step == total - 1 and status == "succeeded")):
        step = total
    pace = []
    if step is not None:
        pace.append(f"step {step:,}" + (f" of {total:,}" if total else ""))
    if (rate := state.steps_per_second) and not state.stall:
        pace.append(_rate_text(rate))
        if state.seconds_left:
            pace.append(f"{duration_text(max(round(state.seconds_left), 1))} left")
    if is_idle := resumptions.is_idle(state):
        pace = ["no step trained"]
    pace += [f"resumed from step {each.step:,}" for each in state.inherited[:1]]
    if state.checkpoint is not None and (state.has_saved or not state.inherited):
        pace.append(f"checkpoint at {state.checkpoint:,}")
    return brief | {
        "retried": state.attempt > 1,
        "waiting": state.waiting and clip(state.waiting, 1000),
        "pace": pace,
        "fraction": max(step / total, 0) if total and step is not None and not is_idle else None,
    }


def _rate_text(rate: float) -> str:
    if rate < 1:
        return f"{duration_text(1 / rate)} a step"
    return f"{rate:,.0f} steps/s" if rate >= 100 else f"{rate:.3g} steps/s"


def notices(state: JobState, problems: list[str], ending: Ending = NOTHING) -> list[dict[str, str]]:
    """What should be seen unasked. `kind` is stall, retry, warning or note."""
    found = [("stall", _stall(state))] + [("warning", problem) for problem in problems]
    found += resumptions.notices(state)[:3]
    earlier = causes(state.failures, state.attempt)
    if len(earlier) > 3:
        found.append(("retry", f"{plural(len(earlier) - 3, 'earlier attempt')} failed; see Attempts."))
    found += [("retry", f"Attempt {each.attempt} failed: {each.first_line}") for each in earlier[-3:]]
    found += [("warning", message) for message in state.warnings[:4]]
    if len(state.warnings) > 4:
        found.append(("warning", f"job.events() has {plural(len(state.warnings) - 4, 'more warning')}."))
    found += [("note", message) for message in state.notes[-3:]]
    if len(state.metric_names) >= MOST_METRICS:
        found.append(("note", f"At most {MOST_METRICS} metrics are charted. job.metrics() has them all."))
    if state.status == "cancelled" and state.end_reason:
        found.append(("note", f"Cancelled: {state.end_reason}"))
    found += [("note", note) for note in ([] if ending.pulls else changes.notes(state))]
    return [{"kind": kind, "text": clip(text, _NOTICE_LENGTH)} for kind, text in found if text]


def _stall(state: JobState) -> str | None:
    """The leader says once how long it has been. From then on the view counts."""
    event = state.stalled
    if event is None:
        return None

    def counted(said: re.Match[str]) -> str:
        quiet = values.duration(said[0].replace("min", "m")) + max(time.time() - event.time, 0)
        return duration_text(int(quiet))

    return re.sub(
        r"(?<=^No progress for )(?=0?\.?[1-9])([\d.]+ (s|min|h|d) ?)+", counted, event.data.message or ""
    )


def earlier_job(record: JobRecord) -> dict[str, str]:
    """A notice of a job that the same cell started before, with its id for a Stop button."""
    text = f"This cell's earlier job, {record.name}, has not finished."
    return {
        "kind": "note",
        "text": f"{text} `%jaxtrain cancel {shlex.quote(record.name)}` stops it.",
        "job": record.id,
    }


def last_value(state: JobState) -> str:
    return clip(re.sub(r"\x1b\[[0-9;]*m", "", state.last_value or ""), 5000)


def failures(state: JobState) -> list[dict[str, Any]]:
    """The last failed attempt's errors, cause first, and then the cause of each attempt before it."""
    everything = state.failures
    last = [each for each in everything if each.attempt == everything[-1].attempt]
    earlier = causes(everything, last[0].attempt)[::-1] if last else []
    return [
        {
            "attempt": each.attempt,
            "headline": clip(each.headline, 2000 if index == 0 else 400),
            "traceback": clip(each.traceback, 12_000 if index == 0 else 2000),
            "consequence": each.consequence,
        }
        for index, each in enumerate([*last[:_MOST_FAILURES], *earlier[:30]])
    ]


def ranks(state: JobState) -> list[dict[str, Any]]:
    finished = state.status.finished
    tiles = [_rank(rank, finished) for rank in state.ranks]
    if state.stalled and state.stalled.data.held_up:
        for tile, rank in zip(tiles, state.ranks, strict=True):
            doing = rank.stack.data.doing if rank.stack else None
            if tile["phase"] == "running" and doing is not Doing.COMPUTING:
                tile["phase"] = "waiting" if doing is Doing.WITH_PEERS else "stuck"
    return tiles


def _rank(rank: RankState, finished: bool) -> dict[str, Any]:
    phase = "stopped" if finished and rank.phase not in ("done", "failed") else rank.phase
    usage, used = rank.usage, []
    if usage.cpu is not None and not finished:
        used.append(f"CPU {usage.cpu:.0f}%")
    if usage.memory is not None:
        used.append(f"RAM {size_text(usage.memory)}")
    if usage.device_memory is not None:
        limit = usage.device_memory_limit
        used.append(f"device {size_text(usage.device_memory)}" + (f" of {size_text(limit)}" if limit else ""))
    kinds = Counter(rank.devices)
    devices = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
    return {"phase": phase, "host": rank.host[:64], "devices": devices[:64], "step": rank.step, "usage": used}


def stacks(state: JobState) -> list[dict[str, str]]:
    """The latest stacks, with ranks that are in one place told once and the smallest group first."""
    groups: dict[tuple[str, str], list[RankState]] = {}
    for rank in state.ranks:
        if rank.stack:
            groups.setdefault((rank.stack.data.where, rank.stack.data.text), []).append(rank)
    ordered = sorted(groups.items(), key=lambda item: len(item[1]))
    return [
        {
            "title": f"{name_ranks(rank.rank for rank in met).capitalize()} {where}",
            "text": clip(text, 3000),
            "when": f"{duration_text(max(met[0].stack.time - state.record.created, 0))} into the job",
        }
        for (where, text), met in ordered[:_MOST_STACKS]
        if met[0].stack
    ]


def details(state: JobState) -> dict[str, Any]:
    """What was captured, and the versions on both sides."""
    record = state.record
    workers: dict[str, set[str]] = {}
    for rank in state.ranks:
        for name, version in rank.versions.items():
            workers.setdefault(name, set()).add(version)
    settings = [("Options", record.line or "the defaults"), ("Storage", record.storage)]
    settings += [(name.capitalize(), value) for name, value in record.location.items()]
    return {
        "settings": [[name, clip(value, 2000)] for name, value in settings if value],
        "arguments": [[name, clip(text, 200)] for name, text in list(record.arguments.items())[:100]],
        "captured": [
            [item["name"], item["kind"], size_text(item["size_bytes"]) if item["size_bytes"] else ""]
            for item in record.inventory
        ],
        "versions": [
            [name, record.versions.get(name, ""), ", ".join(sorted(workers.get(name, ())))]
            for name in dict.fromkeys([*record.versions, *workers])
        ],
    }
