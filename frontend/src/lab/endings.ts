// Says when a long job or sweep has ended.

import { Notification } from "@jupyterlab/apputils";

import type { ListParts, Row } from "../protocol";
import type { Host } from "../views/host";
import { addressOf, durationText } from "../views/list";
import type { Watch } from "../watch";

const LONG_SECONDS = 30;

/** Whoever cancels a job knows of it, and a sweep's trials that succeed would be too many to tell of. */
const worthTelling = (row: Row) =>
  (row.ended ?? 0) - row.created >= LONG_SECONDS &&
  (["failed", "halted"].includes(row.status) ||
    (row.status === "succeeded" && ["job", "sweep"].includes(row.kind) && !row.sweep));

/** A sweep that has halted can be resumed, and end again. */
const keyOf = (row: Row) => `${row.id} ${row.status}`;

function textOf(row: Row) {
  const took = durationText((row.ended ?? 0) - row.created);
  if (row.kind !== "sweep") return `Job ${row.name} ${row.status} after ${took}.`;
  return `Sweep ${row.name} ${row.status === "halted" ? "halted" : "ended"} after ${took}: ${row.progress}.`;
}

export function announceEndings(watch: Watch<ListParts>, host: Host) {
  let known: Set<string> | undefined;
  let newest = 0;
  watch.listeners.add((names) => {
    if (!names.includes("endings")) return;
    const { endings } = watch.parts;
    // Deleting a job brings an older one into the list, and that is no news.
    const [seen, since] = [known, newest - 60];
    for (const row of endings.filter(
      (each) => seen && !seen.has(keyOf(each)) && (each.ended ?? 0) > since && worthTelling(each),
    )) {
      const kind = row.status === "failed" ? "error" : row.status === "halted" ? "warning" : "success";
      const actions = [{ label: "Open", callback: () => host.open(addressOf(row), row.name) }];
      Notification.emit(textOf(row), kind, { autoClose: 15_000, actions });
    }
    known = new Set([...(known ?? []), ...endings.map(keyOf)]);
    newest = Math.max(newest, ...endings.map((row) => row.ended ?? 0));
  });
}
