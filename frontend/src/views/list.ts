// Jobs, sessions, sweeps and warm nodes, as a list. It is the sidebar, and the output of `%jaxtrain jobs`.

import type { Address, ListParts, Notice, Row } from "../protocol";
import type { Watch } from "../watch";
import { Actions } from "./actions";
import { badge, confirming, notice } from "./controls";
import { arrange, count, h, joined, keyed, plural, redrawn, setLabel, setText } from "./dom";
import { type Host, RERUN_HINT, runAgain } from "./host";
import type { View } from "./mount";

/** A row, with the cells of its session or the trials of its sweep. */
interface Entry {
  row: Row;
  members: Row[];
}

export function durationText(seconds: number) {
  const whole = Math.max(Math.floor(seconds), 0);
  const [minutes, hours] = [Math.floor(whole / 60), Math.floor(whole / 3600)];
  if (hours) return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d`;
  return minutes ? `${minutes} min` : `${whole} s`;
}

/** Lines break between facts, and not inside one. */
const unbroken = (facts: string) => facts.replace(/(?<![·,]) /g, "\u00a0");

export const addressOf = (row: Row): Address => ({
  path: `${row.kind === "sweep" ? "sweeps" : "jobs"}/${row.id}`,
  query: {},
});

function entriesOf({ rows, sweeps }: ListParts): Entry[] {
  const ids = new Set([...rows.map((row) => row.id), ...Object.keys(sweeps)]);
  const groups = new Map<string, Row[]>();
  for (const row of rows) {
    const key = [row.sweep, row.session].find((id) => id && ids.has(id)) ?? row.id;
    groups.set(key, [...(groups.get(key) ?? []), row]);
  }
  return [...groups].map(([key, all]) => ({
    row: all.find((row) => row.id === key) ?? sweeps[key],
    members: all.filter((row) => row.id !== key),
  }));
}

export function listView(watch: Watch<ListParts>, host: Host): View {
  const [chosen, unfolded] = [new Set<string>(), new Set<string>()];
  const actions = new Actions(watch, draw);
  const oninput = (): void => watch.narrow({ search: search.value });
  const search = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the jobs", oninput });
  const more = h("button", {
    class: "more",
    onclick: () => watch.narrow({ most: String(2 * watch.parts.rows.length) }),
  });
  const compare = h("button", {
    onclick: () => host.open({ path: "comparison", query: { jobs: [...chosen].join() } }, plural(chosen.size, "job")),
  });
  const [counts, notices, list] = [h("span", { class: "faint facts" }), h("div", { class: "notices" }), h("ul")];
  const notes = h("div");
  const [drawNotices, drawNotes] = [notices, notes].map((place) =>
    redrawn(place, (all: Notice[]) => all.map((each) => notice(each))),
  );
  const views = keyed<ReturnType<typeof rowView>>();

  function flip(set: Set<string>, id: string) {
    if (!set.delete(id)) set.add(id);
    draw();
  }

  /** Its buttons go by id, so they cannot reach a later job that has taken the name. */
  function rowView(first: Row) {
    const { id, kind } = first;
    const address = addressOf(first);
    const tick = h("input", {
      type: "checkbox",
      "aria-label": `Compare ${first.name}`,
      onchange: () => flip(chosen, id),
    });
    const name = h(
      "button",
      { class: "link name", title: first.name, onclick: () => host.open(address, first.name) },
      first.name,
    );
    const [status, facts, progress] = [
      h("span", { class: "state" }),
      h("span", { class: "faint facts" }),
      h("span", { class: "news" }),
    ];
    const fold = h("button", { onclick: () => flip(unfolded, id) });
    const reveal = () => actions.attempt(host.reveal?.(id) ?? Promise.resolve());
    const cell = h("button", { title: "Go to the cell that started it", onclick: reveal }, "Cell");
    const stop = confirming("Stop", () => actions.ask("POST", `${address.path}/stop`));
    const remove = confirming("Delete", () => actions.ask("DELETE", address.path));
    const again = h("button", { title: RERUN_HINT, onclick: () => runAgain(host, actions, address.path) });
    const advice = h("span", { class: "advice" });
    const buttons = h("span", { class: "row-actions" }, fold, cell, again, stop, remove);
    const element = h(
      "li",
      { "data-kind": kind },
      h("span", { class: "tick" }, kind === "job" && tick),
      name,
      status,
      facts,
      progress,
      buttons,
      advice,
    );
    const drawStatus = redrawn(status, badge);
    return {
      element,
      update({ row, members }: Entry, nested: boolean) {
        const doing = actions.doing("DELETE", address.path)
          ? "deleting"
          : actions.doing("POST", `${address.path}/stop`) && "stopping";
        const now = Date.now() / 1000;
        const held = durationText((row.ended ?? now) - row.created);
        const when =
          row.ended === null ? `for ${held}` : joined(`took ${held}`, `${durationText(now - row.ended)} ago`);
        drawStatus(doing || (watch.problem && row.ended === null ? "unknown" : row.status));
        setLabel(facts, unbroken(joined(kind !== "job" && kind, row.backend, row.holds, when)));
        setLabel(progress, unbroken(row.progress));
        setText(advice, row.advice);
        setText(again, actions.doing("POST", `${address.path}/rerun`) ? "Starting…" : "Run again");
        again.hidden = !watch.reachable || Boolean(doing) || !row.can_rerun;
        setText(fold, plural(members.length, kind === "sweep" ? "trial" : "cell"));
        fold.setAttribute("aria-expanded", String(unfolded.has(id)));
        element.classList.toggle("nested", nested);
        tick.checked = chosen.has(id);
        name.disabled = !watch.reachable;
        fold.hidden = !members.length;
        cell.hidden = !host.reveal || kind !== "job" || row.sweep !== null;
        stop.hidden = !watch.reachable || Boolean(doing) || row.ended !== null;
        remove.hidden = !watch.reachable || Boolean(doing) || row.ended === null;
      },
    };
  }

  function draw() {
    const {
      rows,
      counts: { found, active },
    } = watch.parts;
    if (!search.value)
      for (const id of chosen) if (rows.length === found && !rows.some((row) => row.id === id)) chosen.delete(id);
    const shown = entriesOf(watch.parts).flatMap((entry) => [
      { entry, nested: false },
      ...(unfolded.has(entry.row.id) ? entry.members : []).map((row) => ({
        entry: { row, members: [] },
        nested: true,
      })),
    ]);
    const made = views(
      shown,
      ({ entry }) => entry.row.id,
      ({ entry }) => rowView(entry.row),
    );
    made.forEach((view, index) => view.update(shown[index].entry, shown[index].nested));
    arrange(
      list,
      made.map((view) => view.element),
    );
    const none = search.value ? "Nothing matches." : "There are none yet.";
    setText(counts, found ? `${count(found)} in all · ${count(active)} active` : none);
    setText(more, `Show more of the other ${count(found - rows.length)}`);
    setText(compare, `Compare ${chosen.size}`);
    [more.hidden, compare.hidden] = [found <= rows.length, chosen.size < 2];
    drawNotices([...actions.notices(), ...watch.parts.notices.filter((each) => each.kind !== "note")]);
    drawNotes(watch.parts.notices.filter((each) => each.kind === "note"));
  }

  const title = h(
    "div",
    { class: "title" },
    h("h3", {}, "Jobs"),
    counts,
    h("span", { class: "actions" }, compare, search),
  );
  const pinned = h("div", { class: "pinned" }, h("header", {}, title), notices);
  return { element: h("div", { class: "card jobs" }, pinned, notes, list, more), update: draw };
}
