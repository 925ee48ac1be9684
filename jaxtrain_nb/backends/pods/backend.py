"""The backend protocol for any workload that runs one pod for each rank."""

import builtins
import secrets
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

import yaml

from ...history.journal import Journal
from ...history.record import JobRecord
from ...node.hosts.pod.plan import JOB_ARCHIVE, PodPlan
from ...options.definitions import Options
from ...protocol import records
from ...protocol.errors import BackendError, SubmitError
from ...protocol.packages import Needs
from ...protocol.wording import size_text
from ..base import Backend, Launch
from ..chunked_bundle import ChunkedBundle
from . import job_secret, patches, routes, transfers
from .accelerators import default_image
from .archives import as_arguments, for_secret, runner, with_plan
from .cluster import ApiError, Cluster, Json, Right
from .manifests import QUEUE_LABEL, Workload
from .pipe import PodPipe
from .pod_exec import EXEC
from .watching import kueue
from .watching.pod_history import PodHistory
from .workloads import WorkloadKind, Workloads, annotation, records_of

_READING = (Right("list", "pods"), Right("get", "pods/log"))
# Where GKE mounts the driver. The default image does not know.
_GPU_DRIVER = {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}
_OPENSHIFT = "/apis/security.openshift.io/v1"
_NOWHERE_TO_PAUSE = (
    "When this session pauses, as it does once it is idle, its pods hand the variables to this machine. If "
    "that is off then, they are lost. To keep them in any case, start the session with a --storage: a "
    "bucket, or a path under a --volume."
)


