// The log: filtered and searched here, in the lines that the page holds.

import { coloured, withoutCodes } from "./ansi.js";
import { toggle } from "./controls.js";
import { arrange, h, plural, setText } from "./dom.js";

const PAGE = 300;

export function lineElement({ rank, stderr, text }, labelled, needle = "") {
  const label = labelled && h("span", { class: "who", title: `rank ${rank}` }, String(rank));
  return h(
    "div",
    { class: stderr ? "row stderr" : "row" },
    label,
    h("span", { class: "text" }, coloured(text, needle)),
  );
}

export function logView(nodes) {
  let [log, bars, most] = [{ lines: [], counts: [] }, [], PAGE];
  let elements = new WeakMap();
  const refilter = () => {
    [elements, most] = [new WeakMap(), PAGE];
    draw();
    scroller.scrollTop = scroller.scrollHeight;
  };
  const options = Array.from({ length: nodes }, (_, rank) => h("option", { value: rank }, `Rank ${rank}`));
  const rank = h(
    "select",
    { "aria-label": "Rank", hidden: nodes === 1, onchange: refilter },
    h("option", { value: "" }, "All ranks"),
    options,
  );
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the log",
    oninput: refilter,
  });
  const follow = toggle("Follow", (down) => down && draw(), true);
  const count = h("span", { class: "faint count" });
  const earlier = h("button", { class: "earlier", onclick: showEarlier }, "Show earlier lines");
  const [rows, drawing] = [h("div"), h("div")];
  const scroller = h("div", { class: "log", tabindex: 0, role: "region", "aria-label": "Log" }, earlier, rows, drawing);
  const element = h("section", {}, h("div", { class: "bar" }, rank, search, count, follow), scroller);
  let [lastTop, shownTotal] = [0, 0];
  scroller.addEventListener("scroll", () => {
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    if (below > 24 && scroller.scrollTop < lastTop && follow.pressed) follow.press(false);
    lastTop = scroller.scrollTop;
  });

  const chosen = (number) => rank.value === "" || number === Number(rank.value);
  const total = () => log.counts.reduce((sum, lines, number) => sum + (chosen(number) ? lines : 0), 0);

  function showEarlier() {
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    most += PAGE;
    follow.press(false);
    draw();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  function draw() {
    const needle = search.value.toLowerCase();
    const matches = (text) => !needle || withoutCodes(text).toLowerCase().includes(needle);
    const held = log.lines.filter((line) => chosen(line.rank));
    const found = held.filter((line) => matches(line.text));
    const numbers = new Map();
    const shown = found.slice(-most).map((line) => {
      if (!elements.has(line)) {
        elements.set(line, lineElement(line, nodes > 1, needle));
        const skipped = line.number - 1 - (numbers.get(line.rank) ?? Infinity);
        if (skipped > 0 && !needle) elements.get(line).dataset.skipped = `${plural(skipped, "line")} skipped`;
      }
      numbers.set(line.rank, line.number);
      return elements.get(line);
    });
    arrange(rows, shown);
    const open = bars.filter(([number, text]) => chosen(number) && matches(text));
    drawing.replaceChildren(...open.map(([number, text]) => lineElement({ rank: number, text }, nodes > 1, needle)));
    earlier.hidden = found.length <= most;
    scroller.dataset.empty =
      shown.length + open.length ? "" : needle ? "No line matches." : "Nothing has been printed.";
    shownTotal = total();
    const lines = plural(shownTotal, "line");
    const scope =
      held.length < shownTotal ? `${held.length.toLocaleString("en")} of ${lines}; job.logs() has all` : lines;
    setText(count, needle ? `${found.length.toLocaleString("en")} found in ${scope}` : scope);
    if (follow.pressed) scroller.scrollTop = scroller.scrollHeight;
  }

  return {
    element,
    choose(number) {
      rank.value = nodes > 1 ? String(number) : "";
      refilter();
    },
    update(parts) {
      [log, bars] = [parts.log ?? log, parts.bars];
      follow.hidden = parts.head.finished && follow.pressed;
      if (follow.pressed) draw();
      else if (total() > shownTotal) setText(count, `Paused: ${plural(total() - shownTotal, "new line")}`);
    },
  };
}
