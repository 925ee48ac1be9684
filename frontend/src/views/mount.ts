// Puts a live view in an element of its own, and decides when it is drawn.

import type { Address, ComparisonParts, JobParts, ListParts } from "../protocol";
import { Watch } from "../watch";
import { comparisonView } from "./comparison";
import { fill, h } from "./dom";
import type { Host } from "./host";
import { jobView } from "./job";
import { listView } from "./list";
import css from "./style.css";

export interface View {
  element: HTMLElement;
  update(changed: Set<string>): void;
  dispose?(): void;
}

export interface Mounted {
  element: HTMLElement;
  dispose(): void;
}

/** With no host that has tabs, what a view opens appears under it. */
function viewWithoutHost(watch: Watch<unknown>): View {
  const below = h("div", { class: "below" });
  let close: (() => void) | undefined;
  const open = (address: Address, title: string) => {
    close?.();
    const inner = new Watch(watch.connection, address);
    const view = mount(inner);
    close = () => {
      inner.dispose();
      view.dispose();
      fill(below);
    };
    fill(below, h("button", { onclick: close }, `Close ${title}`), view.element);
  };
  const view = viewOf(watch, { open });
  return { ...view, element: h("div", {}, view.element, below), dispose: () => close?.() };
}

function viewOf(watch: Watch<unknown>, host: Host): View {
  const { path } = watch.address;
  if (path.startsWith("jobs/")) return jobView(watch as Watch<JobParts>, host);
  if (path !== "jobs") return comparisonView(watch as Watch<ComparisonParts>, host);
  return listView(watch as Watch<ListParts>, host);
}

function holdsSelection(root: ShadowRoot) {
  // Only Chromium keeps a shadow root's selection apart from the document's.
  const selection = (root as ShadowRoot & Partial<Pick<Document, "getSelection">>).getSelection?.() ?? getSelection();
  return Boolean(selection && !selection.isCollapsed && root.contains(selection.anchorNode));
}

/** `place` is a class for the view: "tab" or "sidebar". */
export function mount(watch: Watch<unknown>, host?: Host, place = ""): Mounted {
  const element = h("div", { class: "jt-live" });
  const [root, frame] = [element.attachShadow({ mode: "open" }), h("div", { class: place })];
  root.append(h("style", {}, css), frame);
  const stale = new Set(Object.keys(watch.parts as object));
  let view: View | undefined;
  let inSight = true;

  // Drawing what nobody sees would take time from a local job.
  const seen = () => inSight && !document.hidden;
  function draw() {
    if (!view && !Object.keys(watch.parts as object).length) {
      const isGone = watch.missing && watch.address.path !== "jobs";
      const text = isGone ? `${watch.problem} It may have been deleted.` : watch.problem || "Loading…";
      fill(frame, h("p", { class: "card waiting-for" }, text));
      return;
    }
    if (!view) fill(frame, (view = host ? viewOf(watch, host) : viewWithoutHost(watch)).element);
    else if (!seen() && watch.pace !== "over" && !watch.problem) return;
    // Text that is selected stays where it is. Only the header, which holds the status, goes on.
    const changed = holdsSelection(root) ? ["head", "title"].filter((name) => stale.has(name)) : [...stale];
    for (const name of changed) stale.delete(name);
    view.update(new Set(changed));
  }
  const hear = (names: string[]) => {
    for (const name of names) stale.add(name);
    draw();
  };
  const catchUp = () => stale.size && draw();
  const look = () => {
    watch.setSeen(seen());
    catchUp();
  };
  const sight = new IntersectionObserver((entries) => {
    inSight = entries[entries.length - 1].isIntersecting;
    look();
  });
  sight.observe(element);
  document.addEventListener("visibilitychange", look);
  document.addEventListener("selectionchange", catchUp);
  // A notebook takes bare keys as commands, and "dd" on one of our buttons would delete the cell.
  element.addEventListener("keydown", (event) => {
    const command = event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter");
    if (!command) event.stopPropagation();
  });
  watch.listeners.add(hear);
  draw();
  return {
    element,
    dispose() {
      watch.listeners.delete(hear);
      document.removeEventListener("visibilitychange", look);
      document.removeEventListener("selectionchange", catchUp);
      sight.disconnect();
      view?.dispose?.();
    },
  };
}
