// The extension for JupyterLab and Notebook 7: live outputs, the sidebar, tabs and notifications.

import { ILabShell, ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, WidgetTracker } from "@jupyterlab/apputils";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import type { Widget } from "@lumino/widgets";

import { type Address, type ListParts, MIME_TYPE } from "../protocol";
import { h } from "../views/dom";
import type { Host } from "../views/host";
import { Watch } from "../watch";
import { revealCell, revealLinkedCell } from "./cells";
import { announceEndings } from "./endings";
import { Output } from "./output";
import { Pane } from "./pane";
import { Server } from "./server";

const [OPEN, SHOW_JOBS] = ["jaxtrain:open", "jaxtrain:show-jobs"];

type Opening = Address & { title: string };

/** A launcher's form dies with its kernel, and its saved copy then stands in for "model not found". */
const LAUNCHER_STYLE =
  ".jp-OutputArea-child:has(+ .jp-OutputArea-child .jt-launcher-copy):not(:has(.jt-launcher)) { display: none }";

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
    reveal: (id) => revealCell(app, server, id, labShell !== null),
  };
  void revealLinkedCell(app);
  document.head.append(h("style", {}, LAUNCHER_STYLE));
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
        const watch = new Watch(server, { path, query });
        watch.lingers = true;
        const tab = new Pane(watch, host, "tab");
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
