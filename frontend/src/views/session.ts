// A session's variables and cells.

import type { JobParts, Session } from "../protocol";
import type { Watch } from "../watch";
import type { Actions } from "./actions";
import { badge, table } from "./controls";
import { count, h, redrawn, setText } from "./dom";
import { type Host, openJob } from "./host";

const rest = (shown: number, all: number) =>
  all > shown && h("p", { class: "faint" }, `and ${count(all - shown)} more`);

export function sessionView(watch: Watch<JobParts>, actions: Actions, host: Host) {
  const path = `${watch.address.path}/variables`;
  const [age, variables, cells] = [h("span", { class: "faint count" }), h("div"), h("div")];
  const list = h("button", { title: "Ask the ranks what they hold", onclick: () => actions.ask("POST", path) }, "List");
  const drawVariables = redrawn(variables, (rows: Session["variables"], all: number) => [
    rows.length > 0 && table(["Name", "Type", "Sharding", "Size on each rank"], rows),
    rest(rows.length, all),
  ]);
  const drawCells = redrawn(cells, (shown: Session["cells"], all: number) => {
    const rows = shown.map((cell) => [
      h("button", { class: "link", onclick: () => openJob(host, cell) }, cell.name),
      badge(cell.status),
      cell.took,
      h("code", {}, cell.code),
    ]);
    return all
      ? [table(["Cell", "Status", "Took", "First line"], rows), rest(rows.length, all)]
      : h("p", { class: "faint" }, "None is on record.");
  });
  const element = h(
    "div",
    { class: "session" },
    h("section", {}, h("div", { class: "bar" }, h("h4", {}, "Variables"), age, list), variables),
    h("section", {}, h("div", { class: "bar" }, h("h4", {}, "Cells")), cells),
  );
  let askedAfter = "";

  function ageOf({ variable_count, is_current }: Session) {
    if (actions.doing("POST", path)) return "Asking the ranks…";
    if (variable_count === null) return "They have not been listed.";
    if (!is_current) return "They may have changed since this list.";
    return variable_count ? "" : "There are none.";
  }

  return {
    element,
    update(session: Session | undefined) {
      element.hidden = !session;
      if (!session) return;
      const canAsk = session.is_idle && !session.is_current && watch.reachable && !actions.doing("POST", path);
      list.hidden = !canAsk;
      setText(age, ageOf(session));
      drawVariables(session.variables, session.variable_count ?? 0);
      drawCells(session.cells, session.cell_count);
      // Asking takes a turn, so it is done once for a cell, and not after a failure, which the user may debug.
      const last = session.cells.at(0);
      if (canAsk && last?.status === "succeeded" && askedAfter !== last.id) {
        askedAfter = last.id;
        void actions.ask("POST", path);
      }
    },
  };
}
