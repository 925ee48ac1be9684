"""The entry point of a Ray job: builds the datasets and a JaxTrainer, and says how the job ended.

When it exits, Ray ends the job's actors and removes its placement group.
"""

import logging
import os
import signal
import threading
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.v2.jax.config import JaxConfig
from ray.util.tpu import get_tpu_worker_resources

from ....compat import ray_private
from ....protocol import records
from ....protocol.records import Failure, Status
from ....protocol.settings import Settings, may_retry
from ....protocol.wording import duration_text
from ...rank.tracebacks import describe_failure
from . import ray_actor, ray_job, shortages
from .collector import Collector

# Under --storage. Always the same, so that `ray.train.get_checkpoint` resumes as `jt.restore` does.
RUN_NAME = "ray-train"
# Ray kills the driver 3 s after it has asked it to stop.
_CANCEL_PATIENCE = 2.0
_VERDICT_PATIENCE = 10.0
_FAILED_STARTS = 3
_REQUEST_PACE = 0.15
_log = logging.getLogger(__name__)


class _DatasetError(Exception):
    """The message is the whole story; a cause is the user's own exception."""


def _build_datasets(bundle: Path, names: list[str]) -> dict[str, Any]:
    from ....shipping import program

    try:
        loaded = program.load(bundle)
    except program.LoadError as error:
        raise _DatasetError(f"The driver could not load the job for --dataset: {error}") from None
    datasets = {}
    for name in names:
        try:
            datasets[name] = loaded.extra(name)()
        except (Exception, SystemExit) as error:
            raise _DatasetError(f"The function of --dataset {name}") from error
        if not isinstance(datasets[name], ray.data.Dataset):
            raise _DatasetError(
                f"The function of --dataset {name} returned {type(datasets[name]).__name__}, not a Ray "
                "Dataset. Build one with ray.data.from_items, from_numpy, read_parquet or the like."
            )
    return datasets


def scaling_config(keywords: dict[str, Any]) -> Any:
    if keywords.get("use_tpu"):  # A worker is a host, with all its chips.
        slice_of = (keywords["topology"], keywords["accelerator_type"], keywords["resources_per_worker"])
        keywords = {**keywords, "resources_per_worker": get_tpu_worker_resources(*slice_of)[1]}
    return ScalingConfig(**keywords)


