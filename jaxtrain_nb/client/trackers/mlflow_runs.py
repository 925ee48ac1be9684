"""A job as one run of MLflow, written through its client, which leaves the notebook's active run alone."""

import re
import threading
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from ...history.record import JobRecord
from ...protocol.records import Status
from . import names
from .targets import Point, Target

_STATUSES = {Status.SUCCEEDED: "FINISHED", Status.FAILED: "FAILED", Status.CANCELLED: "KILLED"}
# Two trials that open a new database together would both set it up.
_opening = threading.Lock()


class Run:
    """One job in MLflow.

    `mark` is the run's id.
    """

    def __init__(self, target: Target, record: JobRecord) -> None:
        self._target, self._record = target, record
        with _opening:
            self._client = MlflowClient(target.place or None)
        self.mark: Any = None

    @property
    def place(self) -> str:
        return str(self.mark)

    @staticmethod
    def fit(name: str) -> str:
        """MLflow takes only some characters, and nothing that reads as an odd path."""
        parts = re.sub(r"[^\w. /-]", "_", name)[:250].split("/")
        return "/".join(part if part.strip(".") and part[:2] != ".." else f"_{part}" for part in parts)

    def reopen(self, mark: Any) -> bool:
        self.mark = mark
        try:
            return bool(self._client.get_run(mark).info.lifecycle_stage == "active")
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise

    def create(self) -> None:
        record, target = self._record, self._target
        tags = {
            "jaxtrain.job": record.id,
            "jaxtrain.backend": record.backend,
            "jaxtrain.nodes": str(record.nodes),
        }
        tags |= {"jaxtrain.sweep": record.sweep} if record.sweep else {}
        tags |= {"mlflow.parentRunId": target.parent} if target.parent else {}
        run = self._client.create_run(self._experiment(), int(record.created * 1000), tags, record.name)
        self.mark = run.info.run_id
        keys = names.assign({name: name for name in record.arguments}, {}, self.fit)
        parameters = {keys[name]: str(value) for name, value in record.argument_values.items()}
        self._client.log_batch(
            self.mark, params=[Param(*pair) for pair in parameters.items()], synchronous=True
        )

    def discard(self) -> None:
        """MLflow keeps it among the deleted runs."""
        self._client.update_run(self.mark, status="KILLED")
        self._client.delete_run(self.mark)

    def write(self, points: Sequence[Point]) -> None:
        metrics = [Metric(name, value, int(when * 1000), step) for name, step, when, value in points]
        self._client.log_batch(self.mark, metrics, synchronous=True)

    def end(self, status: Status, when: float) -> None:
        # `set_terminated` would print a link into whichever cell is running.
        self._client.update_run(self.mark, status=_STATUSES[status])

    def _experiment(self) -> str:
        name = self._target.experiment_name
        if self._target.experiment or not name:
            return self._target.experiment or "0"
        with _opening:
            found = self._client.get_experiment_by_name(name)
            return str(found.experiment_id if found else self._client.create_experiment(name))
