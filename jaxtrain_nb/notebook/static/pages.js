// The dashboard's plain pages: failures, stacks, details and images.

import { coloured } from "./ansi.js";
import { table } from "./controls.js";
import { h } from "./dom.js";

const code = (text) => text && h("pre", { tabindex: 0 }, coloured(text));

export function failurePage([first, ...others], retried, raised) {
  const title = ({ attempt, consequence, headline }) => [
    retried && h("span", { class: "tag" }, `Attempt ${attempt}`),
    consequence && h("span", { class: "tag" }, "Consequence"),
    headline,
  ];
  const brief = (failure) =>
    failure.traceback
      ? h("details", {}, h("summary", {}, title(failure)), code(failure.traceback))
      : h("p", {}, title(failure));
  // The cell's own error, just below, has the traceback.
  const traceback = raised
    ? first.traceback && h("details", {}, h("summary", {}, "Traceback"), code(first.traceback))
    : code(first.traceback);
  return [h("div", { class: "cause failed" }, title(first)), traceback, others.map(brief)];
}

export function stacksPage(stacks, asking) {
  const one = ({ title, text, when }, index) =>
    h(
      "details",
      { open: index < 3 },
      h("summary", {}, h("b", {}, title), h("span", { class: "faint" }, ` · ${when}`)),
      code(text),
    );
  return [asking && h("p", { class: "faint" }, "Asking every rank where it is…"), stacks.map(one)];
}

export function detailsPage({ settings, arguments: given, captured, versions }) {
  const part = (title, heads, rows) => rows.length > 0 && h("section", {}, h("h4", {}, title), table(heads, rows));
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

export function imageElement({ rank, url }, labelled) {
  const picture = url
    ? h("img", { src: url, alt: `Image from rank ${rank}` })
    : h("p", { class: "faint" }, "This image is too large to show. Make it smaller, or install Pillow here.");
  return h("figure", {}, picture, labelled && h("figcaption", { class: "faint" }, `Rank ${rank}`));
}
