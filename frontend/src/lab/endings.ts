// Says when a long job has ended.

import { Notification } from "@jupyterlab/apputils";

import type { ListParts, Row } from "../protocol";
import { addressOf, durationText, type Host } from "../views/list";
import type { Watch } from "../watch";

const LONG_SECONDS = 30;

/** Whoever cancels a job knows of it, and a sweep's trials that succeed would be too many to tell of. */
const worthTelling = (row: Row) =>
  (row.ended ?? 0) - row.created >= LONG_SECONDS &&
  (row.status === "failed" || (row.status === "succeeded" && row.kind === "job" && !row.sweep));

export function announceEndings(watch: Watch<ListParts>, host: Host) {
  let known: Set<string> | undefined;
  let newest = 0;
  watch.listeners.add((names) => {
    if (!names.includes("endings")) return;
    const { endings } = watch.parts;
    // Deleting a job brings an older one into the list, and that is no news.
    const [seen, since] = [known, newest - 60];
    for (const row of endings.filter(
      (each) => seen && !seen.has(each.id) && (each.ended ?? 0) > since && worthTelling(each),
    )) {
      const text = `Job ${row.name} ${row.status} after ${durationText((row.ended ?? 0) - row.created)}.`;
      const actions = [{ label: "Open", callback: () => host.open(addressOf(row), row.name) }];
      Notification.emit(text, row.status === "failed" ? "error" : "success", { autoClose: 15_000, actions });
    }
    known = new Set([...(known ?? []), ...endings.map((row) => row.id)]);
    newest = Math.max(newest, ...endings.map((row) => row.ended ?? 0));
  });
}
