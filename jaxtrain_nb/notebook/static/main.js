// Puts live views in the page: over the static views in JupyterLab, or in a widget's own element.

import { comparisonView } from "./comparison.js";
import { h } from "./dom.js";
import { jobView } from "./job.js";
import { Link } from "./link.js";
import { saveStatic } from "./notebook.js";
import { tableView } from "./table.js";

const VIEWS = { job: jobView, table: tableView, comparison: comparisonView };

/** A panel's view. It is not redrawn while it is out of sight, since that would take time from the job. */
function liveView(panel) {
  const view = VIEWS[panel.kind](panel, liveView);
  const stale = new Set(Object.keys(panel.parts));
  let inSight = true;
  const draw = () => {
    if (!stale.size) return;
    const changed = new Set(stale);
    stale.clear();
    view.update(panel.parts, changed);
  };
  const drawIfSeen = () => inSight && !document.hidden && draw();
  const hear = (names) => {
    for (const name of names) stale.add(name);
    if (panel.closed || panel.parts.head?.finished) draw();
    else drawIfSeen();
    if (panel.closed) document.removeEventListener("visibilitychange", drawIfSeen);
  };
  const sight = new IntersectionObserver((entries) => {
    inSight = entries.at(-1).isIntersecting;
    drawIfSeen();
  });
  sight.observe(view.element);
  document.addEventListener("visibilitychange", drawIfSeen);
  panel.listeners.add(hear);
  draw();
  return {
    element: view.element,
    dispose() {
      panel.listeners.delete(hear);
      document.removeEventListener("visibilitychange", drawIfSeen);
      sight.disconnect();
    },
  };
}

/** A shadow root hides the host's own children, so the static view can be replaced under the live view. */
function cover(host, panel, css) {
  const view = liveView(panel);
  (host.shadowRoot ?? host.attachShadow({ mode: "open" })).replaceChildren(h("style", {}, css), view.element);
  // Otherwise "dd" on one of our buttons would delete the cell.
  host.dataset.lmSuppressShortcuts = "true";
  return () => {
    view.dispose();
    if (view.element.parentNode) host.shadowRoot.replaceChildren(h("slot"));
  };
}

/** Keeps every static view of this kernel's panels covered. */
function staticWatcher(link, css) {
  const prefix = "jt-panel-";
  const covered = new Map();
  const asked = new Set();
  const staticViews = document.getElementsByClassName("jt-static");
  const scan = () => {
    for (const [host, { panel, uncover }] of covered) {
      const replaced = !host.firstElementChild?.classList.contains(prefix + panel.id);
      if (replaced) uncover();
      if (replaced || (panel.closed && !host.isConnected)) covered.delete(host);
    }
    for (const staticView of staticViews) {
      const name = [...staticView.classList].find((each) => each.startsWith(`${prefix}${link.settings.token}-`));
      const host = staticView.parentElement;
      if (!name || covered.has(host) || host.childElementCount > 1) continue;
      const panel = link.panel(name.slice(prefix.length));
      if (panel.kind) covered.set(host, { panel, uncover: cover(host, panel, css) });
      else if (!asked.has(panel.id)) {
        asked.add(panel.id);
        // What the kernel sent before the static view may still be on its way through the widget manager.
        setTimeout(() => panel.kind || panel.closed || panel.ask("resend"), 300);
      }
    }
  };
  const observer = new MutationObserver(scan);
  observer.observe(document.body, { childList: true, subtree: true });
  return { scan, stop: () => observer.disconnect() };
}

export function start(model, early) {
  const link = new Link(model);
  const css = model.get("sources")["style.css"];
  const { token, first, late } = link.settings;
  const watcher = first ? null : staticWatcher(link, css);
  const receive = (message) => {
    link.receive(message);
    if (message.staticView) saveStatic(model, message);
    watcher?.scan();
  };
  const links = (globalThis.jaxtrainLinks ??= new Map());
  const end = () => {
    watcher?.stop();
    if (links.get(token) === link) links.delete(token);
    for (const panel of link.panels.values()) panel.close();
  };
  if (watcher) links.set(token, link);
  for (const message of first ? [first, ...early] : early) receive(message);
  model.on("msg:custom", receive);
  model.on("comm:close", end);
  link.kernel?.statusChanged?.connect((_, status) => /restarting|dead/.test(status) && end());
  watcher?.scan();
  link.ask({ action: "hello", late });
  return {
    end,
    render(element) {
      const panel = link.panel(first.panel);
      panel.ask("resend");
      return cover(element.appendChild(h("div")), panel, css);
    },
  };
}
