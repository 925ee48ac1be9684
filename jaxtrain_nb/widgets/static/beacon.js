// Asks for a new link if this page has none to the kernel, as after a reload during a cell.

export default {
  initialize({ model }) {
    const { token, control } = model.get("settings");
    const kernel = model.widget_manager?.kernel;
    if (globalThis.jaxtrainLinks?.has(token) || !kernel?.sendControlMessage) return;
    const header = {
      msg_id: `${token}-${Math.random()}`,
      msg_type: control,
      session: kernel.clientId,
      username: kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    const content = { action: "relink" };
    kernel.sendControlMessage({ channel: "control", header, parent_header: {}, metadata: {}, content, buffers: [] });
  },
};
