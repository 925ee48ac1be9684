// The arithmetic of charts: points, smoothing, axes and their labels.

import type { Line } from "../protocol";

export interface Point {
  first: number;
  last: number;
  step: number;
  mean: number | null;
  value: number | null;
  low: number | null;
  high: number | null;
  bad: number;
  badKind: string;
}

export type Scale = ((value: number) => number) & { ticks: number[] };

export function numberText(value: number, digits = 4) {
  if (value === 0) return "0";
  const size = Math.abs(value);
  if (size >= 1e6 || size < 1e-3) return Number(value.toPrecision(digits)).toExponential().replace("e+", "e");
  return String(Number(value.toPrecision(Math.max(digits, Math.ceil(Math.log10(size))))));
}

export function stepText(step: number) {
  const [unit, suffix] = Math.abs(step) >= 1e6 ? [1e6, "M"] : Math.abs(step) >= 1e4 ? [1e3, "k"] : [1, ""];
  return `${Number((step / unit).toPrecision(12))}${suffix}`;
}

/** The compact points as objects. `value` is a moving average that does not lean towards zero. */
export function pointsOf(line: Line, smoothing: number): Point[] {
  let [sum, weight] = [0, 0];
  return line.points.map((point) => {
    const [first, last, mean, low, high, bad, badKind = ""] =
      point.length === 2 ? ([point[0], point[0], point[1], point[1], point[1], 0, ""] as const) : point;
    if (mean !== null) [sum, weight] = [sum * smoothing + mean, weight * smoothing + 1];
    return {
      first,
      last,
      step: (first + last) / 2,
      mean,
      value: mean === null ? null : sum / weight,
      low,
      high,
      bad,
      badKind,
    };
  });
}

function evenTicks(low: number, high: number, count: number, least: number) {
  const rough = Math.max((high - low) / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5, 10].find((factor) => power * factor >= rough * 0.9) ?? 20);
  const first = Math.ceil(low / gap);
  const length = Math.min(Math.floor(high / gap) - first + 1, 30);
  return Array.from({ length }, (_, index) => (first + index) * gap);
}

function logTicks(low: number, high: number, count: number) {
  if (high / low < 6) return evenTicks(low, high, count, 0);
  const [from, to] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const decades = Math.log10(high / low);
  const factors = decades * 3 <= count + 1 ? [1, 2, 5] : decades * 2 <= count + 1 ? [1, 3] : [1];
  const ticks = [];
  for (let power = from; power <= to; power += Math.ceil(decades / (count + 1))) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

/** A function from values to pixels, with its `ticks`. `whole` keeps the ticks to whole numbers. */
export function scale(
  values: number[],
  start: number,
  end: number,
  { count = 5, log = false, whole = false, padding = 0 },
): Scale {
  const [into, back] = log ? [Math.log10, (value: number) => 10 ** value] : [Number, Number];
  let low = into(values.reduce((a, b) => Math.min(a, b), values[0] ?? 1));
  let high = into(values.reduce((a, b) => Math.max(a, b), values[0] ?? 1));
  const flat = high - low <= Math.abs(high) * 1e-12;
  const margin = flat ? (whole || !low ? 1 : Math.abs(low) / 10) : (high - low) * padding;
  [low, high] = [low - margin, high + margin];
  const place = (value: number) => Math.round(10 * (start + ((into(value) - low) / (high - low)) * (end - start))) / 10;
  place.ticks = log ? logTicks(back(low), back(high), count) : evenTicks(low, high, count, whole ? 1 : 0);
  return place;
}
