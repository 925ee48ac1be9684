// A live view that is a whole tab, or the sidebar.

import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";

import type { Host } from "../views/host";
import { mount, type Mounted } from "../views/mount";
import type { Watch } from "../watch";

const icon = new LabIcon({
  name: "jaxtrain-nb:jobs",
  svgstr:
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16"><g class="jp-icon3" fill="#616161">' +
    '<path d="M3 3h2v16h16v2H3z"/><path d="M7 4h2.1C9.6 11 13 14 21 14.5v2.1C12 16.2 7.5 12.2 7 4z"/></g></svg>',
});

export class Pane extends Widget {
  private readonly view: Mounted;

  constructor(
    private readonly watch: Watch<unknown>,
    host: Host,
    place: "tab" | "sidebar",
  ) {
    super();
    this.view = mount(watch, host, place);
    this.addClass(`jt-${place}`);
    this.node.append(this.view.element);
    this.node.tabIndex = -1;
    const background = `var(--jp-layout-color${place === "tab" ? 0 : 1})`;
    Object.assign(this.node.style, { overflow: "auto", outline: "none", background });
    this.title.icon = icon;
  }

  dispose() {
    this.view.dispose();
    this.watch.dispose();
    super.dispose();
  }

  protected onActivateRequest() {
    this.node.focus();
  }

  protected onCloseRequest() {
    this.dispose();
  }
}
