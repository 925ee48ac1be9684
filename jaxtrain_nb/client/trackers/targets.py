"""Where metrics are to go, as the notebook has it at the moment that they are asked for."""

import importlib.util
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...protocol.errors import SubmitError
from ...protocol.masking import without_credentials

_PACKAGES = {"tensorboard": "tensorboard", "mlflow": "mlflow-skinny alembic sqlalchemy", "wandb": "wandb"}


class Point(NamedTuple):
    name: str
    step: int
    time: float
    value: float


@dataclass(frozen=True)
class Target:
    """A tracker that metrics go to.

    `place` is a folder, a URI or a project; empty for the tracker's default.
    `parent` is a run that was active there.
    """

    kind: str
    place: str = field(repr=False)
    parent: str | None = None
    experiment: str | None = None
    experiment_name: str | None = None

    def __str__(self) -> str:
        return without_credentials(f"{self.kind}:{self.place}".removesuffix(":"))


def prepare(texts: Iterable[str]) -> list[Target]:
    return list(dict.fromkeys(map(parse, texts)))


def parse(to: Any) -> Target:
    """Raises SubmitError. It makes no request, and imports no tracker."""
    kind, _, place = str(to).strip().partition(":")
    kind, place = kind.lower(), place.strip()
    if kind not in _PACKAGES or (kind == "tensorboard" and not place):
        raise SubmitError(
            "Metrics go to tensorboard:FOLDER, mlflow, mlflow:URI, wandb or wandb:PROJECT, "
            f"not {without_credentials(str(to))!r}."
        )
    if not importlib.util.find_spec(kind):
        raise SubmitError(
            f"Writing to {kind} needs its package. Install jaxtrain-nb with its `{kind}` extra, "
            f"or run `%pip install {_PACKAGES[kind]}`."
        )
    if kind == "mlflow":
        return _mlflow(place)
    if kind == "wandb":
        return Target(kind, place)
    if "://" in place:
        raise SubmitError(
            "tensorboard:FOLDER takes a folder on this machine. Copy it to a bucket from there."
        )
    return Target(kind, os.path.abspath(os.path.expanduser(place)))


def _mlflow(place: str) -> Target:
    # Only a notebook that has imported MLflow can have set its URI in Python, or started a run.
    mlflow: Any = sys.modules.get("mlflow")
    loaded = hasattr(mlflow, "active_run") and hasattr(mlflow, "get_tracking_uri")
    default = mlflow.get_tracking_uri() if loaded else os.environ.get("MLFLOW_TRACKING_URI", "")
    if place.rstrip("/") not in ("", default.rstrip("/")):
        return Target("mlflow", place, experiment_name=os.environ.get("MLFLOW_EXPERIMENT_NAME"))
    if loaded and (run := mlflow.active_run()):
        return Target("mlflow", default, run.info.run_id, run.info.experiment_id)
    chosen = (os.environ.get(f"MLFLOW_EXPERIMENT_{part}") for part in ("ID", "NAME"))
    return Target("mlflow", default, None, *chosen)
