// The anywidget module: a live view that its kernel feeds. Updates are pushed, since a busy kernel cannot be asked.

import type { Kernel, KernelMessage } from "@jupyterlab/services";

import type { Address, JobParts, Method, Query, Update } from "./protocol";
import { mount } from "./views/mount";
import { type Connection, Watch } from "./watch";

interface Settings {
  panel: string;
  control: string | null;
  address: Address;
  first: Update;
}

interface Message {
  update?: Update;
  /** No further update comes until something changes. */
  silent?: boolean;
  number?: string;
  answer?: unknown;
  error?: string;
}

interface Model {
  get(name: "settings"): Settings;
  on(event: string, listener: (message: Message) => void): void;
  send(content: object): void;
  widget_manager?: { kernel?: Partial<Kernel.IKernelConnection> | null };
}

const SILENCE_MS = 45_000;
const GONE = "The kernel no longer answers.";

class KernelConnection implements Connection {
  readonly watch: Watch<unknown>;
  private readonly settings: Settings;
  private readonly waiting = new Map<string, (message: Message) => void>();
  private silence?: number;

  constructor(private readonly model: Model) {
    this.settings = model.get("settings");
    this.watch = new Watch(this, this.settings.address, true);
    this.receive({ update: this.settings.first });
    model.on("msg:custom", (message) => this.receive(message));
    model.on("comm:close", () => this.lose());
    this.kernel?.statusChanged?.connect((_, status) => /restarting|dead/.test(status) && this.lose());
    this.kernel?.disposed?.connect(() => this.lose());
  }

  /** Only JupyterLab lets a widget reach its kernel, and so the channel that is heard while a cell runs. */
  private get kernel() {
    return this.model.widget_manager?.kernel;
  }

  private get hasControl() {
    return Boolean(this.settings.control && this.kernel?.sendControlMessage);
  }

  get reachable() {
    return this.hasControl || !(this.watch.parts as Partial<JobParts>).head?.blocking;
  }

  ask<T>(method: Method, path: string, query: Query = {}) {
    const number = String(Math.random());
    return new Promise<T>((resolve, reject) => {
      this.waiting.set(number, ({ answer, error }) => (error ? reject(new Error(error)) : resolve(answer as T)));
      this.send({ number, method, path, query });
    });
  }

  send(request: object) {
    const [kernel, content] = [this.kernel, { ...request, panel: this.settings.panel }];
    if (!kernel || !this.hasControl) return this.model.send(content);
    const header = {
      msg_id: `${this.settings.panel}-${Math.random()}`,
      msg_type: this.settings.control,
      session: kernel.clientId,
      username: kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    const message = { channel: "control", header, parent_header: {}, metadata: {}, content, buffers: [] };
    kernel.sendControlMessage?.(message as unknown as KernelMessage.IControlMessage);
  }

  private receive(message: Message) {
    if (message.number) {
      this.waiting.get(message.number)?.(message);
      this.waiting.delete(message.number);
    } else if (message.update) {
      clearTimeout(this.silence);
      if (message.update.pace !== "over" && !message.silent)
        this.silence = window.setTimeout(() => this.lose(), SILENCE_MS);
      if (!this.watch.polling) this.watch.take(message.update);
    }
  }

  private lose() {
    for (const answer of this.waiting.values()) answer({ error: GONE });
    this.waiting.clear();
    this.watch.fail(GONE);
  }
}

export default () => {
  let connection: KernelConnection;
  return {
    initialize({ model }: { model: Model }) {
      connection = new KernelConnection(model);
    },
    render({ el }: { el: HTMLElement }) {
      connection.send({});
      const view = mount(connection.watch);
      el.append(view.element);
      return () => view.dispose();
    },
  };
};
