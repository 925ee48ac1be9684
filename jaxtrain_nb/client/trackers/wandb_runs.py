"""A job as one run of Weights & Biases, beside any run that the notebook has of its own."""

import os
import shutil
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import wandb

from ...history.record import JobRecord
from ...protocol.records import Status
from .targets import Point, Target

# W&B's own step may never go back, but ranks report at their own pace. So the charts use this one.
_STEP = "step"


class Run:
    """One job in W&B.

    `mark` is the run's id.
    """

    def __init__(self, target: Target, record: JobRecord) -> None:
        self._target, self._record = target, record
        self._run: Any = None
        self.mark: Any = None

    @property
    def place(self) -> str:
        return str(self.mark)

    @staticmethod
    def fit(name: str) -> str:
        """Names that start with an underscore are W&B's own."""
        return f"metric{name}" if name.startswith("_") else name

    def reopen(self, mark: Any) -> bool:
        self.mark = mark
        return True

    def create(self) -> None:
        self.mark = f"{self._record.id}-{os.urandom(2).hex()}"
        self._opened()

    def discard(self) -> None:
        run = self._opened()
        path, folder, is_offline = run.path, Path(run.dir).parent, run.offline
        run.finish(exit_code=1)
        self._run = None
        if is_offline:
            for part in folder.parent.glob(f"offline-run-*-{self.mark}"):
                shutil.rmtree(part, ignore_errors=True)
        else:
            wandb.Api().run(path).delete()

    def write(self, points: Sequence[Point]) -> None:
        for step, at_that_step in groupby(points, key=lambda point: point.step):
            row: dict[str, float] = {}
            for point in at_that_step:
                if point.name in row:  # The step was reported twice.
                    self._opened().log({**row, _STEP: step})
                    row = {}
                row[point.name] = point.value
            self._opened().log({**row, _STEP: step})

    def end(self, status: Status, when: float) -> None:
        if self._run:
            self._run.finish(exit_code=0 if status is Status.SUCCEEDED else 1)
            self._run = None

    def _opened(self) -> Any:
        if self._run:
            return self._run
        record = self._record
        entity, _, project = self._target.place.rpartition("/")
        # This machine's output, code and load say nothing of the job.
        settings = wandb.Settings(
            console="off",
            silent=True,
            save_code=False,
            disable_git=True,
            x_disable_stats=True,
            x_disable_meta=True,
        )
        self._run = wandb.init(
            entity=entity or None,
            project=project or None,
            id=self.mark,
            resume="allow",
            name=record.name,
            group=record.sweep,
            config=record.argument_values,
            reinit="create_new",
            settings=settings,
        )
        self._run.define_metric("*", step_metric=_STEP)
        return self._run
