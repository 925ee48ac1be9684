// One metric's chart.

import type { Chart, Line } from "../protocol";
import { swatch, toggle } from "./controls";
import { fill, h, setLabel, setText, svg } from "./dom";
import { numberText, type Point, pointsOf, type Scale, scale, stepText } from "./scales";

const HEIGHT = 176;
const [TOP, BOTTOM] = [8, HEIGHT - 22];
const MOST_READINGS = 12;

type Drawn = Omit<Line, "points"> & { points: Point[] };
type Drawable = (value: number | null) => value is number;

/** The stretches of a line between its gaps. */
function runs(points: Point[], drawable: Drawable) {
  const found: Point[][] = [[]];
  for (const point of points) {
    if (drawable(point.value)) found[found.length - 1].push(point);
    else if (found[found.length - 1].length) found.push([]);
  }
  return found.filter((run) => run.length);
}

function lineShapes({ colour, dash, points }: Drawn, x: Scale, y: Scale, drawable: Drawable) {
  const level = (value: number | null) => (drawable(value) ? y(value) : BOTTOM);
  const path = (run: Point[], pick: (point: Point) => number | null) =>
    run.map((point) => `${x(point.step)} ${level(pick(point))}`).join("L");
  const pieces = runs(points, drawable);
  // The band holds every value that was reported, so that thinning and smoothing hide no spike.
  const band = pieces.map((run) => `M${path(run, (p) => p.high)}L${path([...run].reverse(), (p) => p.low)}Z`);
  const dotted = points.length <= 24 ? pieces.flat() : pieces.filter((run) => run.length === 1).flat();
  return [
    svg("path", { class: "band", d: band.join(""), fill: colour, stroke: colour }),
    svg("path", {
      class: "line",
      d: pieces.map((run) => `M${path(run, (p) => p.value)}`).join(""),
      stroke: colour,
      "stroke-dasharray": dash || null,
    }),
    dotted.map((point) => svg("circle", { cx: x(point.step), cy: level(point.value), r: 2.3, fill: colour })),
  ];
}

function badShapes(points: Point[], x: Scale, right: number) {
  const bad = points.filter((point) => point.bad).sort((a, b) => a.step - b.step);
  const places = [...new Set(bad.map((point) => Math.round(x(point.step))))];
  if (!places.length) return [];
  const first = Math.min(...places);
  const flipped = first > right - 36;
  return [
    svg("path", { class: "bad", d: places.map((at) => `M${at} ${TOP}V${BOTTOM}`).join("") }),
    svg(
      "text",
      { class: "bad-label", x: first + (flipped ? -5 : 5), y: TOP + 10, "text-anchor": flipped ? "end" : "start" },
      bad[0].badKind,
    ),
  ];
}

function reading({ line, point }: { line: Drawn; point: Point }, smoothed: boolean, labelled: boolean) {
  const range =
    !labelled && point.low !== point.high && `${numberText(point.low ?? 0)} to ${numberText(point.high ?? 0)}`;
  const notes = [
    smoothed && point.mean !== null && `raw ${numberText(point.mean)}`,
    range,
    point.bad > Number(point.value === null) && `${point.bad} × ${point.badKind}`,
  ];
  return h(
    "div",
    {},
    swatch(line),
    labelled && h("span", {}, line.label),
    h("b", {}, point.value === null ? point.badKind : numberText(point.value, 5)),
    h("span", { class: "faint" }, notes.filter(Boolean).join(", ")),
  );
}

