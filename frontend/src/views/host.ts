// What views need of the page around them.

import type { Address, JobLink } from "../protocol";
import type { Actions } from "./actions";

export interface Host {
  open(address: Address, title: string): void;
  /** Go to the cell that started the job. */
  reveal?(id: string): Promise<void>;
}

export const openJob = (host: Host, { id, name }: JobLink) => host.open({ path: `jobs/${id}`, query: {} }, name);

export const RERUN_HINT = "Start a new job with this one's code, values and options";

/** Opens the new job. A refusal becomes a notice of `actions`. */
export async function runAgain(host: Host, actions: Actions, path: string) {
  const started = await actions.ask<JobLink>("POST", `${path}/rerun`);
  if (started) openJob(host, started);
}