class Driver:
    """Runs one job's JaxTrainer to its end."""

    def __init__(self, bundle: Path) -> None:
        self._bundle = bundle
        self._settings, self._plan = Settings.read(bundle), ray_job.RayPlan.read(bundle)
        if self._settings.session:  # Its supervisors start their workers again themselves.
            self._settings = replace(self._settings, retries=0)
        self._folder = ray_actor.job_folder(self._plan.id)
        self._folder.mkdir(mode=0o700)
        (self._folder / ray_job.WHERE).write_text(str(self._folder))
        self._collector = Collector(self._folder, self._settings, ray.util.get_node_ip_address())
        self._scaling: Any = None
        self._error: BaseException | None = None
        self._cancelled = False
        self._waiting: tuple[str | None, bool] = (None, False)

    def run(self) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_cancelled", True))
        fitting = threading.Thread(target=self._fit, name="jaxtrain-fit", daemon=True)
        fitting.start()
        threading.Thread(target=self._take_requests, name="jaxtrain-requests", daemon=True).start()
        threading.Thread(target=self._explain_waits, name="jaxtrain-queue", daemon=True).start()
        while fitting.is_alive() and not self._cancelled and not self._beyond_retry():
            fitting.join(0.2 if self._settings.session else 0.05)
        if self._cancelled:
            self._collector.cancel()
        self._await_supervisors()
        verdicts = list(self._collector.latest.verdicts.values())
        if not self._cancelled and any(verdict.unexplained for verdict in verdicts):
            fitting.join(_VERDICT_PATIENCE)  # Ray may have killed the worker itself, and will say why.
        # A session that has idled for too long ends itself.
        stopped = [verdict for verdict in verdicts if verdict.status is Status.CANCELLED]
        self._end(
            records.Ended(Status.CANCELLED, stopped[0].reason) if stopped else records.Ended(self._outcome())
        )

    def _take_requests(self) -> None:
        last = 0.0
        while True:
            time.sleep(ray_job.pace(time.monotonic() - last, _REQUEST_PACE))
            try:
                for content in ray_private.take_packages(ray_job.package_name(self._plan.id, "sent-")):
                    self._collector.pass_on(content)
                    last = time.monotonic()
            except Exception:
                _log.warning("A request was lost", exc_info=True)

    def _beyond_retry(self) -> bool:
        attempt = self._collector.latest
        fatal = any(verdict.fatal for verdict in list(attempt.verdicts.values()))
        return attempt.failed and not may_retry(attempt.number, self._settings.retries, fatal or self._late())

    def _late(self) -> bool:
        """Matters between attempts. During one, its leader keeps the time, and says where the ranks are."""
        timeout, started = self._settings.timeout, self._collector.started
        return bool(timeout and started and time.time() > started + timeout)

    def _await_supervisors(self) -> None:
        """Wait for their last records and blobs."""
        attempt = self._collector.latest
        deadline = time.monotonic() + (_CANCEL_PATIENCE if self._cancelled else _VERDICT_PATIENCE)
        going_well = not (self._cancelled or self._error) and (
            not attempt.failed or self._collector.is_pausing
        )
        while attempt.links and (going_well or time.monotonic() < deadline):
            time.sleep(0.01)

    def _outcome(self) -> Status:
        attempt = self._collector.latest
        if self._cancelled:
            return Status.CANCELLED
        # That workers died is no news if their supervisors have said so, unless Ray killed them for memory.
        known = isinstance(self._error, WorkerGroupError) and self._beyond_retry()
        if self._error and (not known or "low on memory" in str(self._error)):
            self._collector.note(_describe(self._error))
        elif attempt.failed and self._late() and may_retry(attempt.number, self._settings.retries):
            limit = duration_text(self._settings.timeout or 0)
            self._collector.note(Failure("timeout", f"No retry follows: --timeout is {limit}."))
        return Status.FAILED if self._error or attempt.failed else Status.SUCCEEDED

    def _end(self, ending: records.Ended) -> NoReturn:
        self._collector.note(ending)
        os._exit(0 if ending.status is Status.SUCCEEDED else 1)

    def _fit(self) -> None:
        try:
            self._trainer().fit()
        except BaseException as error:
            traceback.print_exc()
            self._error = error

    def _trainer(self) -> Any:
        settings, plan = self._settings, self._plan
        scaling, datasets = scaling_config(plan.scaling), {}
        if plan.datasets:
            self._say_waiting("Building the datasets")
            datasets = _build_datasets(self._bundle, plan.datasets)
            if warning := shortages.data_starvation(settings.nodes, _needs(scaling), _nodes()):
                self._collector.note(records.Warning(warning))
        self._say_waiting("Ray is starting the workers")
        self._scaling = scaling
        return ray_private.trainer(
            ray_actor.train,
            train_loop_config={"collector": self._collector.address},
            # Ray connects TPU hosts, and knows about slices. It would leave CPU workers unconnected,
            # and give two GPU workers on one node the same devices, so those connect themselves.
            jax_config=JaxConfig(use_tpu=scaling.use_tpu),
            scaling_config=scaling,
            datasets=datasets,
            run_config=RunConfig(
                name=RUN_NAME,
                storage_path=_for_arrow(settings.storage or str(self._folder)),
                failure_config=FailureConfig(
                    max_failures=settings.retries,
                    max_preemption_failures=settings.retries,
                    controller_failure_limit=_FAILED_STARTS,
                ),
            ),
        )

    def _say_waiting(self, reason: str | None, queued: bool = False) -> None:
        if (reason, queued) != self._waiting:
            self._waiting = (reason, queued)
            self._collector.note(records.Waiting(reason, queued))

    def _explain_waits(self) -> None:
        looked = time.monotonic()
        while True:
            time.sleep(0.1)
            attempt = self._collector.latest
            if attempt.number and not attempt.failed:
                self._say_waiting(None)
                if self._settings.session:
                    return
            elif self._scaling and time.monotonic() > looked + 1:
                looked = time.monotonic()
                try:
                    lack = self._shortage()
                    self._say_waiting(lack or "Ray is starting the workers", queued=bool(lack))
                except Exception as error:  # A busy dashboard costs an explanation, not the job.
                    _log.info("The wait cannot be explained: %s", error)

    def _shortage(self) -> str | None:
        from ray.util.state import list_placement_groups

        ours = [("creator_job_id", "=", ray.get_runtime_context().get_job_id()), ("state", "=", "PENDING")]
        pending = any(group["state"] == "PENDING" for group in ray.util.placement_group_table().values())
        if not (pending and list_placement_groups(filters=ours, raise_on_missing_output=False)):
            return None
        return shortages.shortage(
            self._settings.nodes, _needs(self._scaling), _nodes(), ray.available_resources()
        )


def _for_arrow(storage: str) -> str:
    """Ray gives a URL to PyArrow, which wants it escaped."""
    return quote(storage, safe="/:?=&@%") if "://" in storage else storage


def _needs(scaling: Any) -> dict[str, float]:
    return {name: total / scaling.num_workers for name, total in scaling.total_resources.items() if total}


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _describe(error: BaseException) -> Failure:
    if isinstance(error, _DatasetError) and error.__cause__:
        theirs = describe_failure(error.__cause__)
        return Failure("dataset", f"{error} {theirs.message}", theirs.traceback)
    if isinstance(error, _DatasetError):
        return Failure("dataset", str(error))
    cause = getattr(error, "controller_failure", error)  # The wrapper's first line says nothing.
    return Failure("ray", f"Ray Train {describe_failure(cause).message}", describe_failure(error).traceback)


def main() -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # A dataset function must not take this node's accelerators.
    ray.init(address="auto")  # Joins the cluster that runs this job, and never starts one.
    Driver(ray_job.open_bundle()).run()
