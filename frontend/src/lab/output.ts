// A cell's output: the live view where the server knows the job, and the saved HTML where it does not.

import type { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Panel, Widget } from "@lumino/widgets";

import { type Address, type JobParts, MIME_TYPE } from "../protocol";
import type { Host } from "../views/host";
import { mount, type Mounted } from "../views/mount";
import { type Connection, Watch } from "../watch";

type Saved = Address & { mark: string };

/** A notebook may come from anywhere, so its outputs may name only the routes of views. */
function savedIn(model: IRenderMime.IMimeModel): Saved | null {
  const { path, query, mark } = (model.data[MIME_TYPE] ?? {}) as Partial<Saved>;
  const known = typeof path === "string" && /^(jobs|comparison|(jobs|sweeps)\/[\w-]+)$/.test(path);
  return known ? { path, query: { ...query }, mark: String(mark) } : null;
}

export class Output extends Panel implements IRenderMime.IRenderer {
  private readonly html: IRenderMime.IRenderer;
  private readonly live = new Widget();
  private saved?: IRenderMime.IMimeModel;
  private watch?: Watch<unknown>;
  private view?: Mounted;
  private saving = false;

  constructor(
    registry: IRenderMimeRegistry,
    private readonly connection: Connection,
    private readonly host: Host,
  ) {
    super();
    this.html = registry.createRenderer("text/html");
    this.addWidget(this.html);
    this.addWidget(this.live);
  }

  /** Called again whenever the output is updated, which the live view outlasts. */
  async renderModel(model: IRenderMime.IMimeModel) {
    this.saved = model;
    const saved = savedIn(model);
    const address = saved && { path: saved.path, query: saved.query };
    if (!this.watch || JSON.stringify(address) !== JSON.stringify(this.watch.address)) {
      this.stop();
      if (address) {
        this.watch = new Watch(this.connection, address);
        this.watch.listeners.add(() => this.hear());
      }
    }
    if (!this.view) await this.html.renderModel(model);
  }

  dispose() {
    this.stop();
    super.dispose();
  }

  private stop() {
    this.view?.dispose();
    this.view?.element.remove();
    this.watch?.dispose();
    this.view = this.watch = undefined;
    this.html.show();
  }

  private hear() {
    const [watch, saved] = [this.watch, this.saved && savedIn(this.saved)];
    if (!watch || !saved || watch.problem) return;
    const { head } = watch.parts as Partial<JobParts>;
    // While a finished job's history is read, its saved view says more than a bare header would.
    if (watch.pace === "loading" && head?.finished && saved.mark.startsWith(head.status)) return;
    if (!this.view) {
      this.view = mount(watch, this.host);
      this.live.node.append(this.view.element);
      this.html.hide();
      this.html.node.replaceChildren();
    }
    if (watch.pace !== "loading" && watch.mark !== saved.mark && head?.status !== "deleted") void this.save(watch);
  }

  /** The kernel may be gone, and never knew of copies of its cell. So an output keeps its own HTML true. */
  private async save(watch: Watch<unknown>) {
    if (this.saving) return;
    this.saving = true;
    const {
      address: { path, query },
      mark,
    } = watch;
    const data = await this.connection
      .ask<IRenderMime.IMimeModel["data"]>("GET", path, { ...query, saved: "1" })
      .catch(() => null);
    this.saving = false;
    if (!data || watch !== this.watch) return;
    // The kernel's own version, if it has come meanwhile, knows what else its cell shows.
    if (this.saved && savedIn(this.saved)?.mark !== watch.mark) this.saved.setData({ data });
    // The job may have ended meanwhile, and then nothing more would be heard.
    if (watch.mark !== mark) this.hear();
  }
}
