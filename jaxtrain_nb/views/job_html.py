"""The dashboard as it is saved. Each section has a share of the 200 KB that a job may add to a notebook."""

import time
from typing import Any

from ..protocol.events import Event
from ..protocol.records import Display
from ..protocol.wording import name_ranks, plural
from . import chart_html, markup, pictures
from .markup import block, callout, faint, text

_CHARTS, _IMAGES, _LOG, _TRACEBACK = 60_000, 70_000, 10_000, 10_000
_VALUE = 6000
_TAIL_LINES = 20
_MOST_ROWS = 8


class SavedImages:
    """The newest images that fit. They are kept, since making one smaller is slow."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._html = ""

    def html(self, displays: list[Event[Display]]) -> str:
        if (keys := [pictures.key(event) for event in displays]) != self._keys:
            left, tags = _IMAGES, []
            for index, event in enumerate(reversed(displays)):
                share = left // max(min(len(displays), 3) - index, 1)
                if url := pictures.data_url(event, share) if index < 3 else _as_it_is(event, left):
                    left -= len(url)
                    style = "max-width:100%;max-height:420px;margin-right:8px"
                    tags.append(f'<img alt="Image from rank {event.rank}" style="{style}" src="{url}">')
            missing = len(displays) - len(tags)
            note = f"{plural(missing, 'more image')} did not fit in the notebook." if missing else ""
            self._keys, self._html = keys, block("".join(reversed(tags))) + block(note and faint(note))
        return self._html


def _as_it_is(event: Event[Display], most: int) -> str | None:
    return pictures.data_url(event, most) if len(event.data.content) <= most else None


def _tail(log: dict[str, Any], labelled: bool) -> list[str]:
    last = [*([rank, words] for _, rank, _, words in log["lines"]), *log["bars"]][-_TAIL_LINES:]
    shown = [f"[{rank}] {words}" if labelled else words for rank, words in last]
    earlier = log["count"] + len(log["bars"]) - len(shown)
    return [f"[{plural(earlier, 'earlier line')} in job.logs()]", *shown] if earlier else shown


def render(parts: dict[str, Any], images: str) -> tuple[str, str]:
    """The static view, as HTML and as plain text."""
    head, charts = parts["head"], parts["charts"]
    tail = _tail(parts["log"], head["nodes"] > 1)
    facts = " · ".join([*head["facts"], head["elapsed"]])
    pace = " · ".join(filter(None, [head["waiting"], *head["pace"]]))
    cause = parts["failures"][0] if parts["failures"] and head["status"] == "failed" else None
    now = time.strftime("%Y-%m-%d %H:%M %Z")
    stale = "" if head["finished"] else faint(f"As of {now}. For the latest, run {text(head['attach'], 500)}")
    html = markup.card(
        f'<div>{markup.status(head["status"])} &nbsp;<b style="font-size:15px">{text(head["name"])}</b>'
        f" &nbsp;{faint(text(facts))}</div>",
        _bar(head),
        block(text(pace, 1200)),
        *(
            callout(text(notice["text"], 1200), markup.GREY if notice["kind"] == "note" else markup.AMBER)
            for notice in parts["notices"]
        ),
        callout(f"<b>{text(cause['headline'], 2000)}</b>", markup.RED) if cause else "",
        markup.code(text(cause["traceback"], _TRACEBACK)) if cause and not head["raises"] else "",
        chart_html.render(charts, _CHARTS),
        images,
        markup.code("\n".join(text(line, _LOG // _TAIL_LINES) for line in tail)),
        markup.code(text(parts["value"], _VALUE)),
        _ranks(parts["ranks"]),
        block(stale),
    )
    lines = [f"Job {head['name']}: {head['status']} ({facts})", pace, cause["headline"] if cause else ""]
    lines += [", ".join(f"{chart['name'][:80]} {chart['last']}" for chart in charts), *tail[-10:]]
    lines += parts["value"].splitlines()[:10]
    lines += [line for notice in parts["notices"] for line in notice["text"].splitlines()]
    return html, "\n".join(markup.within((markup.plain(line)[:200] for line in lines if line), 6000))


def _bar(head: dict[str, Any]) -> str:
    if head["fraction"] is None:
        return ""
    colours = {"succeeded": markup.GREEN, "failed": markup.RED, "cancelled": markup.GREY}
    filled = f"width:{head['fraction']:.1%};background-color:{colours.get(head['status'], markup.BLUE)}"
    return block(
        f'<div style="height:4px;border-radius:2px;{filled}"></div>',
        "border-radius:2px;background-color:rgba(128,128,128,0.2)",
    )


def _ranks(ranks: list[dict[str, Any]]) -> str:
    phases: dict[str, list[int]] = {}
    for number, rank in enumerate(ranks):
        phases.setdefault(rank["phase"], []).append(number)
    summary = text("; ".join(f"{name_ranks(met)} {phase}" for phase, met in phases.items()).capitalize(), 600)
    if len(ranks) > _MOST_ROWS:
        return block(faint(summary))
    rows = [
        [str(number), markup.status(rank["phase"])]
        + [
            text(cell)
            for cell in (rank["host"], rank["devices"], "" if rank["step"] is None else rank["step"])
        ]
        for number, rank in enumerate(ranks)
    ]
    table = markup.table(["Rank", "State", "Host", "Devices", "Step"], rows, 6000)
    return block(f"<details><summary>{faint(summary)}</summary>{table}</details>")
