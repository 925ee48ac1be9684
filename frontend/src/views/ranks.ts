// A tile for each rank. When there are many, the tiles are small and one rank's details show beneath.

import type { Rank } from "../protocol";
import { capital, icon, toneOf } from "./controls";
import { fill, h, joined, roving } from "./dom";

const MOST_FULL_TILES = 12;

const stepOf = (rank: Rank) => (rank.step === null ? "" : `step ${rank.step.toLocaleString("en")}`);
const summary = (rank: Rank, number: number) =>
  joined(`Rank ${number}`, rank.phase, stepOf(rank), rank.host, rank.devices, ...rank.usage);

function fullTile(rank: Rank, number: number) {
  const phase = h("span", { class: "phase" }, icon(toneOf(rank.phase)), capital(rank.phase));
  return [
    h("span", { class: "top" }, h("b", {}, `Rank ${number}`), phase),
    h("span", { class: "faint" }, joined(stepOf(rank), rank.devices, rank.host) || "\u00a0"),
    h("span", { class: "faint" }, joined(...rank.usage) || "\u00a0"),
  ];
}

/** `onChoose(rank)` is called when a tile is pressed. */
export function ranksView(nodes: number, onChoose: (rank: number) => void) {
  const small = nodes > MOST_FULL_TILES;
  let ranks: Rank[] = [];
  let pointed: number | null = null;
  const [counts, detail] = [h("span", { class: "counts" }), h("div", { class: "faint detail", hidden: !small })];
  const describe = (number: number | null) => {
    pointed = number;
    const failed = ranks.findIndex((rank) => rank.phase === "failed");
    const shown = number ?? Math.max(failed, 0);
    fill(detail, summary(ranks[shown], shown));
  };
  const tiles = Array.from({ length: nodes }, (_, number) =>
    h("button", {
      tabindex: number ? -1 : 0,
      onclick: () => onChoose(number),
      onfocus: () => describe(number),
      onpointerenter: () => describe(number),
    }),
  );
  const grid = roving(
    h("div", { class: small ? "ranks small" : "ranks", role: "group", "aria-label": "Ranks" }, tiles),
  );
  const drawn: string[] = [];
  return {
    element: h("section", {}, small && h("div", { class: "bar" }, h("h4", {}, "Ranks"), counts), grid, detail),
    update(latest: Rank[]) {
      ranks = latest;
      const phases = new Map<string, number>();
      ranks.forEach((rank, number) => {
        phases.set(rank.phase, (phases.get(rank.phase) ?? 0) + 1);
        const look = small ? rank.phase : summary(rank, number);
        if (drawn[number] === look) return;
        drawn[number] = look;
        tiles[number].className = `tile ${toneOf(rank.phase)}`;
        tiles[number].title = `Rank ${number}: ${rank.phase}. Show its log.`;
        fill(tiles[number], small ? [icon(toneOf(rank.phase)), String(number)] : fullTile(rank, number));
      });
      fill(
        counts,
        [...phases].map(([phase, count]) =>
          h("span", { class: `phase ${toneOf(phase)}` }, icon(toneOf(phase)), `${count} ${phase}`),
        ),
      );
      describe(pointed);
    },
  };
}
