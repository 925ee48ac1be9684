"""The backend protocol for any workload that runs one pod for each rank."""

import builtins
import os
import secrets
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath

import yaml

from ...history.journal import BACKEND_SOURCE, Journal
from ...history.record import JobRecord
from ...node.blob_storage import BlobStorage
from ...node.hosts.pod.contract import PodPlan
from ...options.definitions import Options
from ...protocol.errors import BackendError, SubmitError
from ...protocol.wording import size_text
from ..base import Launch
from . import downloads, exec_client, routes, transfers
from .accelerators import default_image
from .chunked_bundle import ChunkedBundle, payload, runner
from .cluster import METADATA_ONLY, ApiError, Cluster, Json, Right
from .manifests import Workload
from .pod_history import PodHistory
from .tracker import Tracker
from .workloads import MANAGED, RECORD_PREFIX, WorkloadKind, annotation, records_of

_READING = (Right("list", "pods"), Right("get", "pods/log"))
# Where GKE mounts the driver. The default image does not know.
_GPU_DRIVER = {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}
# One for each job, however many handles it has.
_trackers: dict[tuple[Path, str], Tracker] = {}


class PodBackend(ABC):
    kind: WorkloadKind
    creates: tuple[Right, ...]

    def __init__(self, options: Options) -> None:
        self.options = options
        self.cluster = Cluster(options.context, options.namespace)
        self.collection = self.cluster.path(self.kind.plural, api=self.kind.api)

    @abstractmethod
    def manifests(self, workload: Workload) -> builtins.list[Json]:
        """All that a job needs; the workload comes first."""

    @abstractmethod
    def create(self, workload: Workload) -> None:
        """If this fails, the caller deletes the workload, which must own all the rest."""

    def has_own_image(self, options: Options) -> bool:
        return bool(options.image)

    def pool_name(self, launch: Launch) -> str | None:
        """The name for new warm pods, if the job is to start some."""
        return None

    @property
    def location(self) -> dict[str, str]:
        return self.cluster.location

    # Starting

    def describe(self, launch: Launch) -> str:
        launch, template = self.template(launch)
        chunked, pool = ChunkedBundle.of(launch.bundle), self.pool_name(launch)
        archive = None if pool else chunked.in_manifest()
        held = (
            "the runner, code and values"
            if archive
            else "the runner; code and values follow by exec or --storage"
        )
        shown = replace(
            template,
            name=pool or template.name,
            pool=bool(pool),
            options=replace(launch.options, env=dict.fromkeys(launch.options.env, "***")),
            payload=[f"<{size_text(len(archive or runner()))}: {held}>"],
            annotations=dict.fromkeys(template.annotations, "<the job's description>"),
        )
        manifests = [
            {**each, "metadata": {**each["metadata"], "namespace": self.cluster.namespace}}
            for each in self.manifests(shown)
        ]
        return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=100).rstrip()

    def template(self, launch: Launch) -> tuple[Launch, Workload]:
        """The workload without its payload, and the launch with what a default image must install."""
        options, image, variables = launch.options, launch.options.image, {}
        if (
            options.storage
            and "://" not in options.storage
            and not PurePosixPath(options.storage).is_absolute()
        ):
            raise SubmitError(
                f"--storage {options.storage} is a relative path, which each pod would find in its own "
                "scratch folder. Give a bucket's URL, or a path under a --volume."
            )
        if not self.has_own_image(options):
            image, pip = default_image(launch.settings)
            launch = replace(launch, settings=replace(launch.settings, pip=pip))
            launch.settings.write(launch.bundle)
            variables = _GPU_DRIVER if options.gpu else {}
        return launch, Workload(
            launch.record.id, options, image, [], annotation(launch.record), variables=variables
        )

    def submit(self, launch: Launch, journal: Journal) -> None:
        launch, template = self.template(launch)
        self.manifests(template)  # Refuses bad options before any request.
        try:
            self.start(launch, template, ChunkedBundle.of(launch.bundle), journal)
        except BackendError as error:
            raise SubmitError(str(error)) from None

    def start(self, launch: Launch, template: Workload, chunked: ChunkedBundle, journal: Journal) -> None:
        options, record = launch.options, launch.record
        lacking = self.cluster.lacking(*self.creates, *_READING, *exec_client.EXEC)
        if needed := [right for right in lacking if right not in exec_client.EXEC]:
            raise SubmitError(self._forbidden(needed))
        pool = self.pool_name(launch)
        if pool and lacking:
            raise SubmitError(f"--keep-warm hands jobs to the pods by exec. {self._forbidden(lacking)}")
        archive = None if pool else chunked.in_manifest()
        order = routes.order_for(launch, chunked, in_manifest=bool(archive), may_exec=not lacking)
        name = pool or record.id
        plan = PodPlan(
            options.nodes,
            hosts=self.kind.hosts.format(name=name, rank="{rank}"),
            key=secrets.token_hex(16),
            first=record.id,
            order=None if pool else order,
            retries=options.retries,
            restarts=self.kind.restarts,
            secrets=len(options.secret),
            variables=sorted(options.env),
        )
        PodHistory(name, bool(pool), submitted=True, server=self.cluster.server).save(journal)
        if warning := routes.unshared_storage(options):
            journal.note("warning", message=warning)
        try:
            if order.arrives_by == "storage":
                routes.shelve(launch, chunked)
            self.create(
                replace(template, name=name, pool=bool(pool), payload=payload(archive or runner(), plan))
            )
            if order.arrives_by == "exec":
                journal.store("delivery", {"order": asdict(order), "pieces": chunked.pieces})
                transfers.start(journal, "deliver")
        except BaseException:
            with suppress(BackendError):
                self.remove(name)
            if order.arrives_by == "storage":
                self._clear_shelf(record)
            raise

    def _forbidden(self, rights: builtins.list[Right]) -> str:
        return (
            f"Forbidden: you may not {', '.join(map(str, rights))} in namespace {self.cluster.namespace}. "
            "Choose another --namespace, or ask the cluster's administrator for jaxtrain's Role."
        )

    # Watching

    def sync(self, journal: Journal, attempt: int) -> None:
        key = (journal.folder, journal.record.id)
        for stale in [each for each, tracker in list(_trackers.items()) if not tracker.watcher.rest(0)]:
            _trackers.pop(stale, None)
        if key not in _trackers:
            if (last := journal.last(BACKEND_SOURCE)) and last.kind == "ended":
                return
            history = self._history(journal)
            fresh = history.submitted and not history.pods and time.time() < journal.record.created + 5
            _trackers[key] = Tracker(self.cluster, self.kind, journal, history.workload, fresh)
        _trackers[key].sync()

    def _history(self, journal: Journal) -> PodHistory:
        if history := PodHistory.load(journal):
            return history
        job = journal.record.id
        owners = (each["metadata"] for each in self.workloads())
        name = next(
            (each["name"] for each in owners if RECORD_PREFIX + job in each.get("annotations", {})), job
        )
        history = PodHistory(name, pool=name != job, server=self.cluster.server)
        history.save(journal)
        return history

    def request_stacks(self, journal: Journal) -> None:
        if lacking := self.cluster.lacking(*exec_client.EXEC):
            raise BackendError(
                f"Stacks are asked for by exec. {self._forbidden(lacking)} A stall is reported without it."
            )
        if first := self._history(journal).latest(0):
            with suppress(ApiError):  # The pod is not running, and the caller says that it did not answer.
                exec_client.ask(self.cluster, first.name, journal.record.id, "all-stacks")

    def fetch_result(self, journal: Journal, rank: int) -> Path:
        return downloads.fetch(self.cluster, journal, self._history(journal), rank)

    # Ending

    def stop(self, journal: Journal) -> None:
        """Ranks that are asked stop at once, and leave their logs and any warm pods. Others are deleted."""
        history, began = self._history(journal), time.time()
        heard = {entry.rank for entry in history.current.values() if entry.attempts and not entry.lost}
        first = history.latest(0)
        reachable = (
            journal.load("delivered")
            if history.pool
            else len(heard) == journal.record.nodes and not history.waiting
        )
        journal.store("stop", {"time": began, "deleted": False})
        with suppress(ApiError):
            if first and reachable and exec_client.ask(self.cluster, first.name, journal.record.id, "cancel"):
                return
        try:
            self.remove(history.workload)
        except BackendError:
            (journal.folder / "stop.json").unlink()
            raise
        journal.store("stop", {"time": began, "deleted": True})

    def delete(self, journal: Journal) -> None:
        history = self._history(journal)
        if tracker := _trackers.pop((journal.folder, journal.record.id), None):
            tracker.watcher.close()
        if history.pool:
            self.annotate(history.workload, {RECORD_PREFIX + journal.record.id: None})
        else:
            self.remove(history.workload)
        self._clear_shelf(journal.record)

    def remove(self, name: str) -> None:
        self.cluster.delete(f"{self.collection}/{name}")

    def annotate(self, name: str, annotations: Json) -> None:
        """None removes. Without the right to patch, other machines see only a pool's first job."""
        try:
            self.cluster.send(
                "PATCH", f"{self.collection}/{name}", {"metadata": {"annotations": annotations}}
            )
        except ApiError as error:
            if error.status not in (403, 404):
                raise

    def _clear_shelf(self, record: JobRecord) -> None:
        if record.storage and ("://" in record.storage or os.path.isdir(record.storage)):
            with suppress(OSError):
                BlobStorage(record.storage, record.id).remove()

    # Looking around

    def workloads(self) -> builtins.list[Json]:
        """The metadata of ours in this namespace."""
        selector = ",".join(f"{label}={value}" for label, value in MANAGED.items())
        listed = self.cluster.get(self.collection, METADATA_ONLY, labelSelector=selector)["items"] or ()
        return [each for each in listed if not each["metadata"].get("deletionTimestamp")]

    def list(self) -> builtins.list[JobRecord]:
        try:
            return [record for workload in self.workloads() for record in records_of(workload)]
        except ApiError as error:
            if error.status in (403, 404):  # The jobs on record here are still worth showing.
                return []
            raise

    def check(self) -> builtins.list[tuple[bool, str]]:
        kind = self.kind
        optional = {
            exec_client.EXEC: "stacks, --keep-warm, and large values without --storage",
            (Right("list", "events"),): "the reason for a quota or a missing Secret",
            (Right("delete", kind.plural, kind.group),): "deleting jobs, and cancelling those that wait",
            tuple(
                Right(verb, kind.plural, kind.group) for verb in ("get", "list")
            ): "queues, and jobs from other machines",
        }
        needed = (*self.creates, *_READING)
        try:
            version = self.cluster.get("/version").get("gitVersion")
            lacking = self.cluster.lacking(*needed, *(right for rights in optional for right in rights))
        except BackendError as error:
            return [(False, str(error))]
        findings = [
            (True, f"Kubernetes {version} at {self.cluster.server}, namespace {self.cluster.namespace}.")
        ]
        if missing := [right for right in needed if right in lacking]:
            findings.append((False, self._forbidden(missing)))
        for rights, loss in optional.items():
            if missing := [right for right in rights if right in lacking]:
                findings.append(
                    (True, f"You may not {', '.join(map(str, missing))}, so you do without {loss}.")
                )
        return findings


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, and shows text of several lines as it is."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
