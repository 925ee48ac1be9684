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

export interface Notice {
  kind: "stall" | "retry" | "warning" | "note";
  text: string;
  job?: string;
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

export interface JobParts {
  head: Head;
  notices: Notice[];
  value: string;
  failures: Failure[];
  ranks: Rank[];
  charts: Chart[];
  log: LogTail;
  stacks: Stack[];
  details: Details;
  [image: `image ${string}`]: Picture;
}

export interface ComparedJob extends Pen {
  name: string;
  status: string;
  cells: string[];
}

export interface ComparisonParts {
  title: { title: string; progress: string; rule: string; stop: string | null };
  summary: { heads: string[]; rows: ComparedJob[] };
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
  created: number;
  ended: number | null;
  session: string | null;
  sweep: string | null;
}

export interface ListParts {
  rows: Row[];
  counts: { found: number; active: number };
  sweeps: Record<string, Record<string, number>>;
  endings: Row[];
  notices: Notice[];
}
