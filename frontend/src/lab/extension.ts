// The extension for JupyterLab and Notebook 7: live outputs, the sidebar, tabs and notifications.

import { ILabShell, ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, WidgetTracker } from "@jupyterlab/apputils";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import type { Widget } from "@lumino/widgets";

import { type Address, type ListParts, MIME_TYPE } from "../protocol";
import type { Host } from "../views/list";
import { Watch } from "../watch";
import { announceEndings } from "./endings";
import { Output } from "./output";
import { Pane } from "./pane";
import { Server } from "./server";

const [OPEN, SHOW_JOBS] = ["jaxtrain:open", "jaxtrain:show-jobs"];

type Opening = Address & { title: string };

/** As much of a NotebookPanel as is used here. */
interface Notebook {
  context: { path: string; ready: Promise<void> };
  content: {
    widgets: { model: { id: string } }[];
    activeCellIndex: number;
    scrollToItem(index: number): Promise<void>;
  };
}

async function revealCell(app: JupyterFrontEnd, server: Server, id: string) {
  const { notebook: path, cell } = await server.ask<{ notebook?: string; cell?: string }>("GET", `jobs/${id}/origin`);
  if (!path) throw new Error("This job's notebook is not known here. It was moved, or no cell showed the job.");
  const current = app.shell.currentWidget as Partial<Notebook> | null;
  const opened: unknown =
    current?.context?.path === path ? current : await app.commands.execute("docmanager:open", { path });
  // Notebook 7 opens another notebook in a page of its own.
  if (!opened) return;
  const { context, content } = opened as Notebook;
  await context.ready;
  const index = content.widgets.findIndex((each) => each.model.id === cell);
  if (index < 0) throw new Error(`This job's cell is no longer in ${path}.`);
  content.activeCellIndex = index;
  await content.scrollToItem(index);
}

function activate(
  app: JupyterFrontEnd,
  registry: IRenderMimeRegistry,
  labShell: ILabShell | null,
  restorer: ILayoutRestorer | null,
  palette: ICommandPalette | null,
) {
  const server = new Server(app.serviceManager.serverSettings);
  const host: Host = {
    open: (address, title) => void app.commands.execute(OPEN, { ...address, title }),
    reveal: (id) => revealCell(app, server, id),
  };
  // Safe in an untrusted notebook: all that is drawn comes from the server, or through the HTML sanitiser.
  registry.addFactory(
    { safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new Output(registry, server, host) },
    0,
  );

  const tabs = new WidgetTracker<Widget>({ namespace: "jaxtrain" });
  const openings = new WeakMap<Widget, Opening>();
  app.commands.addCommand(OPEN, {
    label: "Open a Job's Dashboard",
    execute: async (args) => {
      const { path, query, title } = args as unknown as Opening;
      const id = `jaxtrain-${path}-${Object.values(query).join()}`;
      if (!tabs.find((tab) => tab.id === id)) {
        const tab = new Pane(new Watch(server, { path, query }), host, "tab");
        tab.id = id;
        Object.assign(tab.title, { label: title, caption: title, closable: true });
        openings.set(tab, { path, query, title });
        // Notebook 7 has room for one document, so there a view opens beside it.
        app.shell.add(tab, labShell ? "main" : "right");
        await tabs.add(tab);
      }
      app.shell.activateById(id);
    },
  });
  void restorer?.restore(tabs, { command: OPEN, name: (tab) => tab.id, args: (tab) => ({ ...openings.get(tab) }) });

  const jobs = new Watch<ListParts>(server, { path: "jobs", query: {} });
  announceEndings(jobs, host);
  const sidebar = new Pane(jobs, host, "sidebar");
  sidebar.id = "jaxtrain-jobs";
  sidebar.title.caption = "JAX jobs";
  app.shell.add(sidebar, "left", { rank: 250 });
  restorer?.add(sidebar, sidebar.id);
  app.commands.addCommand(SHOW_JOBS, {
    label: "Show JAX Jobs",
    execute: () => {
      app.shell.activateById(sidebar.id);
      sidebar.node.focus();
    },
  });
  palette?.addItem({ command: SHOW_JOBS, category: "jaxtrain" });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "jaxtrain-nb:views",
  description: "Live views of jaxtrain jobs, with no kernel.",
  autoStart: true,
  requires: [IRenderMimeRegistry],
  optional: [ILabShell, ILayoutRestorer, ICommandPalette],
  activate,
};

export default plugin;
