// A grid of charts, with the controls that they share.

import { chartView } from "./chart.js";
import { swatch, toggle } from "./controls.js";
import { arrange, fill, h, setText } from "./dom.js";

/** `showing(line)` chooses among the lines. */
export function chartsView(showing = () => true) {
  let charts = [];
  const views = new Map();
  const smoothing = h("input", { type: "range", min: 0, max: 0.98, step: 0.02, value: 0, oninput: () => draw() });
  const amount = h("span", { class: "amount" });
  const apart = toggle("Ranks apart", () => draw());
  const [legend, grid] = [h("div", { class: "legend" }), h("div", { class: "charts" })];
  const bar = h("div", { class: "bar" }, h("h4", {}, "Metrics"), h("label", {}, "Smoothing", smoothing, amount), apart);
  const element = h("section", { hidden: true }, bar, legend, grid);

  function draw() {
    element.hidden = !charts.length;
    apart.hidden = !charts.some((chart) => chart.apart.length);
    setText(amount, smoothing.valueAsNumber.toFixed(2));
    const named = new Map();
    const seen = new Map();
    const elements = charts.map((chart) => {
      // Long names are cut, and may then be alike.
      seen.set(chart.name, (seen.get(chart.name) ?? 0) + 1);
      const key = `${seen.get(chart.name)} ${chart.name}`;
      if (!views.has(key)) views.set(key, chartView());
      const separate = apart.pressed && chart.apart.length > 0;
      views.get(key).update(chart, (separate ? chart.apart : chart.lines).filter(showing), smoothing.valueAsNumber);
      if (separate) named.set(chart.name, chart);
      return views.get(key).element;
    });
    arrange(grid, elements);
    fill(legend, legends([...named.values()]));
  }

  return {
    element,
    draw,
    update(latest) {
      charts = latest;
      draw();
    },
  };
}

/** One legend for all the charts that show the same ranks. */
function legends(charts) {
  const groups = new Map();
  for (const chart of charts) {
    const key = chart.apart.map((line) => line.label).join();
    groups.set(key, [...(groups.get(key) ?? []), chart]);
  }
  return [...groups.values()].map((group) => {
    const { apart, ranks } = group[0];
    return h(
      "div",
      {},
      groups.size > 1 && h("b", {}, group.map((chart) => chart.name).join(", ")),
      apart.length < ranks && h("span", { class: "faint" }, `The ${apart.length} most unusual of ${ranks} ranks:`),
      apart.map((line) => h("span", {}, swatch(line), line.label)),
    );
  });
}
