"""Every use of Ray's private names. Only the cluster imports this."""

from collections.abc import Callable, Iterator
from typing import Any

import ray.train
from ray.train.v2.jax import JaxTrainer

from . import find, report_missing


class Trainer(JaxTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Less the one that starts a detached actor to remove the placement group.

        The driver's exit removes it anyway, and the actor never ends if a job is cancelled early.
        """
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ != "PlacementGroupCleanerCallback"]


def trainer(*args: Any, **kwargs: Any) -> Any:
    if not hasattr(JaxTrainer, "_create_default_callbacks"):
        report_missing("JaxTrainer._create_default_callbacks", "a cancelled job may leave an idle actor")
    return Trainer(*args, **kwargs)


def wrap_report(wrap: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
    """Train has no hook on a worker's reports."""
    ray.train.report = wrap(ray.train.report)


def take_packages(prefix: str) -> Iterator[bytes]:
    """Remove from the cluster's store, and give, the uploads whose names start so."""
    keys, get, delete = (
        find(f"ray.experimental.internal_kv:_internal_kv_{verb}", "a running job takes no requests")
        for verb in ("list", "get", "del")
    )
    for key in sorted(keys(f"gcs://{prefix}")) if keys and get and delete else ():
        if content := get(key):
            delete(key)
            yield content
