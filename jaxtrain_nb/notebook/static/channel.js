/** Send a request on the kernel's control channel, which is heard even while a cell runs. */
export function sendControl(kernel, { token, control }, content) {
  const header = {
    msg_id: `${token}-${Math.random()}`,
    msg_type: control,
    session: kernel.clientId,
    username: kernel.username,
    date: new Date().toISOString(),
    version: "5.3",
  };
  kernel.sendControlMessage({ channel: "control", header, parent_header: {}, metadata: {}, content, buffers: [] });
}
