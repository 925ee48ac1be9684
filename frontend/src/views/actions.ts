// What a view's buttons have asked for, and what went wrong.

import type { Method, Notice, Query } from "../protocol";
import { messageOf, type Watch } from "../watch";

export class Actions {
  private readonly pending = new Set<string>();
  private failure = "";

  constructor(
    private readonly watch: Watch<unknown>,
    private readonly redraw: () => void,
  ) {}

  doing(method: Method, path: string) {
    return this.pending.has(`${method} ${path}`);
  }

  /** Does nothing while the same request is unanswered. */
  async ask<T>(method: Method, path: string, query: Query = {}) {
    if (this.doing(method, path)) return undefined;
    this.pending.add(`${method} ${path}`);
    try {
      return await this.attempt(this.watch.connection.ask<T>(method, path, query));
    } finally {
      this.pending.delete(`${method} ${path}`);
      this.redraw();
      this.watch.refresh();
    }
  }

  async attempt<T>(work: Promise<T>) {
    this.failure = "";
    this.redraw();
    try {
      return await work;
    } catch (error) {
      this.failure = messageOf(error);
      this.redraw();
      return undefined;
    }
  }

  /** `advice` follows the reason why the view is out of date, if it is. */
  notices(advice = ""): Notice[] {
    const stale = this.watch.problem && `This view is not live. ${this.watch.problem} ${advice}`;
    return [stale, this.failure].filter(Boolean).map((text) => ({ kind: "warning", text }));
  }
}
