// A grid of charts, with the controls that they share.

import type { Chart, Line } from "../protocol";
import { chartView } from "./chart";
import { swatch, toggle } from "./controls";
import { arrange, fill, h, keyed, setText } from "./dom";

/** `showing(line)` chooses among the lines. */
export function chartsView(showing: (line: Line) => boolean = () => true) {
  let charts: Chart[] = [];
  const views = keyed<ReturnType<typeof chartView>>();
  const smoothing = h("input", { type: "range", min: 0, max: 0.98, step: 0.02, value: 0, oninput: () => draw() });
  const amount = h("span", { class: "amount" });
  const apart = toggle("Ranks apart", () => draw());
  const [legend, grid] = [h("div", { class: "legend" }), h("div", { class: "charts" })];
  const bar = h(
    "div",
    { class: "bar" },
    h("h4", {}, "Metrics"),
    h("label", {}, "Smoothing", smoothing, amount),
    apart.element,
  );
  const element = h("section", { hidden: true }, bar, legend, grid);

  function draw() {
    element.hidden = !charts.length;
    apart.element.hidden = !charts.some((chart) => chart.apart.length);
    setText(amount, smoothing.valueAsNumber.toFixed(2));
    const separate = (chart: Chart) => apart.pressed && chart.apart.length > 0;
    // Very long names are cut, and may then be alike.
    const keyOf = (chart: Chart) => `${charts.filter((each) => each.name === chart.name).indexOf(chart)} ${chart.name}`;
    const made = views(charts, keyOf, chartView);
    charts.forEach((chart, index) =>
      made[index].update(chart, (separate(chart) ? chart.apart : chart.lines).filter(showing), smoothing.valueAsNumber),
    );
    arrange(
      grid,
      made.map((view) => view.element),
    );
    fill(legend, legends(charts.filter(separate)));
  }

  return {
    element,
    draw,
    update(latest: Chart[]) {
      charts = latest;
      draw();
    },
  };
}

/** One legend for all the charts that show the same ranks. */
function legends(charts: Chart[]) {
  const groups = new Map<string, Chart[]>();
  for (const chart of charts) {
    const key = chart.apart.map((line) => line.label).join();
    groups.set(key, [...(groups.get(key) ?? []), chart]);
  }
  return [...groups.values()].map((group) => {
    const { apart, ranks = 0 } = group[0];
    return h(
      "div",
      {},
      groups.size > 1 && h("b", {}, group.map((chart) => chart.name).join(", ")),
      apart.length < ranks && h("span", { class: "faint" }, `The ${apart.length} most unusual of ${ranks} ranks:`),
      apart.map((line) => h("span", {}, swatch(line), line.label)),
    );
  });
}
