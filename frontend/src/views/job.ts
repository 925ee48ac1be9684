// A job's dashboard: the header, and the tabs under it.

import type { Head, JobParts, Notice, Picture, Profile, Query } from "../protocol";
import type { Watch } from "../watch";
import { Actions } from "./actions";
import { chartsView } from "./charts";
import { badge, confirming, notice, toneOf } from "./controls";
import { arrange, type Child, h, joined, keyed, redrawn, roving, setText } from "./dom";
import { type Host, openJob, RERUN_HINT, runAgain } from "./host";
import { lineElement, logView } from "./log";
import type { View } from "./mount";
import { code, detailsPage, failurePage, imageElement, profilePage, sourcePage, stacksPage } from "./pages";
import { ranksView } from "./ranks";
import { sessionView } from "./session";

type PageName = "Failure" | "Overview" | "Logs" | "Stacks" | "Profile" | "Source" | "Details";

const isOutOfDate = (watch: Watch<JobParts>) => Boolean(watch.problem) && !watch.parts.head.finished;

function headerView(watch: Watch<JobParts>, actions: Actions, host: Host, ask: (page: PageName) => void) {
  const { path } = watch.address;
  const [status, name, facts] = [h("span", { role: "status" }), h("h3"), h("span", { class: "faint facts" })];
  const button = (label: string, title: string, onclick: () => unknown) => h("button", { title, onclick }, label);
  const stacks = button("Stacks", "Show where every rank is now", () => ask("Stacks"));
  const profile = button("Profile", "Measure for a few seconds where the time goes", () => ask("Profile"));
  const detach = button("Detach", "End the cell, and let the job carry on", () =>
    actions.ask("POST", `${path}/detach`),
  );
  const stop = confirming("Stop", () => actions.ask("POST", `${path}/stop`));
  const again = button("", RERUN_HINT, () => runAgain(host, actions, path));
  const [filled, pace, percent] = [h("div"), h("span"), h("span")];
  const progress = h("div", { class: "progress", role: "progressbar", "aria-label": "Steps done" }, filled);
  const under = h("div", { class: "pace" }, pace, percent);
  const buttons = h("span", { class: "actions" }, stacks, profile, detach, stop, again);
  const element = h("header", {}, h("div", { class: "title" }, status, name, facts, buttons), progress, under);
  const drawStatus = redrawn(status, badge);
  return {
    element,
    update(head: Head) {
      const stopping = actions.doing("POST", `${path}/stop`);
      const shown = head.finished ? head.status : watch.problem ? "unknown" : stopping ? "stopping" : head.status;
      drawStatus(shown);
      element.className = toneOf(shown);
      setText(name, head.name);
      setText(facts, joined(...head.facts, head.elapsed));
      stop.hidden = !watch.reachable || head.finished || stopping;
      again.hidden = !watch.reachable || !head.can_rerun;
      setText(again, actions.doing("POST", `${path}/rerun`) ? "Starting…" : "Run again");
      detach.hidden = stop.hidden || !head.blocking;
      stacks.hidden = profile.hidden = stop.hidden || head.status !== "running";
      const done = (head.fraction ?? 0) * 100;
      progress.hidden = head.fraction === null;
      progress.setAttribute("aria-valuenow", String(Math.floor(done)));
      filled.style.width = `${done}%`;
      const news = isOutOfDate(watch) ? "" : joined(head.waiting, ...head.pace);
      setText(pace, watch.pace === "loading" ? "Reading its history…" : news);
      setText(percent, progress.hidden ? "" : `${Math.floor(done)}%`);
      under.hidden = !pace.textContent;
    },
  };
}

function overview(watch: Watch<JobParts>, actions: Actions, host: Host, showLog: (rank: number) => void): View {
  const { nodes } = watch.parts.head;
  const [ranks, charts] = [ranksView(nodes, showLog), chartsView()];
  const [images, tail] = [h("div", { class: "images" }), h("div", { class: "log tail" })];
  const pictures = h("section", {}, h("div", { class: "bar" }, h("h4", {}, "Images")), images);
  const session = sessionView(watch, actions, host);
  const value = h("section", { class: "value" });
  const [drawValue, figures, rows] = [redrawn(value, code), keyed<HTMLElement>(), keyed<HTMLElement>()];
  return {
    element: h("div", {}, ranks.element, session.element, charts.element, pictures, tail, value),
    update(changed) {
      const { parts } = watch;
      drawValue(parts.value);
      value.hidden = !parts.value;
      if (changed.has("ranks"))
        ranks.update(
          isOutOfDate(watch) ? parts.ranks.map((rank) => ({ ...rank, phase: "unknown", usage: [] })) : parts.ranks,
        );
      session.update(parts.session);
      if (changed.has("charts")) charts.update(parts.charts);
      const shown = Object.entries(parts).filter(([name]) => name.startsWith("image ")) as [string, Picture][];
      const labelled = shown.some(([, image]) => image.rank > 0);
      arrange(
        images,
        figures(
          shown,
          ([name]) => name,
          ([, image]) => imageElement(image, labelled),
        ),
      );
      pictures.hidden = !shown.length;
      const bars = parts.log.bars.map(([rank, text], index) => [-1 - index, rank, false, text] as const);
      const lines = [...parts.log.lines, ...bars].slice(parts.charts.length ? -5 : -20);
      arrange(
        tail,
        rows(lines, String, (line) => lineElement(line, nodes > 1)),
      );
      tail.hidden = !lines.length;
    },
  };
}

/** A page that is drawn again from nothing whenever what it shows has changed. */
function simplePage<Given extends unknown[]>(inputs: () => [...Given], draw: (...given: Given) => Child): View {
  const element = h("div", { class: "plain" });
  const redraw = redrawn(element, draw);
  return { element, update: () => redraw(...inputs()) };
}

