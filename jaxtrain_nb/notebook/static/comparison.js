// Several jobs: a table of what differs, which is also the legend of their charts.

import { chartsView } from "./charts.js";
import { badge, notice, swatch } from "./controls.js";
import { arrange, fill, h, plural } from "./dom.js";

export function comparisonView(panel) {
  const { rows } = panel.parts.summary;
  const boxes = rows.map(() => h("input", { type: "checkbox", checked: true, onchange: () => charts.draw() }));
  const charts = chartsView((line) =>
    rows.some((row, index) => boxes[index].checked && row.colour === line.colour && row.dash === line.dash),
  );
  const names = rows.map((row, index) =>
    h("th", { scope: "row" }, h("label", {}, boxes[index], swatch(row), row.name)),
  );
  const lines = names.map((name) => h("tr", {}, name));
  const [head, notices] = [h("tr"), h("div", { class: "notices" })];
  const title = h("header", {}, h("div", { class: "title" }, h("h3", {}, `${plural(rows.length, "job")} compared`)));
  const table = h("div", { class: "wide" }, h("table", {}, h("thead", {}, head), h("tbody", {}, lines)));
  return {
    element: h("div", { class: "card comparison" }, title, notices, table, h("div", { class: "body" }, charts.element)),
    update(parts, changed) {
      fill(
        notices,
        parts.notices.map((each) => notice(each)),
      );
      if (changed.has("summary")) {
        fill(
          head,
          parts.summary.heads.map((text) => h("th", { scope: "col" }, text)),
        );
        parts.summary.rows.forEach((row, index) => {
          arrange(lines[index], [names[index], ...[badge(row.status), ...row.cells].map((cell) => h("td", {}, cell))]);
        });
      }
      if (changed.has("charts")) charts.update(parts.charts);
    },
  };
}
