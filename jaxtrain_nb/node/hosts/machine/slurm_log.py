"""Why Slurm ended a job, from what it wrote in the job's log. That lasts after `squeue` has forgotten."""

import re

from ....protocol.records import Failure

# The batch script prints these around each round, which is one run of the job on one allocation.
BEGUN = "jaxtrain: running on"
OVER = "jaxtrain: srun has ended"

_SIGNS = {
    "OUT_OF_MEMORY": r"oom.kill|Out Of Memory|[Ee]xceeded (job |step )?memory limit",
    "NODE_FAIL": r"DUE TO NODE FAIL|Node failure on",
    "PREEMPTED": r"DUE TO PREEMPTION",
    "TIMEOUT": r"DUE TO TIME LIMIT",
    "REQUEUED": r"DUE TO JOB REQUEUE",
    "CANCELLED": r"\*\*\* JOB \d+ ON \S+ CANCELLED AT",
}
_MESSAGES = {
    "OUT_OF_MEMORY": "ran out of memory, so Slurm killed the job. Raise --memory, or use smaller batches",
    "NODE_FAIL": "was lost when a node of the job failed",
    "PREEMPTED": "was preempted by Slurm",
    "TIMEOUT": "was stopped at Slurm's time limit. Ask for more with --timeout, or add --retries to resume",
    "REQUEUED": "was stopped, because the job was put back in Slurm's queue",
}


def rounds(log: str) -> list[str]:
    return log.split(BEGUN)


def state_in(text: str) -> str | None:
    """As `squeue` would name it, for one round."""
    return next((state for state, sign in _SIGNS.items() if re.search(sign, text)), None)


def failure(state: str | None, text: str = "") -> Failure | None:
    """What that did to each rank."""
    if state not in _MESSAGES:
        return None
    message = _MESSAGES[state]
    if state == "NODE_FAIL" and (node := re.search(r"Node failure on (\S+)", text)):
        message = f"was lost when the node {node[1]} failed"
    elif state == "NODE_FAIL" and text.split():
        message += f", one of {text.split()[0]}"
    return Failure("reclaimed", message)
