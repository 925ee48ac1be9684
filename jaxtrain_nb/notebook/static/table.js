// The table of jobs, and the dashboard of the one that is open.

import { badge, confirming, notice } from "./controls.js";
import { arrange, fill, h, plural, setText } from "./dom.js";

const PAGE = 12;

function rowView(panel, name) {
  const isOpen = () => panel.parts.opened?.name === name;
  const buttons = {
    open: h("button", { onclick: () => panel.ask(isOpen() ? "shut" : "open", { name }) }),
    stop: confirming("Stop", () => panel.ask("stop", { name })),
    delete: confirming("Delete", () => panel.ask("delete", { name })),
  };
  const [status, doing] = [h("td"), h("span", { class: "faint" })];
  const cells = panel.parts.heads.slice(2).map((head) => h("td", { "data-column": head }));
  const actions = h("td", { class: "row-actions" }, doing, Object.values(buttons));
  const element = h("tr", {}, h("th", { scope: "row", title: name }, name), status, cells, actions);
  return {
    element,
    update(row) {
      if (status.dataset.status !== row.status) fill(status, badge(row.status)).dataset.status = row.status;
      row.cells.forEach((text, index) => setText(cells[index], (cells[index].title = text)));
      setText(doing, row.doing ?? "");
      setText(buttons.open, isOpen() ? "Close" : "Open");
      element.classList.toggle("open", isOpen());
      for (const [action, button] of Object.entries(buttons)) {
        button.hidden = !panel.reachable || Boolean(row.doing) || !row.actions.includes(action);
      }
    },
  };
}

export function tableView(panel, liveView) {
  let [views, most, opened] = [new Map(), PAGE, null];
  const search = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter the jobs",
    oninput: () => draw(),
  });
  const more = h("button", { class: "more", onclick: () => ((most += 4 * PAGE), draw()) });
  const [count, notices, body, below] = [
    h("span", { class: "faint facts" }),
    h("div", { class: "notices" }),
    h("tbody"),
    h("div"),
  ];
  const heads = [...panel.parts.heads, ""].map((text) => h("th", { scope: "col", "data-column": text }, text));
  const rows = h("div", { class: "wide" }, h("table", {}, h("thead", {}, h("tr", {}, heads)), body), more);
  const header = h(
    "header",
    {},
    h("div", { class: "title" }, h("h3", {}, "Jobs"), count, h("span", { class: "actions" }, search)),
  );

  function draw() {
    const needle = search.value.toLowerCase();
    const all = panel.parts.rows;
    const found = all.filter((row) => [row.name, row.status, ...row.cells].join(" ").toLowerCase().includes(needle));
    const next = new Map();
    for (const row of found.slice(0, most)) {
      const key = `${row.actions.includes("open")} ${row.name}`;
      next
        .set(key, views.get(key) ?? rowView(panel, row.name))
        .get(key)
        .update(row);
    }
    views = next;
    arrange(
      body,
      [...views.values()].map((view) => view.element),
    );
    const running = all.filter((row) => row.status === "running").length;
    setText(count, all.length ? `${all.length} in all · ${running} running` : "There are no jobs.");
    setText(more, `Show ${plural(Math.min(found.length - most, 4 * PAGE), "more job")}`);
    [more.hidden, rows.hidden, search.hidden] = [found.length <= most, !all.length, !all.length];
  }

  function drawOpened() {
    const wanted = panel.parts.opened && panel.link.panel(panel.parts.opened.panel);
    if (panel.closed || (wanted ?? null) === (opened?.panel ?? null)) return;
    opened?.view?.dispose();
    fill(below);
    const shown = (opened = wanted && { panel: wanted });
    if (!wanted) return;
    const appear = () => {
      wanted.listeners.delete(appear);
      if (opened === shown && wanted.kind) fill(below, (shown.view = liveView(wanted)).element);
    };
    if (wanted.kind) return appear();
    wanted.listeners.add(appear);
    wanted.ask("resend");
  }

  return {
    element: h("div", { class: "stack" }, h("div", { class: "card jobs" }, header, notices, rows), below),
    update(parts) {
      const cut = { kind: "note", text: "This table is no longer live. Run its cell again." };
      fill(
        notices,
        (panel.closed ? [cut] : parts.notices).map((each) => notice(each)),
      );
      draw();
      drawOpened();
    },
  };
}
