// A job's dashboard: the header, and the tabs under it.

import { chartsView } from "./charts.js";
import { badge, confirming, notice, toneOf } from "./controls.js";
import { arrange, fill, h, roving, setText } from "./dom.js";
import { lineElement, logView } from "./log.js";
import { detailsPage, failurePage, imageElement, stacksPage } from "./pages.js";
import { ranksView } from "./ranks.js";

function headerView(panel, showStacks) {
  const [status, name, facts] = [h("span", { role: "status" }), h("h3"), h("span", { class: "faint facts" })];
  const stacks = h("button", { onclick: showStacks, title: "Show where every rank is now" }, "Stacks");
  const detach = h(
    "button",
    { onclick: () => panel.ask("detach"), title: "End the cell, and let the job carry on" },
    "Detach",
  );
  const stop = confirming("Stop", () => panel.ask("stop"));
  const [filled, pace, percent] = [h("div"), h("span"), h("span")];
  const progress = h("div", { class: "progress", role: "progressbar", "aria-label": "Steps done" }, filled);
  const under = h("div", { class: "pace" }, pace, percent);
  const top = h("div", { class: "title" }, status, name, facts, h("span", { class: "actions" }, stacks, detach, stop));
  const element = h("header", {}, top, progress, under);
  return {
    element,
    update(head) {
      const stopping = head.doing.includes("stop") && !head.finished;
      const shown = panel.closed && !head.finished ? "unknown" : stopping ? "stopping" : head.status;
      if (status.dataset.status !== shown) fill(status, badge(shown)).dataset.status = shown;
      element.className = toneOf(shown);
      setText(name, head.name);
      setText(facts, [...head.facts, head.elapsed].join(" · "));
      const live = panel.reachable && !head.finished && !stopping;
      [stop.hidden, detach.hidden, stacks.hidden] = [
        !live,
        !live || !head.blocking,
        !live || head.status !== "running",
      ];
      progress.hidden = head.fraction === null;
      progress.setAttribute("aria-valuenow", Math.floor(head.fraction * 100));
      filled.style.width = `${head.fraction * 100}%`;
      setText(pace, [head.waiting, ...head.pace].filter(Boolean).join(" · "));
      setText(percent, progress.hidden ? "" : `${Math.floor(head.fraction * 100)}%`);
      under.hidden = !pace.textContent;
    },
  };
}

function overview(nodes, showLog) {
  const [ranks, charts] = [ranksView(nodes, showLog), chartsView()];
  const [images, tail] = [h("div", { class: "images" }), h("div", { class: "log tail" })];
  const pictures = h("section", {}, h("div", { class: "bar" }, h("h4", {}, "Images")), images);
  let drawn = new Map();
  const value = h("section", { class: "value" });
  return {
    element: h("div", {}, ranks.element, charts.element, pictures, tail, value),
    update(parts, changed) {
      if (changed.has("value")) {
        fill(value, parts.value ? h("pre", { tabindex: 0 }, parts.value) : []).hidden = !parts.value;
      }
      if (changed.has("ranks")) ranks.update(parts.ranks);
      if (changed.has("charts")) charts.update(parts.charts);
      const shown = parts.images ?? [];
      const labelled = shown.some((image) => image.rank > 0);
      drawn = new Map(shown.map((image) => [image.key, drawn.get(image.key) ?? imageElement(image, labelled)]));
      arrange(images, [...drawn.values()]);
      pictures.hidden = !shown.length;
      if (changed.has("log") || changed.has("bars") || changed.has("charts")) {
        const most = parts.charts.length ? 5 : 20;
        const lines = [...(parts.log?.lines ?? []).slice(-most), ...parts.bars.map(([rank, text]) => ({ rank, text }))];
        fill(
          tail,
          lines.slice(-most).map((line) => lineElement(line, nodes > 1)),
        ).hidden = !lines.length;
      }
    },
  };
}

/** A page that is drawn again from nothing whenever what it shows has changed. */
function simplePage(inputs, draw) {
  const element = h("div", { class: "plain" });
  let drawn;
  return {
    element,
    update(parts) {
      const given = inputs(parts);
      if (JSON.stringify(given) !== drawn) fill(element, draw(...given));
      drawn = JSON.stringify(given);
    },
  };
}

export function jobView(panel) {
  const nodes = panel.parts.ranks.length;
  const showStacks = () => {
    panel.ask("stacks");
    select("Stacks");
  };
  const showLog = (rank) => {
    select("Logs");
    pages.Logs.choose(rank);
    tabs.Logs.focus();
  };
  const retried = (parts) => parts.head.retried;
  const pages = {
    Failure: simplePage((parts) => [parts.failures, retried(parts), parts.head.raises && parts.head.finished], failurePage),
    Overview: overview(nodes, showLog),
    Logs: logView(nodes),
    Stacks: simplePage((parts) => [parts.stacks, parts.head.doing.includes("stacks")], stacksPage),
    Details: simplePage((parts) => [parts.details], detailsPage),
  };
  const tabs = {};
  for (const name of Object.keys(pages)) {
    tabs[name] = h("button", { role: "tab", "data-page": name, onclick: () => select(name) }, name);
  }
  const header = headerView(panel, showStacks);
  const [notices, body] = [
    h("div", { class: "notices", "aria-live": "polite" }),
    h("div", { class: "body", role: "tabpanel" }),
  ];
  const tablist = roving(h("div", { role: "tablist" }, Object.values(tabs)), (tab) => select(tab.dataset.page));
  let [current, failed, noticed] = [null, false, ""];

  function select(name) {
    current = name;
    for (const [each, tab] of Object.entries(tabs)) {
      tab.setAttribute("aria-selected", String(each === name));
      tab.tabIndex = each === name ? 0 : -1;
    }
    tabs[name].hidden = false;
    body.setAttribute("aria-label", name);
    arrange(body, [pages[name].element]);
    pages[name].update(panel.parts, new Set(Object.keys(panel.parts)));
  }

  function drawNotices({ head, notices: said }) {
    const cut = { kind: "note", text: `This view is no longer live. To watch the job again, run ${head.attach}` };
    const all = panel.closed && !head.finished ? [cut] : said;
    const look = JSON.stringify([all, panel.reachable]);
    if (look === noticed) return;
    noticed = look;
    const button = () => h("button", { onclick: panel.reachable ? showStacks : () => select("Stacks") }, "Show stacks");
    fill(
      notices,
      all.map((each) => notice(each, each.kind === "stall" && button())),
    );
  }

  return {
    element: h(
      "div",
      { class: "card job", style: `--digits: ${String(nodes - 1).length}ch` },
      header.element,
      notices,
      tablist,
      body,
    ),
    update(parts, changed) {
      header.update(parts.head);
      drawNotices(parts);
      const justFailed = parts.head.status === "failed" && !failed && parts.failures.length > 0;
      failed ||= justFailed;
      tabs.Failure.hidden = !failed && !(retried(parts) && parts.failures.length);
      setText(tabs.Failure, failed ? "Failure" : "Attempts");
      tabs.Stacks.hidden = !parts.stacks.length && current !== "Stacks";
      if (justFailed || !current) select(justFailed ? "Failure" : "Overview");
      else pages[current].update(parts, changed);
    },
  };
}
