// A live view that is a whole tab, or the sidebar.

import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";

import type { Host } from "../views/list";
import { mount } from "../views/mount";
import type { Watch } from "../watch";

const icon = new LabIcon({
  name: "jaxtrain-nb:jobs",
  svgstr:
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16"><g class="jp-icon3" fill="#616161">' +
    '<path d="M3 3h2v16h16v2H3z"/><path d="M7 4h2.1C9.6 11 13 14 21 14.5v2.1C12 16.2 7.5 12.2 7 4z"/></g></svg>',
});

export function pane(watch: Watch<unknown>, host: Host, place: "tab" | "sidebar") {
  const [widget, view] = [new Widget(), mount(watch, host, place)];
  widget.addClass(`jt-${place}`);
  widget.node.append(view.element);
  widget.node.tabIndex = -1;
  Object.assign(widget.node.style, {
    overflow: "auto",
    background: `var(--jp-layout-color${place === "tab" ? 0 : 1})`,
  });
  widget.title.icon = icon;
  widget.disposed.connect(() => {
    view.dispose();
    watch.dispose();
  });
  return widget;
}
