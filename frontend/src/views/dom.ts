// Building elements. Strings always become text nodes: nothing here parses markup.

export type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | (() => unknown)>;

function build<E extends Element>(element: E, attributes: Attributes, children: Child[]) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, children);
}

export const h = <Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
) => build(document.createElement(tag), attributes, children);

export const svg = <Tag extends keyof SVGElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
) => build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function nodes(child: Child): (Node | string)[] {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return typeof child === "number" ? [String(child)] : child ? [child] : [];
}

/** Replace the children. Lists are flattened, and null, false and "" are left out. */
export function fill<E extends Element>(element: E, ...children: Child[]) {
  element.replaceChildren(...nodes(children));
  return element;
}

/** Like `fill`, but elements that are already in place are not touched, and so keep focus and selection. */
export function arrange(element: Element, children: Element[]) {
  const wanted = new Set(children);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else element.insertBefore(child, next);
  }
}

/** Keeps what was made for each key from one drawing to the next, and forgets the keys that are gone. */
export function keyed<Made>() {
  let held = new Map<string, Made>();
  return <Item>(items: Item[], keyOf: (item: Item) => string, make: (item: Item) => Made) => {
    const old = held;
    held = new Map(items.map((item) => [keyOf(item), old.get(keyOf(item)) ?? make(item)]));
    return [...held.values()];
  };
}

/** Fills an element again only when what it shows has changed. */
export function redrawn<Given extends unknown[]>(element: Element, draw: (...given: Given) => Child) {
  let drawn: string | undefined;
  return (...given: Given) => {
    const look = JSON.stringify(given);
    if (look !== drawn) fill(element, draw(...given));
    drawn = look;
  };
}

export function setText(element: Element, text: string) {
  if (element.textContent !== text) element.textContent = text;
}

/** For text that may be cut: the whole of it is its tooltip. */
export function setLabel(element: HTMLElement, text: string) {
  setText(element, (element.title = text));
}

export const count = (number: number) => number.toLocaleString("en");
export const plural = (number: number, noun: string) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const joined = (...texts: (string | null | false)[]) => texts.filter(Boolean).join(" · ");

/** Arrow keys, Home and End move the focus among a group's children, which share one tab stop. */
export function roving(group: HTMLElement, onMove?: (item: HTMLElement) => void) {
  group.addEventListener("keydown", (event) => {
    const items = ([...group.children] as HTMLElement[]).filter((item) => !item.hidden);
    const at = items.indexOf(event.target as HTMLElement);
    const across = items.filter((item) => item.offsetTop === items[0].offsetTop).length;
    const moves: Record<string, number> = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -across,
      ArrowDown: across,
      Home: -at,
      End: items.length - 1 - at,
    };
    if (at < 0 || !(event.key in moves)) return;
    event.preventDefault();
    const target = items[at + moves[event.key]];
    if (!target) return;
    for (const item of items) item.tabIndex = item === target ? 0 : -1;
    target.focus();
    onMove?.(target);
  });
  return group;
}
