"""MLflow's active runs and experiment. Its public functions would also write to the tracking store."""

import sys
from typing import Any

from . import find

_FLUENT = "mlflow.tracking.fluent"


def active_runs() -> list[Any]:
    """The list itself in which MLflow keeps this thread's active runs, outermost first."""
    stack = find(f"{_FLUENT}:_active_run_stack", "MLflow's active run does not reach a job")
    return [] if stack is None else stack.get()  # type: ignore[no-any-return]


def set_experiment_id(experiment_id: str | None) -> None:
    """Replace what `mlflow.set_experiment` chose, which counts for more than the environment."""
    vars(sys.modules[_FLUENT])["_active_experiment_id"] = experiment_id
