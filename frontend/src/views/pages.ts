// The dashboard's plain pages: failures, stacks, the profile, the source, details and images.

import type { Details, Failure, Picture, Profile, Stack } from "../protocol";
import { coloured } from "./ansi";
import { capital, table } from "./controls";
import { type Child, h } from "./dom";

const MOST_PROFILED = 64;

export const code = (text: string) => text && h("pre", { tabindex: 0 }, coloured(text));
const faint = (text: string) => h("p", { class: "faint" }, text);

export function failurePage([first, ...others]: Failure[], retried: boolean, raised: boolean) {
  const title = ({ attempt, consequence, headline }: Failure) => [
    retried && h("span", { class: "tag" }, `Attempt ${attempt}`),
    consequence && h("span", { class: "tag" }, "Consequence"),
    headline,
  ];
  const brief = (failure: Failure) =>
    failure.traceback
      ? h("details", {}, h("summary", {}, title(failure)), code(failure.traceback))
      : h("p", {}, title(failure));
  // The cell's own error, just below, has the traceback.
  const traceback = raised
    ? first.traceback && h("details", {}, h("summary", {}, "Traceback"), code(first.traceback))
    : code(first.traceback);
  return [h("div", { class: "cause failed" }, title(first)), traceback, others.map(brief)];
}

export function stacksPage(stacks: Stack[], asking: boolean) {
  const one = ({ title, text, when }: Stack, index: number) =>
    h(
      "details",
      { open: index < 3 },
      h("summary", {}, h("b", {}, title), h("span", { class: "faint" }, ` · ${when}`)),
      code(text),
    );
  return [asking && faint("Asking every rank where it is…"), stacks.map(one)];
}

export function profilePage(profile: Profile | undefined, asking: boolean) {
  if (asking || !profile) return faint(asking ? "Measuring…" : "There is no profile.");
  const ranks = Object.entries(profile.ranks).slice(0, MOST_PROFILED);
  const kinds = [...new Set(ranks.flatMap(([, shares]) => Object.keys(shares)))];
  const share = (part = 0) =>
    h("span", { class: "share", style: `--share: ${part * 100}%` }, `${Math.round(part * 100)}%`);
  const rows = ranks.map(([rank, shares]) => [rank, ...kinds.map((kind) => share(shares[kind]))]);
  return [
    h("p", {}, profile.verdict),
    table(["Rank", ...kinds.map(capital)], rows),
    faint(`The traces are in ${profile.folder}`),
  ];
}

export const sourcePage = (source: string | null | undefined) =>
  source ? code(source) : faint(source === undefined ? "Loading…" : "No source is on record for this job.");

export function detailsPage({ settings, arguments: given, captured, versions }: Details) {
  const part = (title: string, heads: string[] | null, rows: Child[][]) =>
    rows.length > 0 && h("section", {}, h("h4", {}, title), table(heads, rows));
  const compared = versions.map(([name, here, there]) => [
    name,
    here,
    [there, here && there && here !== there && h("span", { class: "tag waiting" }, "differs")],
  ]);
  return h(
    "div",
    { class: "columns" },
    part("Captured from the notebook", ["Name", "Kind", "Size"], captured),
    part("Versions", ["Package", "Notebook", "Workers"], compared),
    part("Arguments", null, given),
    part("Job", null, settings),
  );
}

export function imageElement({ rank, url }: Picture, labelled: boolean) {
  const picture = url
    ? h("img", { src: url, alt: `Image from rank ${rank}` })
    : faint("This image is too large to show. Make it smaller, or install Pillow here.");
  return h("figure", {}, picture, labelled && h("figcaption", { class: "faint" }, `Rank ${rank}`));
}
