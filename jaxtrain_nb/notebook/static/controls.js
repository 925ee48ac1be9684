// Small pieces that several views use.

import { h, svg } from "./dom.js";

// Every state has a shape of its own, so that none is told by colour alone.
const SHAPES = {
  running: "M4 2.8v6.4l5.2-3.2z",
  done: "M2.5 6.3l2.4 2.4 4.6-5.2",
  failed: "M3 3l6 6M9 3l-6 6",
  stopped: "M3.5 3.5h5v5h-5z",
  waiting: "M6 1.8a4.2 4.2 0 1 0 .01 0M6 4v2.2l1.4 1",
  warning: "M6 1.6l4.8 8.6h-9.6zM6 5v2.2M6 8.7v.01",
  note: "M6 1.2a4.8 4.8 0 1 0 .01 0M6 5.6v2.8M6 3.7v.01",
  retry: "M10 6a4 4 0 1 1-1.3-3M9.4 1v2.4h-2.4",
};
const TONES = {
  running: "running",
  busy: "running",
  succeeded: "done",
  done: "done",
  failed: "failed",
  cancelled: "stopped",
  stopped: "stopped",
  deleted: "stopped",
  unknown: "stopped",
};

export const toneOf = (status) => TONES[status] ?? "waiting";
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export const icon = (shape) =>
  svg(
    "svg",
    { class: `icon ${shape}-icon`, viewBox: "0 0 12 12", "aria-hidden": "true" },
    svg("path", { d: SHAPES[shape] }),
  );

export const badge = (status) => h("span", { class: `badge ${toneOf(status)}` }, icon(toneOf(status)), capital(status));

export function notice({ kind, text }, ...extras) {
  const [tone, shape] = { note: ["stopped", "note"], retry: ["waiting", "retry"] }[kind] ?? ["waiting", "warning"];
  return h("div", { class: `notice ${tone}`, "data-kind": kind }, icon(shape), h("span", {}, text), extras);
}

/** A button that stays down. */
export function toggle(label, onChange, pressed = false) {
  const button = h("button", { "aria-pressed": String(pressed), onclick: () => button.press(!button.pressed) }, label);
  button.pressed = pressed;
  button.press = (down) => {
    button.pressed = down;
    button.setAttribute("aria-pressed", String(down));
    onChange(down);
  };
  return button;
}

/** A button for what cannot be undone: the first press only asks. */
export function confirming(label, onConfirm) {
  const button = h("button", { class: "danger" }, label);
  const arm = (armed) => {
    button.classList.toggle("armed", armed);
    button.textContent = armed ? `Confirm ${label.toLowerCase()}` : label;
  };
  button.addEventListener("click", () => {
    const confirmed = button.classList.contains("armed");
    arm(!confirmed);
    if (confirmed) onConfirm();
    else button.focus();
  });
  button.addEventListener("blur", () => arm(false));
  button.addEventListener("keydown", (event) => event.key === "Escape" && arm(false));
  return button;
}

export const swatch = ({ colour, dash }) =>
  svg(
    "svg",
    { class: "swatch", viewBox: "0 0 22 8", "aria-hidden": "true" },
    svg("path", { d: "M0 4h22", stroke: colour, "stroke-dasharray": dash || null }),
  );

export function table(heads, rows) {
  const head =
    heads &&
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        heads.map((text) => h("th", { scope: "col" }, text)),
      ),
    );
  return h(
    "table",
    {},
    head,
    h(
      "tbody",
      {},
      rows.map((cells) =>
        h(
          "tr",
          {},
          cells.map((cell) => h("td", {}, cell)),
        ),
      ),
    ),
  );
}
