"""Where MLflow logs to: its tracking URI, its experiment and its active run."""

import atexit
import os
import re
from typing import Any

from ...compat import mlflow_private
from ..unpacking import Missing

_SQLITE = "sqlite:///"
# The runs that another process started. This one logs to them, and leaves it to that one to end them.
_joined: set[str] = set()


def read(mlflow: Any) -> dict[str, Any]:
    if not hasattr(mlflow, "active_run"):  # The package `mlflow-tracing` has no runs.
        return {}
    changed: dict[str, Any] = {}
    if runs := mlflow_private.active_runs():
        changed["run"] = [run.info.run_id for run in runs]  # A nested run follows its parent.
    if experiment := os.environ.get("MLFLOW_EXPERIMENT_ID"):  # `set_experiment` sets this too.
        changed["experiment"] = {"id": experiment}
    elif experiment := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        changed["experiment"] = {"name": experiment}
    # The default store is in the working folder, and a job has another.
    if changed or mlflow.is_tracking_uri_set():
        changed["tracking_uri"] = portable(mlflow.get_tracking_uri())
    return changed


def portable(uri: str) -> str:
    """A tracking URI that means the same in any folder, and holds no credentials."""
    if uri.startswith(_SQLITE):
        path = uri.removeprefix(_SQLITE)
        return uri if path.startswith((":memory:", "file:")) else _SQLITE + os.path.abspath(path)
    if uri.startswith("file:/") or uri in ("databricks", "databricks-uc"):
        return uri
    if uri.startswith("file:") or not re.match(r"[\w+.-]+:", uri):
        return os.path.abspath(uri.removeprefix("file:"))
    return without_credentials(uri)


def without_credentials(uri: str) -> str:
    """A server's URI without its user and password, or its query, where a token may have any name."""
    if uri.startswith((_SQLITE, "file:")) or "://" not in uri:
        return uri
    scheme, _, rest = uri.partition("://")
    address, _, query = rest.partition("?")
    if "@" in query and "=" not in query.partition("@")[0]:  # That question mark was in the password.
        address = rest
    return f"{scheme}://{address.rpartition('@')[2].partition('?')[0]}"


def apply(changes: dict[str, Any]) -> None:
    import mlflow

    if "tracking_uri" in changes:
        uri = changes["tracking_uri"]
        # This process may have been given the same URI with its credentials.
        if not mlflow.is_tracking_uri_set() or uri != portable(mlflow.get_tracking_uri()):
            os.environ.pop("MLFLOW_TRACKING_URI", None)
            mlflow.set_tracking_uri(uri)
    if "experiment" in changes:
        _choose_experiment(changes["experiment"] or {})
    if "run" in changes:
        _join(mlflow, changes["run"] or [])


def _choose_experiment(experiment: dict[str, str]) -> None:
    mlflow_private.set_experiment_id(experiment.get("id"))
    for part in "id", "name":
        variable = f"MLFLOW_EXPERIMENT_{part.upper()}"
        if part in experiment:
            os.environ[variable] = experiment[part]
        else:
            os.environ.pop(variable, None)


def _join(mlflow: Any, run_ids: list[str]) -> None:
    """Make these the active runs. Unlike `start_run` and `end_run`, this changes no run's status."""
    active = mlflow_private.active_runs()
    runs = {run.info.run_id: run for run in active}
    for run_id in run_ids:
        if run_id in runs:
            continue
        try:
            runs[run_id] = mlflow.ActiveRun(mlflow.get_run(run_id))
        except Exception as error:
            raise Missing(
                f"MLflow's active run {run_id} cannot be read from {portable(mlflow.get_tracking_uri())} "
                f"({type(error).__name__}). Use a tracking server that the nodes can reach, and pass its "
                "credentials with --env. Or end the run, and log with `jt.report` and `--track mlflow`."
            ) from error
        _joined.add(run_id)
    active[:] = [runs[run_id] for run_id in run_ids]
    # MLflow ends the active run at exit. The handler that was registered last runs first.
    atexit.unregister(_leave)
    atexit.register(_leave)


def _leave() -> None:
    active = mlflow_private.active_runs()
    active[:] = [run for run in active if run.info.run_id not in _joined]
