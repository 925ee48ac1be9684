// Asks for a new link if this page has none to the kernel, as after a reload during a cell.

import { sendControl } from "./channel.js";

export default {
  initialize({ model }) {
    const [settings, kernel] = [model.get("settings"), model.widget_manager?.kernel];
    if (globalThis.jaxtrainLinks?.has(settings.token) || !kernel?.sendControlMessage) return;
    sendControl(kernel, settings, { action: "relink" });
  },
};
