"""Pieces of static HTML. An untrusted notebook keeps only plain tags, simple inline styles and images.

Colours are either inherited or legible on white and on black.
"""

import html
import json
from collections.abc import Iterable, Sequence

from ..history.lines import TERMINAL_CODES

GREY = "#858b94"
RED = "#e5484d"
AMBER = "#d98a0b"
BLUE = "#3b82f6"
GREEN = "#1fa463"
RULE = "1px solid rgba(128,128,128,0.3)"

_STATUS = {
    "running": ("▶", BLUE),
    "succeeded": ("✓", GREEN),
    "done": ("✓", GREEN),
    "failed": ("✕", RED),
    "cancelled": ("■", GREY),
    "stopped": ("■", GREY),
    "deleted": ("■", GREY),
}


def plain(text: str) -> str:
    """The text without terminal codes."""
    return TERMINAL_CODES.sub("", text)


def text(value: object, most: int = 300) -> str:
    """Any value as HTML that takes about `most` bytes of a notebook file, or fewer. Keeps both ends."""
    whole = plain(str(value))
    keep = len(whole)
    escaped = html.escape(whole)
    while (size := weight(escaped)) > most and keep:
        keep = min(keep * most // size, keep - 1)
        escaped = html.escape(f"{whole[: keep // 2]}…{whole[len(whole) - keep // 2 :]}")
    return escaped


def weight(piece: str) -> int:
    """The most that a piece adds to a notebook file, where each line is a JSON string of its own."""
    return len(json.dumps(piece)) + 12 * piece.count("\n")


def within(pieces: Iterable[str], most: int) -> list[str]:
    """As many of the first pieces as fit."""
    kept = []
    for piece in pieces:
        if (most := most - weight(piece)) < 0:
            break
        kept.append(piece)
    return kept


def card(*sections: str) -> str:
    style = f"border:{RULE};border-radius:8px;padding:10px 14px;font-size:13px;line-height:1.5"
    return f'<div style="{style}">{"".join(sections)}</div>'


def block(inner: str, style: str = "") -> str:
    return f'<div style="margin-top:8px;{style}">{inner}</div>' if inner else ""


def faint(inner: str) -> str:
    return f'<span style="color:{GREY}">{inner}</span>'


def status(name: str) -> str:
    glyph, colour = _STATUS.get(name, ("○", AMBER))
    return f'<b style="color:{colour};white-space:nowrap">{glyph}&#xfe0e; {text(name.capitalize())}</b>'


def callout(inner: str, colour: str) -> str:
    return block(inner, f"border-left:3px solid {colour};padding:2px 10px;white-space:pre-wrap")


def code(inner: str) -> str:
    style = "margin:8px 0 0;padding:8px 10px;background-color:rgba(128,128,128,0.09);border-radius:6px"
    return f'<pre style="{style};font-size:12px;white-space:pre-wrap">{inner}</pre>' if inner else ""


def row(cells: Sequence[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells) + "</tr>"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]], most: int) -> str:
    """As many rows as fit in `most` bytes, and a count of the others."""
    kept = within(map(row, rows), most)
    rest = faint(f"and {len(rows) - len(kept):,} more") if len(kept) < len(rows) else ""
    inner = f'<table style="margin:0"><thead>{row(heads, "th")}</thead><tbody>{"".join(kept)}</tbody></table>'
    return block(inner + rest, "overflow-x:auto")
