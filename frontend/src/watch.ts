// Keeps one view's parts up to date, whether the Jupyter server or a kernel supplies them.

import type { Address, Method, Query, Update } from "./protocol";

/** The job, or the route, is not known at the other end. */
export class NotFound extends Error {}

export interface Connection {
  ask<T>(method: Method, path: string, query?: Query): Promise<T>;
  /** Whether a request would be answered now. */
  readonly reachable: boolean;
  download?(path: string, query: Query, name: string): Promise<void>;
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

const SECONDS = { live: 1, list: 2, resting: 3, over: 3, unseen: 10, failing: 5 };
/** The rest after a request is this many times as long as it took, so that a large job costs its supplier little. */
const THRIFT = 10;

export class Watch<Parts> {
  parts = {} as Parts;
  mark = "";
  pace: Update["pace"] = "loading";
  /** Why the parts may be out of date. */
  problem = "";
  missing = false;
  /** Whether to go on asking about what is over, so as to hear that it has been deleted. */
  lingers = false;
  /** They hear the names of the parts that changed. */
  readonly listeners = new Set<(names: string[]) => void>();
  private cursor = "";
  private narrowing: Query = {};
  private timer?: number;
  private round = 0;
  private seen = true;
  private ended = false;

  /** With `pushed`, updates are given to `take`, and none is asked for. */
  constructor(
    readonly connection: Connection,
    readonly address: Address,
    private readonly pushed = false,
  ) {
    this.refresh();
  }

  get reachable() {
    return !this.problem && this.connection.reachable;
  }

  get polling() {
    return !this.pushed || Object.keys(this.narrowing).length > 0;
  }

  /** Add to the address's query, as for a search. */
  narrow(query: Query) {
    this.narrowing = { ...this.narrowing, ...query };
    this.refresh();
  }

  /** A view that is out of sight is asked about less often. */
  setSeen(seen: boolean) {
    const appeared = seen && !this.seen;
    this.seen = seen;
    if (appeared && (this.pace !== "over" || this.lingers)) this.refresh();
  }

  refresh() {
    if (this.polling && !this.ended) void this.poll(++this.round);
  }

  take({ names, parts, cursor, mark, pace }: Update) {
    const old = this.parts as Record<string, unknown>;
    const held = names.filter((name) => name in parts || name in old);
    const entries = held.map((name) => [name, name in parts ? (JSON.parse(parts[name]) as unknown) : old[name]]);
    this.parts = Object.fromEntries(entries) as Parts;
    [this.cursor, this.mark, this.pace, this.problem] = [cursor, mark, pace, ""];
    this.tell(Object.keys(parts));
  }

  fail(problem: string) {
    this.problem = problem;
    this.tell([]);
  }

  dispose() {
    this.ended = true;
    this.round++;
    clearTimeout(this.timer);
    this.listeners.clear();
  }

  private tell(names: string[]) {
    for (const listener of [...this.listeners]) listener(names);
  }

  private async poll(round: number) {
    clearTimeout(this.timer);
    const [began, first] = [performance.now(), this.pace === "loading"];
    const query = { ...this.address.query, ...this.narrowing, cursor: this.cursor };
    const answer = await this.connection.ask<Update>("GET", this.address.path, query).catch((error: Error) => error);
    if (round !== this.round) return;
    let seconds = SECONDS.failing;
    if (answer instanceof Error) {
      this.missing = answer instanceof NotFound;
      this.fail(answer.message);
      if (this.missing) return;
    } else {
      this.take(answer);
      if (answer.pace === "over" && !this.lingers) return;
      const thrifty = first ? 0 : Math.min((THRIFT * (performance.now() - began)) / 1000, SECONDS.unseen);
      const pace = answer.pace === "live" && this.address.path === "jobs" ? "list" : answer.pace;
      seconds = pace === "loading" ? 0 : Math.max(SECONDS[this.seen ? pace : "unseen"], thrifty);
    }
    if (round === this.round) this.timer = window.setTimeout(() => this.refresh(), seconds * 1000);
  }
}