export function jobView(watch: Watch<JobParts>, host: Host): View {
  const { path } = watch.address;
  const { nodes } = watch.parts.head;
  let current: PageName | undefined;
  let wasOutOfDate = false;
  let [failed, profile, source] = [false, undefined as Profile | undefined, undefined as string | null | undefined];
  const actions = new Actions(watch, () => update(new Set(["actions"])));
  const asking = (what: string) => actions.doing("POST", `${path}/${what}`);
  const log = logView(watch, actions);
  const seconds = h("input", { type: "number", min: 0.1, max: 99, step: "any", value: 5 });
  const measure = h("button", { onclick: () => ask("Profile") }, "Measure");
  const measuring = h("section", { class: "bar" }, h("label", {}, "Seconds", seconds), measure);
  const measured = simplePage(() => [watch.parts.profile ?? profile, asking("profile")], profilePage);
  const pages: Record<PageName, View> = {
    Failure: simplePage(() => {
      const { failures, head } = watch.parts;
      return [failures, head.retried, Boolean(head.raises) && head.finished];
    }, failurePage),
    Overview: overview(watch, actions, host, (rank) => {
      log.choose(rank);
      select("Logs");
      tabs.Logs.focus();
    }),
    Logs: log,
    Stacks: simplePage(() => [watch.parts.stacks, asking("stacks")], stacksPage),
    Profile: { ...measured, element: h("div", {}, measuring, measured.element) },
    Source: simplePage(() => [source], sourcePage),
    Details: simplePage(() => [watch.parts.details], detailsPage),
  };
  const tab = (name: PageName) => h("button", { role: "tab", "data-page": name, onclick: () => select(name) }, name);
  const names = Object.keys(pages) as PageName[];
  const tabs = Object.fromEntries(names.map((name) => [name, tab(name)])) as Record<PageName, HTMLButtonElement>;
  const header = headerView(watch, actions, host, (page) => void ask(page));
  const notices = h("div", { class: "notices" });
  const body = h("div", { class: "body", role: "tabpanel" });
  const tablist = roving(h("div", { role: "tablist" }, Object.values(tabs)), (to) =>
    select(to.dataset.page as PageName),
  );
  const noticeViews = keyed<HTMLElement>();

  async function ask(page: PageName) {
    select(page);
    if (!watch.reachable) return;
    const query: Query = page === "Profile" ? { seconds: seconds.value } : {};
    const answer = await actions.ask<Profile>("POST", `${path}/${page.toLowerCase()}`, query);
    if (page === "Profile") profile = answer ?? profile;
    update(new Set(["actions"]));
  }

  async function fetchSource() {
    source = (await actions.ask<{ text: string | null }>("GET", `${path}/source`))?.text;
    update(new Set(["actions"]));
  }

  function select(name: PageName) {
    if (!("ranks" in watch.parts)) return;
    current = name;
    for (const each of names) {
      tabs[each].setAttribute("aria-selected", String(each === name));
      tabs[each].tabIndex = each === name ? 0 : -1;
    }
    tabs[name].hidden = false;
    body.setAttribute("aria-label", name);
    arrange(body, [pages[name].element]);
    pages[name].update(new Set([...Object.keys(watch.parts), "shown"]));
    if (name === "Source" && source === undefined) void fetchSource();
  }

  function noticeView(said: Notice) {
    const stacks = said.kind === "stall" && h("button", { onclick: () => ask("Stacks") }, "Show stacks");
    const stop = said.job && confirming("Stop it", () => actions.ask("POST", `jobs/${said.job}/stop`));
    const link = said.open;
    const open = link && h("button", { onclick: () => openJob(host, link) }, `Open ${link.name}`);
    return notice(said, stacks, open, watch.reachable && stop);
  }

  function drawNotices() {
    const { head, notices: said = [] } = watch.parts;
    const own = actions.notices(head.finished ? "" : `To watch the job again, run ${head.attach}.`);
    const all = [...own, ...said];
    // A stall's text counts on, and its button must outlast that.
    const views = noticeViews(
      all,
      (each) => `${all.indexOf(each)} ${each.kind} ${each.job} ${each.open?.id} ${watch.reachable}`,
      noticeView,
    );
    views.forEach((view, index) => setText(view.children[1], all[index].text));
    arrange(notices, views);
  }

  function update(changed: Set<string>) {
    const { parts } = watch;
    if (wasOutOfDate !== isOutOfDate(watch)) changed.add("ranks");
    wasOutOfDate = isOutOfDate(watch);
    header.update(parts.head);
    drawNotices();
    tablist.hidden = body.hidden = !("ranks" in parts);
    if (body.hidden) return;
    const justFailed = parts.head.status === "failed" && !failed && parts.failures.length > 0;
    failed ||= justFailed;
    tabs.Failure.hidden = !failed && !(parts.head.retried && parts.failures.length);
    setText(tabs.Failure, failed ? "Failure" : "Attempts");
    tabs.Stacks.hidden = !parts.stacks.length && current !== "Stacks";
    tabs.Profile.hidden = !(parts.profile ?? profile) && current !== "Profile";
    measuring.hidden = !watch.reachable || parts.head.status !== "running";
    measure.disabled = asking("profile");
    tabs.Source.hidden = !watch.reachable && current !== "Source";
    if (justFailed || !current) select(justFailed ? "Failure" : "Overview");
    else if ([...changed].some((name) => name !== "head")) pages[current].update(changed);
  }

  const style = `--digits: ${String(nodes - 1).length}ch`;
  return { element: h("div", { class: "card job", style }, header.element, notices, tablist, body), update };
}
