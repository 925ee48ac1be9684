// Building elements. Strings always become text nodes: nothing here parses markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace the children. Lists are flattened, and null, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(3).filter((child) => child || child === 0));
  return element;
}

/** Like `fill`, but elements that are already in place are not touched, and so keep focus and selection. */
export function arrange(element, children) {
  const wanted = new Set(children);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else element.insertBefore(child, next);
  }
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Arrow keys, Home and End move the focus among a group's children, which share one tab stop. */
export function roving(group, onMove = () => {}) {
  group.addEventListener("keydown", (event) => {
    const items = [...group.children].filter((item) => !item.hidden);
    const at = items.indexOf(event.target);
    const across = items.filter((item) => item.offsetTop === items[0].offsetTop).length;
    const moves = {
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
    onMove(target);
  });
  return group;
}
