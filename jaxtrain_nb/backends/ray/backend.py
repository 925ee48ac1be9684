"""The Ray backend: each job is one submission to the Jobs API."""

import json
import os
import secrets
import shlex
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast

from packaging.version import Version

from ...history.journal import Journal
from ...history.record import JobRecord
from ...node.hosts.ray import ray_job
from ...options.definitions import Options
from ...protocol.errors import BackendError, JaxtrainError, SubmitError
from ...protocol.masking import without_credentials
from ...protocol.wording import plural
from ..base import Launch
from . import request
from .dashboard import Dashboard, Refused, checked_address
from .following import OVER, Follower, driver_node, job_file
from .packages import packages

OLDEST_RAY = "2.61"
_END_PATIENCE = 120.0
# Ray looks at a job for a second or two after its end. If it finds none, it makes a new, failed one.
_SETTLING = 4.0
_ERRAND = "-errand-"


def connect(options: Options) -> "RayBackend":
    return RayBackend(Dashboard(checked_address(options.address)))


class RayBackend:
    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._followers: dict[str, Follower] = {}

    @property
    def location(self) -> dict[str, str]:
        return {"address": self._dashboard.address}

    def describe(self, launch: Launch) -> str:
        options = launch.options
        body = _submission(launch, [name for name, _ in packages(launch)])
        del body["metadata"]
        variables = body["runtime_env"]["env_vars"]
        variables.pop(ray_job.VERBATIM, None)
        variables |= dict.fromkeys(options.env, "***")
        scaling = ", ".join(f"{name}={value!r}" for name, value in request.scaling(options).items())
        storage = f"storage_path={options.storage!r}, " if options.storage else ""
        lines = [
            f"A Ray job at {self._dashboard.address}",
            json.dumps(body, indent=2),
            "whose driver runs a JaxTrainer with",
            f"  ScalingConfig({scaling})",
            f"  RunConfig({storage}failure_config=FailureConfig(max_failures={options.retries}))",
            *([f"  datasets: {', '.join(options.dataset)}"] if options.dataset else []),
        ]
        return without_credentials("\n".join(lines))

    def submit(self, launch: Launch, journal: Journal) -> None:
        needed = packages(launch)
        try:
            self._recent_version()
            for name, build in needed:
                if not self._dashboard.has_package(name):
                    self._dashboard.upload(name, build())
            try:
                self._dashboard.submit(_submission(launch, [name for name, _ in needed]))
            except BaseException:
                with suppress(BackendError):  # The request may have arrived all the same.
                    self._remove(launch.record.id)
                raise
        except BackendError as error:
            raise SubmitError(str(error)) from None

    def sync(self, journal: Journal, attempt: int) -> None:
        self._followers.setdefault(journal.record.id, Follower(self._dashboard)).sync(journal, attempt)

    def request_stacks(self, journal: Journal) -> None:
        self._run_errand(journal, "touch {folder}/" + ray_job.STACKS)

    def fetch_result(self, journal: Journal, rank: int) -> Path:
        path = journal.folder / "ranks" / str(rank) / "result"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                with open(Path(scratch, "result"), "wb") as file:
                    self._download_result(journal, rank, file)
                os.replace(file.name, path)
        return path

    def _download_result(self, journal: Journal, rank: int, into: BinaryIO) -> None:
        record, node = journal.record, driver_node(journal)
        if node and self._dashboard.download(node, job_file(journal, ray_job.result_name(rank)), into):
            return
        gone = f"The result of rank {rank} is not on the Ray cluster"
        if not record.storage:
            raise BackendError(f"{gone} any more: the job was deleted there, or its logs were cleared.")
        from etils import epath

        stored = ray_job.stored_result(record.storage, record.id, rank)
        try:
            with epath.Path(stored.removeprefix("file://")).open("rb") as file:
                shutil.copyfileobj(cast(BinaryIO, file), into)
        except (OSError, ImportError, ValueError) as error:
            raise BackendError(
                f"{gone}. A large one is kept at {stored}, which cannot be read from here: {error}. "
                "Ask again where that --storage can be reached."
            ) from None

    def stop(self, journal: Journal) -> None:
        self._dashboard.stop(journal.record.id)

    def delete(self, journal: Journal) -> None:
        name = journal.record.id
        if self._finished(name, stop=True):
            with suppress(Refused):  # The driver's node is gone, and its files with it.
                log = shlex.quote(f"job-driver-{name}.log")
                self._run_errand(journal, "cd {folder}/.. && rm -rf {folder} " + log)
        submitted = [job["submission_id"] or "" for job in self._dashboard.jobs()]
        for errand in submitted:
            if errand.startswith(name + _ERRAND):
                self._remove(errand)
        self._remove(name)

    def check(self) -> Sequence[tuple[bool, str]]:
        try:
            version, nodes = self._recent_version(), self._dashboard.nodes()
        except BackendError as error:
            return [(False, str(error))]
        totals = {
            name: sum(node["resources_total"].get(name, 0) for node in nodes)
            for name in ("CPU", "GPU", "TPU")
        }
        has = ", ".join(f"{count:g} {name}" for name, count in totals.items() if count)
        room = f"The cluster has {plural(len(nodes), 'node')}, with {has or 'no CPU'}."
        return [
            (True, f"Ray {version} answers at {self._dashboard.address}."),
            (bool(has), room if has else f"{room} Jobs wait until a worker node joins."),
        ]

    def list(self) -> list[JobRecord]:
        records = []
        for job in self._dashboard.jobs():
            with suppress(JaxtrainError, KeyError, ValueError, TypeError, AttributeError):  # Someone else's.
                record = JobRecord.from_json(json.loads(job["metadata"][request.METADATA_KEY]))
                if record.id == job["submission_id"]:
                    records.append(record)
        return records

    def _recent_version(self) -> str:
        version = self._dashboard.version()
        if Version(version).release < Version(OLDEST_RAY).release:
            raise BackendError(
                f"{self._dashboard.address} runs Ray {version}. Upgrade the cluster to {OLDEST_RAY} or later."
            )
        return version

    def _run_errand(self, journal: Journal, command: str) -> None:
        """Run a shell command beside the job's folder. A job is the API's only way to reach a node."""
        node = driver_node(journal)
        where = self._dashboard.read(node, job_file(journal, ray_job.WHERE)) if node else None
        if not where or PurePosixPath(where.decode()).name != ray_job.folder_name(journal.record.id):
            return
        name = f"{journal.record.id}{_ERRAND}{secrets.token_hex(3)}"
        folder = shlex.quote(where.decode())
        own_log = shlex.quote(str(PurePosixPath(where.decode()).with_name(f"job-driver-{name}.log")))
        self._dashboard.submit(
            {
                "submission_id": name,
                "entrypoint": f"{command.replace('{folder}', folder)} && rm -f {own_log}",
                "entrypoint_label_selector": {"ray.io/node-id": node},
            }
        )
        errand = self._finished(name, stop=False)
        if errand and errand["status"] != "SUCCEEDED":
            raise BackendError(
                f"A command for job {journal.record.name} failed on the cluster: {errand['message']}"
            )

    def _finished(self, name: str, stop: bool) -> dict[str, Any] | None:
        """Wait until Ray counts a job as over, and return it. None if there is no such job."""
        began = time.monotonic()
        while (job := self._dashboard.job(name)) and job["status"] not in OVER:
            waited = time.monotonic() - began
            if waited > _END_PATIENCE:
                raise BackendError(f"The Ray job {name} is still {job['status']}. Try again later.")
            if stop:
                self._dashboard.stop(name)
            time.sleep(min(0.1 + waited / 10, 1))
        return job

    def _remove(self, name: str) -> None:
        if job := self._finished(name, stop=True):
            age = time.time() - (job["end_time"] or 0) / 1000
            time.sleep(min(max(_SETTLING - age, 0), _SETTLING))
            self._dashboard.delete(name)


def _submission(launch: Launch, names: list[str]) -> dict[str, Any]:
    working_dir, *py_modules = (f"gcs://{name}" for name in names)
    return request.submission(launch, working_dir, py_modules)
