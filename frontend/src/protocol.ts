// What jaxtrain_nb/views/routes.py answers.

export const MIME_TYPE = "application/vnd.jaxtrain.view.v1+json";

export type Query = Record<string, string>;
export type Method = "GET" | "POST" | "DELETE";

export interface Address {
  path: string;
  query: Query;
}

/** `parts` has, as JSON, those of `names` that have changed since the cursor that was sent. */
export interface Update {
  names: string[];
  parts: Record<string, string>;
  cursor: string;
  mark: string;
  pace: "loading" | "live" | "resting" | "over";
}

export interface JobLink {
  id: string;
  name: string;
}

export interface Notice {
  kind: "stall" | "retry" | "warning" | "note";
  text: string;
  job?: string;
  open?: JobLink;
}

export interface Head {
  id: string;
  name: string;
  nodes: number;
  status: string;
  finished: boolean;
  facts: string[];
  retried: boolean;
  elapsed: string;
  waiting: string | null;
  pace: string[];
  fraction: number | null;
  attach: string;
  blocking?: boolean;
  raises?: boolean;
  can_rerun?: boolean;
}

export interface Failure {
  attempt: number;
  headline: string;
  traceback: string;
  consequence: boolean;
}

export interface Rank {
  phase: string;
  host: string;
  devices: string;
  step: number | null;
  usage: string[];
}

export interface Pen {
  index: number;
  colour: string;
  dash: string;
}

type Value = number | null;
export type RawPoint =
  | [step: number, value: number]
  | [first: number, last: number, mean: Value, low: Value, high: Value, bad: number, badKind?: string];

export interface Line extends Pen {
  label: string;
  points: RawPoint[];
}

export interface Chart {
  name: string;
  last: string;
  note: string;
  ranks?: number;
  lines: Line[];
  apart: Line[];
}

export type LogLine = [number: number, rank: number, stderr: boolean, text: string];

export interface LogPage {
  start: number;
  total: number;
  lines: LogLine[];
}

export interface LogTail {
  lines: LogLine[];
  bars: [rank: number, text: string][];
  count: number;
}

export interface Stack {
  title: string;
  text: string;
  when: string;
}

export interface Details {
  settings: string[][];
  arguments: string[][];
  captured: string[][];
  versions: string[][];
}

export interface Picture {
  rank: number;
  url: string | null;
}

export interface Profile {
  verdict: string;
  ranks: Record<string, Record<string, number>>;
  folder: string;
}

export interface Session {
  cells: (JobLink & { status: string; code: string; took: string })[];
  cell_count: number;
  variables: string[][];
  /** Null until the ranks have been asked. */
  variable_count: number | null;
  /** Whether the ranks have taken no turn since they were asked. */
  is_current: boolean;
  is_idle: boolean;
}

export interface JobParts {
  head: Head;
  notices: Notice[];
  value: string;
  failures: Failure[];
  ranks: Rank[];
  charts: Chart[];
  log: LogTail;
  stacks: Stack[];
  profile?: Profile | null;
  details: Details;
  session?: Session;
  [image: `image ${string}`]: Picture;
}

export interface ComparedJob extends Pen {
  /** Null for a trial that has not started. */
  id: string | null;
  name: string;
  status: string;
  reason: string;
  cells: string[];
}

export interface ComparisonParts {
  title: { title: string; progress: string; rule: string; stop: string | null };
  /** The columns from `first_result` on are what the jobs achieved, and not their settings. */
  summary: { heads: string[]; first_result: number; rows: ComparedJob[] };
  charts: Chart[];
  notices: Notice[];
  differences: { title: string; text: string }[];
}

export interface Row {
  id: string;
  kind: "job" | "session" | "sweep" | "warm nodes";
  name: string;
  status: string;
  backend: string;
  holds: string;
  progress: string;
  advice: string;
  can_rerun: boolean;
  created: number;
  ended: number | null;
  session: string | null;
  sweep: string | null;
}

export interface ListParts {
  rows: Row[];
  counts: { found: number; active: number };
  sweeps: Record<string, Row>;
  endings: Row[];
  notices: Notice[];
}
