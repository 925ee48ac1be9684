"""Charts as SVG images. An untrusted notebook drops inline SVG, but keeps it inside an `<img>`."""

import base64
import itertools
import math
from collections.abc import Callable
from typing import Any

from . import markup
from .curves import Chart
from .markup import GREY, RED

_WIDTH, _HEIGHT = 340, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 326, 10, 148

_Scale = Callable[[float], int]


def render(charts: list[Chart], most: int) -> str:
    """As many charts as fit in `most` bytes, and the last values of the others."""
    drawn = markup.within(map(_figure, charts), most)
    rest = charts[len(drawn) :]
    others = markup.within((f"{markup.text(n['name'], 100)} <b>{n['last']}</b>" for n in rest), 10_000)
    return markup.block("".join(drawn)) + markup.block(" · ".join(others))


def _figure(chart: Chart) -> str:
    name = markup.text(chart["name"])
    note = chart["note"] and f"<div>{markup.faint(chart['note'])}</div>"
    source = _image(_WIDTH, _HEIGHT, _plot(chart["lines"]))
    return (
        f'<div style="display:inline-block;margin-right:12px;max-width:100%;width:{_WIDTH}px">'
        f"<div><b>{name}</b> {markup.faint(chart['last'])}</div>"
        f'<img alt="Chart of {name} by step" width="{_WIDTH}" style="max-width:100%" '
        f'src="{source}">{note}</div>'
    )


def swatch(line: dict[str, Any]) -> str:
    """A sample of a line, for a legend."""
    sample = f'<path d="M0 4h22" stroke-width="2.5" {_pen(line)}/>'
    return f'<img alt="" width="22" style="display:inline;margin:0" src="{_image(22, 8, sample)}">'


def _pen(line: dict[str, Any]) -> str:
    return f'stroke="{line["colour"]}" stroke-dasharray="{line["dash"] or "none"}"'


def _image(width: int, height: int, shapes: str) -> str:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" '
        f'font-size="10" text-anchor="middle" fill="{GREY}">{shapes}</svg>'
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _plot(lines: list[dict[str, Any]]) -> str:
    spans = [
        [p if len(p) > 2 else [p[0], p[0], p[1], p[1], p[1], 0] for p in line["points"]] for line in lines
    ]
    points = [point for each in spans for point in each]
    x, x_ticks = _axis([step for p in points for step in p[:2]], _LEFT, _RIGHT, least=1)
    y, y_ticks = _axis([v for p in points for v in p[3:5] if v is not None], _BOTTOM, _TOP, least=0)
    shapes = [f'<path d="M{_LEFT} {_BOTTOM}H{_RIGHT}" stroke="{GREY}"/>']
    for tick, words in y_ticks:
        shapes.append(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="{GREY}" opacity=".22"/>')
        shapes.append(f'<text x="{_LEFT - 6}" y="{y(tick) + 3}" text-anchor="end">{words}</text>')
    shapes += [f'<text x="{x(tick)}" y="{_BOTTOM + 15}">{words}</text>' for tick, words in x_ticks]
    for line, each in zip(lines, spans, strict=True):
        shapes.append(_line(line, each, x, y))
    if bad := sorted({x((p[0] + p[1]) / 2) for p in points if p[5]}):
        kind = min((p for p in points if p[5]), key=lambda p: p[0])[6]
        marks = "".join(f"M{at} {_TOP}V{_BOTTOM}" for at in bad)
        shapes.append(f'<path d="{marks}" stroke="{RED}" stroke-width="2" opacity=".45"/>')
        shapes.append(f'<text x="{bad[0]}" y="8" fill="{RED}" font-weight="bold">{kind}</text>')
    return "".join(shapes)


def _line(line: dict[str, Any], points: list[list[Any]], x: _Scale, y: _Scale) -> str:
    paths, bands = [], []
    for finite, run in itertools.groupby(points, key=lambda point: point[2] is not None):
        if finite:
            places = [(x((p[0] + p[1]) / 2), y(p[2]), y(p[3]), y(p[4])) for p in run]
            path = " ".join(f"{at} {mean}" for at, mean, _, _ in places)
            # "h0" leaves a dot where a point has no neighbour.
            paths.append(f"M{path}h0")
            if any(low - high > 2 for _, _, low, high in places):
                top = " ".join(f"{at} {high}" for at, _, _, high in places)
                bottom = " ".join(f"{at} {low}" for at, _, low, _ in reversed(places))
                bands.append(f"M{top} {bottom}Z")
    width = 5 if len(points) == 1 else 1.6
    return (
        f'<g {_pen(line)} fill="{line["colour"]}" stroke-linecap="round" stroke-linejoin="round">'
        f'<path d="{"".join(bands)}" fill-opacity=".16" stroke-opacity=".38" stroke-dasharray="none"/>'
        f'<path d="{"".join(paths)}" fill="none" stroke-width="{width}"/></g>'
    )


def _axis(values: list[float], start: int, end: int, least: float) -> tuple[_Scale, list[tuple[float, str]]]:
    """A scale from values to pixels, and its ticks, which are at least `least` apart."""
    low, high = min(values, default=0), max(values, default=1)
    if high - low < 1e-300:
        margin = least or max(abs(low) / 10, 1e-300) if low else 1
        low, high = low - margin, high + margin
    rough = max((high - low) / 5, least)
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    ticks = [n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    return (
        lambda value: round(start + (value - low) / (high - low) * (end - start)),
        [(tick, f"{tick:,.0f}" if least and abs(tick) < 1e7 else f"{tick:.6g}") for tick in ticks],
    )
