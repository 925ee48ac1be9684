"""The Ray backend: each job is one submission to the Jobs API."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from packaging.version import Version

from ...history.journal import Journal
from ...history.record import JobRecord, read_shared
from ...options.definitions import Options
from ...protocol.errors import BackendError, SubmitError
from ...protocol.masking import without_credentials
from ...protocol.wording import plural
from ..base import Backend, Launch
from . import private_files, request
from .dashboard import RayDashboard, checked_address
from .packages import packages
from .pipe import RayPipe

OLDEST_RAY = "2.61"


def connect(options: Options) -> "RayBackend":
    return RayBackend(RayDashboard(checked_address(options.address)))


class RayBackend(Backend):
    def __init__(self, dashboard: RayDashboard) -> None:
        self._dashboard = dashboard

    @property
    def location(self) -> dict[str, str]:
        return {"address": self._dashboard.address}

    def describe(self, launch: Launch) -> str:
        options = launch.options
        body = _submission(launch, [name for name, _ in packages(launch)])
        del body["metadata"]
        variables = body["runtime_env"]["env_vars"]
        variables |= dict.fromkeys(options.env.keys() & variables, "***")
        scaling = ", ".join(f"{name}={value!r}" for name, value in request.scaling(options).items())
        storage = f"storage_path={options.storage!r}, " if options.storage else ""
        lines = [
            f"A Ray job at {self._dashboard.address}",
            json.dumps(body, indent=2),
            *(f"with {name}=*** in its working folder" for name in private_files.private_variables(options)),
            "whose driver runs a JaxTrainer with",
            f"  ScalingConfig({scaling})",
            f"  RunConfig({storage}failure_config=FailureConfig(max_failures={options.retries}))",
            *([f"  datasets: {', '.join(options.dataset)}"] if options.dataset else []),
        ]
        return without_credentials("\n".join(lines))

    def submit(self, launch: Launch, journal: Journal) -> None:
        needed, pipe = packages(launch), self.pipe(journal)
        try:
            self._recent_version()
            for package in needed:
                pipe.upload(package)
            try:
                self._dashboard.submit(_submission(launch, [name for name, _ in needed]))
            except BaseException:
                with suppress(BackendError):  # The request may have arrived all the same.
                    pipe.remove(launch.record.id)
                raise
        except BackendError as error:
            raise SubmitError(str(error)) from None

    def pipe(self, journal: Journal) -> RayPipe:
        return RayPipe(journal, self._dashboard)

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
            if text := (job.get("metadata") or {}).get(request.METADATA_KEY):
                record = read_shared(text, "A Ray job")
                if record and record.id == job["submission_id"]:
                    records.append(record)
        return records

    def _recent_version(self) -> str:
        version = self._dashboard.version()
        if Version(version).release < Version(OLDEST_RAY).release:
            raise BackendError(
                f"{self._dashboard.address} runs Ray {version}. Upgrade the cluster to {OLDEST_RAY} or later."
            )
        return version


def _submission(launch: Launch, names: list[str]) -> dict[str, Any]:
    working_dir, *py_modules = (f"gcs://{name}" for name in names)
    return request.submission(launch, working_dir, py_modules)
