// Small pieces that several views use.

import type { Notice, Pen } from "../protocol";
import { type Child, h, svg } from "./dom";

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
type Shape = keyof typeof SHAPES;

const TONES: Record<string, Shape> = {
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
/** A press that comes sooner after the first is the second half of a double-click. */
const SECOND_THOUGHT_MS = 400;

export const toneOf = (status: string) => TONES[status] ?? "waiting";
export const capital = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export const icon = (shape: Shape) =>
  svg(
    "svg",
    { class: `icon ${shape}-icon`, viewBox: "0 0 12 12", "aria-hidden": "true" },
    svg("path", { d: SHAPES[shape] }),
  );

export const badge = (status: string) =>
  h("span", { class: `badge ${toneOf(status)}` }, icon(toneOf(status)), capital(status));

export function notice({ kind, text }: Notice, ...extras: Child[]) {
  const shape = kind === "stall" ? "warning" : kind;
  const tone = kind === "note" ? "stopped" : "waiting";
  return h("div", { class: `notice ${tone}`, "data-kind": kind }, icon(shape), h("span", {}, text), extras);
}

/** A button that stays down. */
export function toggle(label: string, onChange: (down: boolean) => void, pressed = false) {
  const element = h(
    "button",
    { "aria-pressed": String(pressed), onclick: (): void => self.press(!self.pressed) },
    label,
  );
  const self = {
    element,
    pressed,
    press(down: boolean) {
      self.pressed = down;
      element.setAttribute("aria-pressed", String(down));
      onChange(down);
    },
  };
  return self;
}

/** A button for what cannot be undone: the first press only asks. */
export function confirming(label: string, onConfirm: () => unknown) {
  const button = h("button", { class: "danger" }, label);
  let armedAt: number | null = null;
  const arm = (at: number | null) => {
    armedAt = at;
    button.classList.toggle("armed", at !== null);
    button.textContent = at === null ? label : `Confirm ${label.toLowerCase()}`;
  };
  button.addEventListener("click", (event) => {
    if (armedAt === null) {
      arm(event.timeStamp);
      button.focus();
    } else if (event.timeStamp - armedAt > SECOND_THOUGHT_MS && event.detail < 2) {
      arm(null);
      onConfirm();
    }
  });
  // Not at once: the button would shrink, and move its neighbour from under the press that took the focus.
  button.addEventListener("blur", () => setTimeout(() => button.matches(":focus") || arm(null), SECOND_THOUGHT_MS));
  button.addEventListener("keydown", (event) => {
    if (event.repeat) event.preventDefault();
    if (event.key === "Escape") arm(null);
  });
  return button;
}

export const swatch = ({ colour, dash }: Pen) =>
  svg(
    "svg",
    { class: "swatch", viewBox: "0 0 22 8", "aria-hidden": "true" },
    svg("path", { d: "M0 4h22", stroke: colour, "stroke-dasharray": dash || null }),
  );

export function table(heads: string[] | null, rows: Child[][]) {
  const row = (cells: HTMLElement[]) => h("tr", {}, cells);
  const head = heads && row(heads.map((text) => h("th", { scope: "col" }, text)));
  const body = rows.map((cells) => row(cells.map((cell) => h("td", {}, cell))));
  return h("table", {}, head && h("thead", {}, head), h("tbody", {}, body));
}