export function chartView() {
  let lines: Drawn[] = [];
  let pointer: number | null = null;
  let [smoothing, width, x, y] = [0, 0, scale([], 0, 1, {}), scale([], 0, 1, {})];
  const [name, last, note] = [h("b"), h("span", { class: "last" }), h("span", { class: "faint" })];
  const log = toggle("log", () => draw());
  const [shapes, cursor] = [svg("g"), svg("g")];
  const tip = h("div", { class: "tip", role: "status", hidden: true });
  const plot = svg("svg", { height: HEIGHT, tabindex: 0, role: "img" }, shapes, cursor);
  const remark = h("p", { class: "faint remark" });
  const element = h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, name, last, note, log.element),
    plot,
    remark,
    tip,
  );
  const drawable = (value: number | null): value is number => value !== null && (!log.pressed || value > 0);

  function draw() {
    if (!width) return;
    const points = lines.flatMap((line) => line.points);
    const values = points.flatMap((point) => [point.low, point.high, point.value]).filter(drawable);
    y = scale(values, BOTTOM, TOP, { count: 5, log: log.pressed, padding: 0.05 });
    const labels = y.ticks.map((tick) => numberText(tick, 7));
    const [left, right] = [Math.max(4, ...labels.map((text) => text.length)) * 6.2 + 8, width - 12];
    const steps = points.flatMap((point) => [point.first, point.last]);
    x = scale(steps, left, right, { count: Math.max((right - left) / 70, 2), whole: true });
    fill(
      shapes,
      svg("path", {
        class: "grid",
        d: y.ticks.map((tick) => `M${left} ${Math.round(y(tick)) + 0.5}H${right}`).join(""),
      }),
      svg("path", {
        class: "axis",
        d: `M${left} ${BOTTOM + 0.5}H${right}${x.ticks.map((tick) => `M${x(tick)} ${BOTTOM}v4`).join("")}`,
      }),
      y.ticks.map((tick, index) => svg("text", { class: "y", x: left - 6, y: y(tick) + 3.5 }, labels[index])),
      x.ticks.map((tick) => svg("text", { class: "x", x: x(tick), y: BOTTOM + 16 }, stepText(tick))),
      badShapes(points, x, right),
      lines.map((line) => lineShapes(line, x, y, drawable)),
    );
    const hidden = log.pressed && points.some((point) => point.low !== null && point.low <= 0);
    setText(note, hidden ? "values ≤ 0 are left out" : "");
    point(pointer);
  }

  const nearest = (points: Point[], pixel: number) =>
    points.reduce((a, b) => (Math.abs(x(b.step) - pixel) < Math.abs(x(a.step) - pixel) ? b : a));

  /** Show the values nearest to a pixel; null hides them. */
  function point(pixel: number | null) {
    pointer = pixel;
    const drawn = lines.filter((line) => line.points.length);
    tip.hidden = pixel === null || !drawn.length;
    if (pixel === null || tip.hidden) {
      fill(cursor);
      return;
    }
    const all = drawn.map((line) => ({ line, point: nearest(line.points, pixel) }));
    const chosen = nearest(
      all.map((each) => each.point),
      pixel,
    );
    const at = x(chosen.step);
    const found = all.filter(
      ({ line }) => line.points[0].first <= chosen.last && line.points[line.points.length - 1].last >= chosen.first,
    );
    found.sort((a, b) => (b.point.value ?? Infinity) - (a.point.value ?? Infinity));
    const dots = found.filter((each) => drawable(each.point.value));
    fill(
      cursor,
      svg("path", { class: "axis", d: `M${at} ${TOP}V${BOTTOM}` }),
      dots.map(({ line, point }) =>
        svg("circle", { class: "dot", cx: x(point.step), cy: y(point.value ?? 0), r: 4, fill: line.colour }),
      ),
    );
    const steps = chosen.first === chosen.last ? `step ${chosen.first}` : `steps ${chosen.first} to ${chosen.last}`;
    fill(
      tip,
      h("div", { class: "faint" }, steps),
      found.slice(0, MOST_READINGS).map((each) => reading(each, smoothing > 0, lines.length > 1)),
      found.length > MOST_READINGS && h("div", { class: "faint" }, `and ${found.length - MOST_READINGS} more`),
    );
    const beside = at > width / 2 ? at - 12 - tip.offsetWidth : at + 12;
    tip.style.left = `${Math.max(0, Math.min(beside, width - tip.offsetWidth))}px`;
  }

  plot.addEventListener("pointermove", (event) => point(event.clientX - plot.getBoundingClientRect().left));
  plot.addEventListener("pointerleave", () => point(null));
  plot.addEventListener("blur", () => point(null));
  plot.addEventListener("keydown", (event) => {
    const places = [...new Set(lines.flatMap((line) => line.points.map((each) => x(each.step))))].sort((a, b) => a - b);
    const moves: Record<string, number | null | undefined> = {
      ArrowLeft: places.findLast((at) => at < (pointer ?? Infinity)) ?? places[0],
      ArrowRight: places.find((at) => at > (pointer ?? -Infinity)) ?? places.at(-1),
      Home: places[0],
      End: places.at(-1),
      Escape: null,
    };
    const move = moves[event.key];
    if (move === undefined) return;
    event.preventDefault();
    point(move);
  });
  new ResizeObserver(([entry]) => {
    if (!entry.contentRect.width || entry.contentRect.width === width) return;
    width = entry.contentRect.width;
    draw();
  }).observe(element);

  return {
    element,
    update(chart: Chart, shown: Line[], weight: number) {
      smoothing = weight;
      lines = shown.map((line) => ({ ...line, points: pointsOf(line, smoothing) }));
      setLabel(name, chart.name);
      setText(last, chart.last);
      setText(remark, chart.note);
      element.dataset.metric = chart.name;
      log.element.setAttribute("aria-label", `Log scale for ${chart.name}`);
      plot.setAttribute("aria-label", `${chart.name} by step. The arrow keys read its values.`);
      draw();
    },
  };
}
