// Several jobs: a table of what differs, which is also the legend of their charts.

import type { ComparedJob, ComparisonParts, Notice } from "../protocol";
import type { Watch } from "../watch";
import { Actions } from "./actions";
import { chartsView } from "./charts";
import { badge, confirming, notice, swatch } from "./controls";
import { arrange, h, joined, keyed, redrawn, setLabel, setText } from "./dom";
import { type Host, openJob } from "./host";
import type { View } from "./mount";
import { code } from "./pages";

const textsOf = (row: ComparedJob) => [row.name, row.status, ...row.cells];

/** Its last values are those of a run that was cut short, so they do not compete with the others'. */
const isCutShort = (row: ComparedJob) => ["failed", "cancelled", "deleted"].includes(row.status);

/** Numbers by their size, before any text. Empty cells come last either way. */
function order(a: string, b: string, sign: number) {
  const [x, y] = [a, b].map((text) => Number(text.replaceAll(",", "").replace("inf", "Infinity") || NaN));
  if (!a || !b) return Number(!a) - Number(!b);
  if (isNaN(x) !== isNaN(y)) return isNaN(x) ? 1 : -1;
  return sign * (isNaN(x) ? a.localeCompare(b, "en", { numeric: true }) : Math.sign(x - y) || 0);
}

export function comparisonView(watch: Watch<ComparisonParts>, host: Host): View {
  const hidden = new Set<number>();
  let sorted = { head: "", sign: 1 };
  const actions = new Actions(watch, drawHeader);
  const charts = chartsView((line) => !hidden.has(line.index));
  const [title, facts, notices] = [h("h3"), h("span", { class: "faint facts" }), h("div", { class: "notices" })];
  const [head, body, sources] = [h("tr"), h("tbody"), h("div", { class: "plain" })];
  const stop = confirming("Stop", () => actions.ask("POST", watch.parts.title.stop ?? ""));
  const [heads, rows] = [keyed<HTMLElement>(), keyed<ReturnType<typeof rowView>>()];
  const drawNotices = redrawn(notices, (all: Notice[]) => all.map((each) => notice(each)));
  const drawSources = redrawn(sources, (all: ComparisonParts["differences"]) =>
    all.map((each) => h("details", {}, h("summary", {}, each.title), code(each.text))),
  );

  function headView(text: string) {
    const onclick = () => {
      sorted = { head: text, sign: sorted.head === text ? -sorted.sign : 1 };
      drawTable();
    };
    return h("th", { scope: "col" }, h("button", { class: "link", title: `Sort by ${text}`, onclick }, text));
  }

  function rowView(first: ComparedJob) {
    const onchange = () => {
      hidden[box.checked ? "delete" : "add"](first.index);
      charts.draw();
    };
    const box = h("input", {
      type: "checkbox",
      checked: !hidden.has(first.index),
      "aria-label": `Chart ${first.name}`,
      onchange,
    });
    const { id } = first;
    const link =
      id && h("button", { class: "link", onclick: () => openJob(host, { id, name: first.name }) }, first.name);
    const name = h("th", { scope: "row", title: first.name }, h("label", {}, box, swatch(first)), link || first.name);
    const reason = h("span", { class: "failed" });
    const explanation = h("tr", { class: "reason" }, h("td", { colspan: 1000 }, reason));
    const [status, cells, element] = [h("td"), keyed<HTMLElement>(), h("tr")];
    const drawStatus = redrawn(status, badge);
    return {
      elements: () => (reason.textContent ? [element, explanation] : [element]),
      update(row: ComparedJob) {
        setText(reason, row.reason);
        drawStatus(row.status);
        const places = cells([...row.cells.keys()], String, () => h("td"));
        places.forEach((place, index) => {
          setLabel(place, row.cells[index]);
          place.dataset.head = watch.parts.summary.heads[index + 2];
        });
        arrange(element, [name, status, ...places]);
      },
    };
  }

  function drawTable() {
    const { summary } = watch.parts;
    const column = summary.heads.indexOf(sorted.head);
    const cells = heads([...summary.heads.entries()], String, ([, text]) => headView(text));
    const way = sorted.sign > 0 ? "ascending" : "descending";
    cells.forEach((cell, index) => cell.setAttribute("aria-sort", index === column ? way : "none"));
    arrange(head, cells);
    const all = [...summary.rows];
    if (column >= 0) all.sort((a, b) => order(textsOf(a)[column], textsOf(b)[column], sorted.sign));
    if (column >= summary.first_result) all.sort((a, b) => Number(isCutShort(a)) - Number(isCutShort(b)));
    const views = rows(all, (row) => `${row.index} ${row.name} ${row.id}`, rowView);
    views.forEach((view, index) => view.update(all[index]));
    arrange(
      body,
      views.flatMap((view) => view.elements()),
    );
  }

  function drawHeader() {
    const said = watch.parts.title;
    const stopping = actions.doing("POST", said.stop ?? "");
    setText(title, said.title);
    setText(facts, joined(said.progress, stopping && "Stopping…", said.rule));
    stop.hidden = !said.stop || !watch.reachable || stopping;
    drawNotices([...actions.notices(), ...watch.parts.notices]);
  }

  const header = h("header", {}, h("div", { class: "title" }, title, facts, h("span", { class: "actions" }, stop)));
  const table = h("div", { class: "wide", tabindex: 0 }, h("table", {}, h("thead", {}, head), body));
  return {
    element: h(
      "div",
      { class: "card comparison" },
      header,
      notices,
      table,
      h("div", { class: "body" }, sources, charts.element),
    ),
    update(changed) {
      drawHeader();
      if (changed.has("summary")) drawTable();
      if (changed.has("differences")) drawSources(watch.parts.differences);
      if (changed.has("charts")) charts.update(watch.parts.charts);
    },
  };
}