class PodBackend(Backend):
    kind: WorkloadKind
    creates: tuple[Right, ...]

    def __init__(self, options: Options) -> None:
        self.options = options
        self.cluster = Cluster(options.context, options.namespace)
        self.workloads = Workloads(self.cluster, self.kind)

    @abstractmethod
    def manifests(self, workload: Workload) -> builtins.list[Json]:
        """The workload, and then what it owns, apart from the job's Secret."""

    @abstractmethod
    def create_workload(self, workload: Workload) -> Json:
        """Returns the first of the manifests, as the cluster has stored it."""

    def _owned(self, workload: Workload) -> builtins.list[Json]:
        owned = self.manifests(workload)[1:]
        if workload.private is not None:
            owned.insert(0, job_secret.manifest(workload.name, workload.options, workload.private))
        return owned

    def _create(self, workload: Workload) -> None:
        """If this fails, the caller deletes the workload, and so all the rest."""
        uid = self.create_workload(workload)["metadata"]["uid"]
        owner = {"apiVersion": self.kind.api, "kind": self.kind.kind, "name": workload.name, "uid": uid}
        for each in self._owned(workload):
            each["metadata"]["ownerReferences"] = [owner]
            self.cluster.create(self.cluster.path(f"{each['kind'].lower()}s"), each)

    def adapt(self, workload: Workload) -> Workload:
        """Add what only the cluster can say."""
        with suppress(ApiError):  # Any other cluster has no such API.
            workload = replace(workload, openshift=bool(self.cluster.get(_OPENSHIFT)))
        if not workload.queue and self.manifests(workload) != self.manifests(replace(workload, queue="any")):
            with suppress(ApiError):  # The real request will say what is wrong.
                rehearsal = self.manifests(replace(workload, queue="any"))[0]
                admitted = self.cluster.create(self.workloads.path, rehearsal, dryRun="All")
                workload = replace(workload, queue=admitted["metadata"]["labels"].get(QUEUE_LABEL))
        return workload

    def restarts(self, workload: Workload) -> bool:
        """As in `PodPlan`."""
        return self.kind.restarts

    def warnings(self, workload: Workload) -> builtins.list[str]:
        return list(filter(None, [routes.unshared_storage(workload.options)]))

    def has_own_image(self, options: Options) -> bool:
        return bool(options.image)

    def shape(self, launch: Launch) -> object:
        launch, template = self.template(launch)
        pods = self.manifests(replace(template, name="", annotations={}))[0]
        return [self.cluster.server, self.cluster.user, pods, launch.settings.pip]

    @property
    def location(self) -> dict[str, str]:
        return self.cluster.location

    def describe(self, launch: Launch) -> str:
        launch, template = self.template(launch)
        archive = for_secret(ChunkedBundle.of(launch.bundle))
        held = f"{size_text(len(archive))}: code and values" if archive else "code and values follow apart"
        shown = replace(
            template,
            private=b"",
            patches=patches.masked(template.patches),
            payload=[f"<{size_text(len(runner()))}: the runner>"],
            annotations=dict.fromkeys(template.annotations, "<the job's description>"),
        )
        secret, *others = self._owned(shown)
        secret["data"] = dict.fromkeys(secret["data"], "***") | {JOB_ARCHIVE: f"<{held}>"}
        manifests = [
            {**each, "metadata": {**each["metadata"], "namespace": self.cluster.namespace}}
            for each in (self.manifests(shown)[0], *others, secret)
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
            launch.record.id,
            options,
            image,
            [],
            annotation(launch.record),
            variables=variables,
            installs=bool(launch.settings.pip),
            patches=patches.read(options.pod_patch),
            queue=options.queue,
        )

    def submit(self, launch: Launch, journal: Journal) -> None:
        launch, template = self.template(launch)
        self.manifests(template)  # Refuses bad options before any request.
        try:
            self.start(launch, template, journal)
        except BackendError as error:
            raise SubmitError(str(error)) from None

    def start(self, launch: Launch, template: Workload, journal: Journal) -> None:
        options, record = launch.options, launch.record
        lacking = self.cluster.lacking(*self.creates, *_READING, *EXEC)
        if needed := [right for right in lacking if right not in EXEC]:
            raise SubmitError(self.cluster.forbidden(needed))
        if record.is_allocation and lacking:
            what = "--keep-warm hands jobs to" if record.is_warm else "A session's cells reach"
            raise SubmitError(f"{what} the pods by exec. {self.cluster.forbidden(lacking)}")
        name = record.id
        no_secret = job_secret.refusal(self.cluster, name)
        if no_secret and lacking:
            routes.check_without_secret_or_exec(options, no_secret)
        variables_in_bundle = bool(no_secret and job_secret.private_variables(options))
        if variables_in_bundle:
            job_secret.put_variables_in_bundle(options, launch.bundle)
        if lacking:
            obstacle = "without the right to exec into pods, the notebook cannot send that"
            replace(Needs.read(launch.bundle), obstacle=obstacle).write(launch.bundle)
        chunked = ChunkedBundle.of(launch.bundle)
        archive = None if no_secret else for_secret(chunked)
        order = routes.order_for(launch, chunked, in_secret=bool(archive), may_exec=not lacking)
        template = self.adapt(template)
        plan = PodPlan(
            options.nodes,
            hosts=self.kind.hosts.format(name=name, rank="{rank}"),
            key=secrets.token_hex(16),
            order=order,
            retries=options.retries,
            restarts=self.restarts(template),
            secrets=len(options.secret),
            variables=sorted(options.env),
            variables_in_bundle=variables_in_bundle,
            is_allocation=record.is_allocation,
            is_warm=record.is_warm,
        )
        server, has_storage = self.cluster.server, "storage" in order.leaves_by
        PodHistory(name, submitted=True, server=server, has_storage=has_storage).save(journal)
        for warning in self.warnings(template):
            journal.note(records.Warning(warning))
        if record.is_session and not has_storage:
            journal.note(records.Warning(_NOWHERE_TO_PAUSE))
        try:
            if order.arrives_by == "storage":
                routes.put_in_storage(launch, chunked)
            self._create(_loaded(template, plan, archive, not no_secret))
            if order.arrives_by == "exec":
                transfers.Delivery(chunked.files, chunked.pieces).save(journal)
                transfers.start(journal, "deliver")
            if record.is_allocation:
                transfers.start(journal, "guard")
        except BaseException:
            with suppress(BackendError):  # The first error is the one to report.
                self.workloads.remove(name)
            if order.arrives_by == "storage":
                routes.clear_storage(record)
            raise

    def pipe(self, journal: Journal) -> PodPipe:
        return PodPipe(journal, self.workloads)

    def list(self) -> builtins.list[JobRecord]:
        try:
            return [record for workload in self.workloads.ours() for record in records_of(workload)]
        except ApiError as error:
            if error.status in (403, 404):  # The jobs on record here are still worth showing.
                return []
            raise

    def check(self) -> builtins.list[tuple[bool, str]]:
        kind = self.kind
        optional: dict[tuple[Right, ...], str] = {
            EXEC: "sessions, debugging, --keep-warm, and large values without --storage",
            (job_secret.CREATING,): "a job that starts while this machine is off, unless it has --storage",
            (Right("list", "events"),): "the reason for a quota or a missing Secret",
            **({(Right("list", "workloads", kueue.GROUP),): "Kueue's reasons"} if self.options.queue else {}),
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
            findings.append((False, self.cluster.forbidden(missing)))
        if job_secret.CREATING in lacking and set(EXEC) & set(lacking):
            no_way = "Without that or exec, a job's code can travel only through --storage."
            findings.append((False, f"{self.cluster.forbidden([job_secret.CREATING])} {no_way}"))
        for rights, loss in optional.items():
            if missing := [right for right in rights if right in lacking]:
                findings.append(
                    (True, f"You may not {', '.join(map(str, missing))}, so you do without {loss}.")
                )
        return findings


def _loaded(workload: Workload, plan: PodPlan, bundle: bytes | None, has_secret: bool) -> Workload:
    """With the archives that its pods start from."""
    if has_secret:
        return replace(workload, payload=as_arguments(runner()), private=with_plan(bundle or b"", plan))
    return replace(workload, payload=as_arguments(with_plan(runner(), plan)))


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, and shows text of several lines as it is."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
