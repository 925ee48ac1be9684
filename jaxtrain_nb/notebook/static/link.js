// The page's end of the connection: what each panel holds, and requests to the kernel.

import { sendControl } from "./channel.js";

const MOST_LINES = 5000;

/** One panel's latest parts. Listeners hear the names of those that changed. */
class Panel {
  constructor(link, id) {
    Object.assign(this, { link, id, kind: null, parts: {}, closed: false, listeners: new Set() });
  }

  /** Whether a request would be answered now. */
  get reachable() {
    return !this.closed && (this.link.control || !this.parts.head?.blocking);
  }

  ask(action, details = {}) {
    this.link.ask({ action, panel: this.id, ...details });
  }

  take({ kind, afresh, parts }) {
    if (afresh) Object.assign(this, { kind, parts: {} });
    if (!this.kind) return;
    for (const [name, text] of Object.entries(parts)) {
      const part = JSON.parse(text);
      this.parts[name] = MERGES[name] ? MERGES[name](this.parts[name], part) : part;
    }
    this.tell(Object.keys(parts));
  }

  close() {
    this.closed = true;
    this.tell(Object.keys(this.parts));
  }

  tell(names) {
    for (const listener of [...this.listeners]) listener(names);
  }
}

const MERGES = {
  log(old, { afresh, lines, counts }) {
    const news = lines.map(([rank, number, stderr, text]) => ({ rank, number, stderr, text }));
    return { counts, lines: (afresh || !old ? news : old.lines.concat(news)).slice(-MOST_LINES) };
  },
  images(old, { order, urls }) {
    const held = { ...Object.fromEntries((old ?? []).map((image) => [image.key, image.url])), ...urls };
    return order.filter(([key]) => key in held).map(([key, rank]) => ({ key, rank, url: held[key] }));
  },
};

export class Link {
  constructor(model) {
    this.model = model;
    this.settings = model.get("settings");
    this.panels = new Map();
    // Only JupyterLab lets a widget reach the control channel.
    this.kernel = model.widget_manager?.kernel;
    this.control = Boolean(this.settings.control && this.kernel?.sendControlMessage);
  }

  panel(id) {
    if (!this.panels.has(id)) this.panels.set(id, new Panel(this, id));
    return this.panels.get(id);
  }

  receive(message) {
    const panel = this.panel(message.panel);
    if (!message.closed) return panel.take(message);
    panel.close();
    this.panels.delete(panel.id);
  }

  ask(content) {
    if (this.control) sendControl(this.kernel, this.settings, content);
    else this.model.send(content);
  }
}
