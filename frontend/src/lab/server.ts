// Requests to the server extension.

import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";

import type { Method, Query } from "../protocol";
import { type Connection, NotFound } from "../watch";

export class Server implements Connection {
  readonly reachable = true;

  constructor(private readonly settings: ServerConnection.ISettings) {}

  async ask<T>(method: Method, path: string, query: Query = {}) {
    return (await (await this.request(method, path, query)).json()) as T;
  }

  async download(path: string, query: Query, name: string) {
    const url = URL.createObjectURL(await (await this.request("GET", path, query)).blob());
    Object.assign(document.createElement("a"), { href: url, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  }

  private async request(method: Method, path: string, query: Query) {
    const url = URLExt.join(this.settings.baseUrl, "jaxtrain", path) + URLExt.objectToQueryString(query);
    const response = await ServerConnection.makeRequest(url, { method }, this.settings).catch(() => {
      throw new Error("The Jupyter server cannot be reached.");
    });
    if (response.ok) return response;
    const said = (await response.json().catch(() => ({}))) as { message?: string };
    if (response.status !== 404) throw new Error(said.message ?? `The Jupyter server answered ${response.status}.`);
    throw new NotFound(
      said.message ??
        "The server extension is not running. Run `jupyter server extension enable jaxtrain_nb.server`, and restart Jupyter.",
    );
  }
}
