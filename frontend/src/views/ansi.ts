// Terminal colours as spans. Every other escape code is dropped.

import { h } from "./dom";

// eslint-disable-next-line no-control-regex
const CODE = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f]/g;
const NAMED = ["#6e7681", "#e5484d", "#1fa463", "#c79212", "#3b82f6", "#b45fe0", "#14a8c4", "#9aa0a8"];

export const withoutCodes = (text: string) => text.replace(CODE, "");

function indexed(number: number) {
  if (number < 16) return NAMED[number % 8];
  if (number > 231)
    return `rgb(${Array(3)
      .fill(8 + (number - 232) * 10)
      .join()})`;
  const levels = [36, 6, 1].map((unit) => Math.floor((number - 16) / unit) % 6);
  return `rgb(${levels.map((level) => (level ? 55 + level * 40 : 0)).join()})`;
}

function restyle(style: Record<string, string>, parameters: string) {
  const codes = parameters.split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift() ?? 0;
    const property = Math.floor(code / 10) % 6 === 3 ? "color" : "background";
    if (code === 0) style = {};
    else if (code === 1) style.fontWeight = "bold";
    else if (code === 2) style.opacity = "0.7";
    else if (code === 3) style.fontStyle = "italic";
    else if (code === 4) style.textDecoration = "underline";
    else if (code === 22) style.fontWeight = style.opacity = "";
    else if (code === 23) style.fontStyle = "";
    else if (code === 24) style.textDecoration = "";
    else if (code === 39 || code === 49) style[property] = "";
    else if (code === 38 || code === 48) {
      style[property] = codes.shift() === 5 ? indexed(codes.shift() ?? 0) : `rgb(${codes.splice(0, 3).join()})`;
    } else if (/^([349]|10)[0-7]$/.test(String(code))) style[property] = NAMED[code % 10];
  }
  return style;
}

function marked(text: string, needle: string) {
  const lower = text.toLowerCase();
  // Lower case is longer for a few letters, and then positions do not carry over.
  if (!needle || lower.length !== text.length) return [text];
  const pieces = [];
  let from = 0;
  for (let at; (at = lower.indexOf(needle, from)) >= 0; from = at + needle.length) {
    pieces.push(text.slice(from, at), h("mark", {}, text.slice(at, at + needle.length)));
  }
  return [...pieces, text.slice(from)];
}

/** Nodes for the text, with `needle` (in lower case) marked. */
export function coloured(text: string, needle = "") {
  const nodes: HTMLElement[] = [];
  let style: Record<string, string> = {};
  let from = 0;
  const add = (piece: string) => {
    if (!piece) return;
    const span = h("span", {}, marked(piece, needle));
    Object.assign(span.style, style);
    nodes.push(span);
  };
  for (const match of text.matchAll(CODE)) {
    add(text.slice(from, match.index));
    if (match[2] === "m") style = restyle(style, match[1]);
    from = match.index + match[0].length;
  }
  add(text.slice(from));
  return nodes;
}
