// The whole log. The page holds a window on it, which moves as one scrolls. Its supplier does the searching.

import type { JobParts, LogLine, LogPage, Query } from "../protocol";
import { messageOf, type Watch } from "../watch";
import type { Actions } from "./actions";
import { coloured, withoutCodes } from "./ansi";
import { toggle } from "./controls";
import { arrange, count, h, keyed, plural, redrawn, setText } from "./dom";

const PAGE = 200;
const MOST_HELD = 4 * PAGE;
/** More lines are fetched when the scroll comes this near to either end of those that are held. */
const MARGIN = 200;

export function lineElement([, rank, stderr, text]: Readonly<LogLine>, labelled: boolean, needle = "") {
  const label = labelled && h("span", { class: "who", title: `rank ${rank}` }, String(rank));
  const words = h("span", { class: "text" }, coloured(text, needle));
  return h("div", { class: stderr ? "row stderr" : "row" }, label, words);
}

export function logView(watch: Watch<JobParts>, actions: Actions) {
  const { nodes, id } = watch.parts.head;
  const path = `${watch.address.path}/log`;
  let held: LogPage = { start: 0, total: 0, lines: [] };
  let [lastTop, pausedAt, filters, busy, loaded, problem] = [0, 0, 0, false, false, ""];
  let next: (() => Promise<void>) | undefined;

  const options = Array.from({ length: nodes }, (_, rank) => h("option", { value: rank }, `Rank ${rank}`));
  const all = h("option", { value: "" }, "All ranks");
  const rank = h("select", { "aria-label": "Rank", hidden: nodes === 1, onchange: refilter }, all, options);
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the log",
    oninput: refilter,
  });
  const place = h("input", {
    type: "range",
    "aria-label": "Place in the log",
    oninput: (): void => jump({ start: place.value }),
  });
  const follow = toggle("Follow", (down) => (down ? toEnd() : (pausedAt = held.total)), true);
  const download = h("button", { hidden: !watch.connection.download, onclick: save }, "Download");
  const [counter, rows, drawing] = [h("span", { class: "faint count" }), h("div"), h("div")];
  const scroller = h("div", { class: "log", tabindex: 0, role: "region", "aria-label": "Log" }, rows, drawing);
  const bar = h("div", { class: "bar" }, rank, search, counter, place, follow.element, download);
  const elements = keyed<HTMLElement>();
  const drawBars = redrawn(drawing, (bars: [number, string][], needle: string) =>
    bars.map(([who, text]) => lineElement([0, who, false, text], nodes > 1, needle)),
  );

  const matches = (who: number, text: string) =>
    (rank.value === "" || who === Number(rank.value)) &&
    withoutCodes(text).toLowerCase().includes(search.value.toLowerCase());

  /** One request at a time. Of those that come meanwhile, only the last matters. */
  function queue(work: () => Promise<void>) {
    next = work;
    if (!busy) void drain();
  }

  async function drain() {
    busy = true;
    while (next) {
      const work = next;
      [next, problem] = [undefined, ""];
      await work().catch((error) => (problem = messageOf(error)));
    }
    busy = false;
    describe();
  }

  function fetchPage(query: Query): Promise<LogPage> {
    if (watch.reachable) {
      const filter = { rank: rank.value, search: search.value, count: String(PAGE) };
      return watch.connection.ask("GET", path, { ...filter, ...query });
    }
    const lines = watch.parts.log.lines.filter(([, who, , text]) => matches(who, text));
    return Promise.resolve({ start: 0, total: lines.length, lines });
  }

  function row(line: LogLine) {
    const element = lineElement(line, nodes > 1, search.value.toLowerCase());
    const inPlace = () => {
      search.value = "";
      filters++;
      jump({ line: String(line[0]) });
      scroller.focus();
    };
    if (search.value && watch.reachable) element.append(h("button", { onclick: inPlace }, "Show in place"));
    return element;
  }

  function show(page: LogPage) {
    [held, loaded] = [page, true];
    arrange(
      rows,
      elements(page.lines, ([number, who]) => `${filters} ${watch.reachable} ${who} ${number}`, row),
    );
    describe();
  }

  function scrollTo(top: number) {
    scroller.scrollTop = top;
    lastTop = scroller.scrollTop;
  }

  function toEnd() {
    queue(async () => {
      const [asked, page] = [filters, await fetchPage({})];
      if (!follow.pressed || asked !== filters) return;
      show(page);
      scrollTo(scroller.scrollHeight);
    });
  }

  function refilter() {
    filters++;
    follow.press(true);
  }

  function jump(query: Query) {
    if (follow.pressed) follow.press(false);
    queue(async () => {
      show(await fetchPage(query));
      pausedAt = held.total;
      const found = rows.children[held.lines.findIndex(([number]) => String(number) === query.line)];
      rows.querySelector(".found")?.classList.remove("found");
      found?.classList.add("found");
      scrollTo(found instanceof HTMLElement ? found.offsetTop - scroller.clientHeight / 2 : 0);
    });
  }

  /** Add lines at one end and drop some at the other, with those in sight staying where they are. */
  async function extend(earlier: boolean) {
    const start = earlier ? Math.max(held.start - PAGE, 0) : held.start + held.lines.length;
    const page = await fetchPage({ start: String(start), count: String(earlier ? held.start - start : PAGE) });
    const anchor = (earlier ? rows.firstElementChild : rows.lastElementChild) as HTMLElement | null;
    if (next || !anchor) return;
    const above = anchor.offsetTop - scroller.scrollTop;
    const lines = earlier
      ? [...page.lines, ...held.lines].slice(0, MOST_HELD)
      : [...held.lines, ...page.lines].slice(-MOST_HELD);
    show({ total: page.total, lines, start: earlier ? start : start + page.lines.length - lines.length });
    scrollTo(anchor.offsetTop - above);
  }

  function describe() {
    const ended = held.start + held.lines.length >= held.total;
    const bars = ended ? watch.parts.log.bars.filter(([who, text]) => matches(who, text)) : [];
    drawBars(bars, search.value.toLowerCase());
    const empty = !loaded ? "Loading…" : search.value ? "No line matches." : "Nothing has been printed.";
    scroller.dataset.empty = held.lines.length + bars.length ? "" : empty;
    const news = !follow.pressed && held.total > pausedAt ? `; paused, ${count(held.total - pausedAt)} new` : "";
    const lines = `${plural(held.total, "line")}${search.value ? " found" : ""}${news}`;
    setText(counter, problem || (watch.reachable ? lines : "The last lines only; job.logs() has all"));
    place.hidden = held.total <= PAGE;
    place.max = String(held.total - PAGE);
    if (!next) place.value = String(held.start);
    follow.element.hidden = watch.parts.head.finished && follow.pressed;
  }

  async function save() {
    const name = `${id}${rank.value && `-rank-${rank.value}`}.log`;
    await actions.attempt(watch.connection.download?.(`${path}.txt`, { rank: rank.value }, name) ?? Promise.resolve());
  }

  scroller.addEventListener("scroll", () => {
    if (!scroller.isConnected) return;
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    if (below > 24 && scroller.scrollTop < lastTop && follow.pressed) follow.press(false);
    lastTop = scroller.scrollTop;
    if (follow.pressed || busy || !watch.reachable) return;
    if (scroller.scrollTop < MARGIN && held.start > 0) queue(() => extend(true));
    else if (below < MARGIN && held.start + held.lines.length < held.total) queue(() => extend(false));
  });

  return {
    element: h("section", {}, bar, scroller),
    choose(number: number) {
      rank.value = nodes > 1 ? String(number) : "";
      rows.replaceChildren();
      refilter();
    },
    update(changed: Set<string>) {
      if (changed.has("shown")) scrollTo(lastTop);
      describe();
      if (!changed.has("log")) return;
      if (follow.pressed) toEnd();
      else if (!next) queue(async () => void (held = { ...held, total: (await fetchPage({ count: "0" })).total }));
    },
  };
}
