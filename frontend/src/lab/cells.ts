// Goes to the cell that started a job.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import { URLExt } from "@jupyterlab/coreutils";

import type { Connection } from "../watch";

/** As much of a NotebookPanel as is used here. */
interface Notebook {
  id: string;
  context: { path: string; ready: Promise<void> };
  content: {
    widgets: { model: { id: string } }[];
    activeCellIndex: number;
    scrollToItem(index: number): Promise<void>;
  };
}

/** `is_saved` if the file `notebook` has the cell. Otherwise that is only where the cell was. */
interface Origin {
  notebook?: string;
  cell?: string;
  is_saved?: boolean;
}

const FRAGMENT = "#jaxtrain-cell=";

const notebooksIn = (app: JupyterFrontEnd) =>
  ([...app.shell.widgets("main")] as Partial<Notebook>[]).filter(
    (each): each is Notebook => Boolean(each.context) && Array.isArray(each.content?.widgets),
  );
const indexOf = (notebook: Notebook, cell: string) =>
  notebook.content.widgets.findIndex((each) => each.model.id === cell);

async function select(app: JupyterFrontEnd, notebook: Notebook, cell: string) {
  await notebook.context.ready;
  const index = indexOf(notebook, cell);
  if (index < 0) throw new Error(`This job's cell is no longer in ${notebook.context.path}.`);
  app.shell.activateById(notebook.id);
  notebook.content.activeCellIndex = index;
  await notebook.content.scrollToItem(index);
}

/** Without `hasTabs`, as in Notebook 7, another notebook opens in a page of its own. */
export async function revealCell(app: JupyterFrontEnd, server: Connection, id: string, hasTabs: boolean) {
  const { notebook: path, cell, is_saved } = await server.ask<Origin>("GET", `jobs/${id}/origin`);
  if (!cell) throw new Error("No cell has shown this job.");
  const holders = notebooksIn(app).filter((each) => indexOf(each, cell) >= 0);
  const open = holders.find((each) => each.context.path === path) ?? (path && is_saved ? undefined : holders[0]);
  if (open) return select(app, open, cell);
  if (!path || !is_saved) throw new Error("This job's cell is in no open notebook, nor in one saved in its folder.");
  if (hasTabs) return select(app, (await app.commands.execute("docmanager:open", { path })) as Notebook, cell);
  const url = URLExt.join(app.serviceManager.serverSettings.baseUrl, "notebooks", URLExt.encodeParts(path));
  if (!window.open(url + FRAGMENT + encodeURIComponent(cell))) throw new Error(`The browser did not let ${path} open.`);
}

/** In a page that `revealCell` has opened, go to the cell. */
export async function revealLinkedCell(app: JupyterFrontEnd) {
  const { hash } = window.location;
  if (!hash.startsWith(FRAGMENT)) return;
  await app.restored;
  const notebook = await new Promise<Notebook>((resolve) => {
    const look = () => notebooksIn(app).forEach(resolve);
    app.shell.currentChanged?.connect(look);
    look();
  });
  await select(app, notebook, decodeURIComponent(hash.slice(FRAGMENT.length)));
}
