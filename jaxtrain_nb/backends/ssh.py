"""The SSH backend: one rank on each host, through the user's own `ssh`."""

import shlex
import time
from collections.abc import Sequence
from concurrent import futures
from dataclasses import replace
from typing import Any

from ..history.journal import Journal
from ..history.record import JobRecord
from ..node import addresses
from ..node.hosts.machine import layout
from ..options.definitions import Options
from ..protocol.errors import BackendError, SubmitError
from ..protocol.records import Ended, Failure, Status
from ..protocol.wording import plural
from . import nvidia_smi
from .base import Backend, Launch
from .chunked_bundle import ChunkedBundle
from .machines import checks, job_folder, stocking
from .machines.host import Host, greet
from .machines.job_folder import JobFolder
from .machines.pipe import FolderPipe, Following
from .relay.link import ask, call

# Once the other ranks have failed, a host that is silent for this long is not waited for.
_LOST_AFTER = 10.0


def connect(options: Options) -> "SshBackend":
    # A job's record holds them as one text.
    names = options.hosts.split(",") if isinstance(options.hosts, str) else options.hosts
    if not names:
        raise SubmitError("The ssh backend needs --hosts, as in `--hosts gpu1,gpu2`.")
    return SshBackend([Host.by_ssh(name, options) for name in names])


class SshBackend(Backend):
    def __init__(self, hosts: list[Host]) -> None:
        self._hosts = hosts

    @property
    def location(self) -> dict[str, str]:
        return {"hosts": ",".join(map(str, self._hosts)), **self._hosts[0].location}

    def describe(self, launch: Launch) -> str:
        options, lines = launch.options, []
        self._check(options)
        for folder in self._folders(launch.record):
            host = folder.host
            lines += [f"rank {folder.ranks[0]}: {shlex.join(host.command)}"]
            lines += [f"  {host.setup}"] if host.setup else []
            lines += [f"  {host.python}, in {host.root}/{folder.path}"]
            lines += [f"  on {plural(options.gpu, 'GPU')} that no other job has taken"] if options.gpu else []
        return "\n".join([*lines, *(f"{name}=***" for name in options.env)])

    def submit(self, launch: Launch, journal: Journal) -> None:
        self._check(launch.options)
        folders = self._folders(launch.record)
        try:
            roots = [said["root"] for said in greet([folder.host for folder in folders])]
            try:
                _start(launch, journal.record, folders, roots)
            except BaseException:
                futures.wait([ask(folder.host, "abandon", folder.path) for folder in folders], 20)
                raise
        except BackendError as error:
            raise SubmitError(str(error)) from None

    def shape(self, launch: Launch) -> None:
        self._check(launch.options)

    def sends_packages_ahead(self, launch: Launch) -> bool:
        return stocking.is_needed(launch) and launch.record.warm_nodes is None

    def default_storage(self, journal: Journal) -> str | None:
        first, *others = self._folders(journal.record)
        on_one_host = all(other.host == first.host for other in others)
        return job_folder.default_storage(first, journal.record) if on_one_host else None

    def remove_default_storage(self, storage: str) -> None:
        call(self._hosts[0], "remove", storage)

    def pipe(self, journal: Journal) -> "_SshPipe":
        return _SshPipe(journal, self._folders(journal.record))

    def check(self) -> Sequence[tuple[bool, str]]:
        hosts = list(dict.fromkeys(self._hosts))
        with futures.ThreadPoolExecutor(len(hosts)) as pool:
            found = list(pool.map(checks.python_on, hosts))
        if len(hosts) > 1 and all(ok for ok, _ in found):
            try:
                folders = [JobFolder(host, "ssh/doctor", ()) for host in hosts]
                _routes(folders, _invite(folders))
                found.append((True, f"The other hosts can connect to {hosts[0]}."))
            except BackendError as error:
                found.append((False, str(error)))
            finally:
                ask(hosts[0], "abandon", "ssh/doctor")
        return found

    def _check(self, options: Options) -> None:
        job_folder.check_storage(options)
        if options.nodes > len(self._hosts):
            raise SubmitError(
                f"--nodes {options.nodes} needs as many --hosts, and there are {len(self._hosts)}. "
                "Name a host twice to run two ranks on it."
            )

    def _folders(self, record: JobRecord) -> Sequence[JobFolder]:
        """Each rank has its own, as the hosts may or may not share a disk."""
        hosts = self._hosts[: record.nodes]
        return [JobFolder(host, f"ssh/{record.id}.{rank}", (rank,)) for rank, host in enumerate(hosts)]

    def list(self) -> list[JobRecord]:
        names = [str(host) for host in self._hosts]
        return [
            record
            for record in job_folder.records_on(self._hosts[0], "ssh/*.0")
            if record.location.get("hosts", "").split(",")[: record.nodes] == names[: record.nodes]
        ]


def _start(launch: Launch, record: JobRecord, folders: Sequence[JobFolder], roots: list[str]) -> None:
    """The keepers start first, so that they import JAX while the bundle is on its way."""
    options, asked = launch.options, []
    invitation = _invite(folders)
    for folder, gpus in zip(folders, _gpus(folders, options), strict=True):
        variables = {**({"CUDA_VISIBLE_DEVICES": gpus} if gpus else {}), **job_folder.variables(options)}
        asked.append(ask(folder.host, "start", folder.path, variables, gpus, not options.pip))
    routes = _routes(folders, invitation)
    if stocking.is_needed(launch):
        stocking.stock(launch, [folder.host for folder in folders])
    job_folder.create_all(folders, ChunkedBundle.of(launch.bundle))
    for folder, root, (host, address) in zip(folders, roots, routes, strict=True):
        place = layout.placement(f"{root}/{folder.path}", folder.ranks[0])
        place = replace(place, host=host, address=address, control_port=invitation["port"])
        asked.append(ask(folder.host, "place", folder.path, place))
    for answer in [*asked, folders[0].write(layout.RECORD, record.encode())]:
        answer.result()


def _invite(folders: Sequence[JobFolder]) -> dict[str, Any]:
    """Have rank 0's host listen. Returns its `Invitation`."""
    first = folders[0]
    is_alone = all(folder.host == first.host for folder in folders)
    return dict(call(first.host, "listen", first.path, is_alone))


def _routes(folders: Sequence[JobFolder], invitation: dict[str, Any]) -> list[tuple[str, str]]:
    """For each rank, the address of rank 0 and its own."""
    others = {folder.host for folder in folders} - {folders[0].host}
    if not others:
        return [(addresses.LOOPBACK, addresses.LOOPBACK)] * len(folders)
    asked = {each.host: ask(each.host, "reach", invitation) for each in folders if each.host in others}
    routes = {host: tuple(answer.result().value) for host, answer in asked.items()}
    (address, _), *_ = routes.values()
    return [routes.get(folder.host, (address, address)) for folder in folders]


def _gpus(folders: Sequence[JobFolder], options: Options) -> list[str]:
    """For each rank, GPUs of its host that have room, and that no job of ours has taken."""
    if not options.gpu or "CUDA_VISIBLE_DEVICES" in options.env:
        return [""] * len(folders)
    asked = {
        host: (ask(host, "run", nvidia_smi.COMMAND, {}), ask(host, "texts", f"ssh/*/{layout.ALIVE}", True))
        for host in {folder.host for folder in folders}
    }
    shares: list[str] = []
    for folder in folders:
        (status, table, complaint), claims = (answer.result().value for answer in asked[folder.host])
        if status:
            said = (table + complaint).strip()
            raise SubmitError(f"--gpu needs a working NVIDIA driver on {folder.host}, and there: {said}.")
        gpus = nvidia_smi.parse(table)
        free = [gpu for gpu in gpus if gpu.uuid not in ",".join([*claims, *shares])]
        chosen = nvidia_smi.choose(free, options.gpu, nvidia_smi.memory_fraction(options.env), {})
        if len(chosen) < options.gpu:
            raise SubmitError(
                f"--gpu {options.gpu} is more than is free on {folder.host}. It has "
                f"{plural(len(gpus), 'GPU')}, of which other ranks or jobs of yours have "
                f"{len(gpus) - len(free)}, and other processes have filled {len(free) - len(chosen)}. "
                "Ask for fewer, or choose them with `--env CUDA_VISIBLE_DEVICES=...`."
            )
        shares.append(",".join(gpu.uuid for gpu in chosen))
    return shares


class _SshPipe(FolderPipe):
    _lock_name = layout.ALIVE

    def _watch(self, unfinished: list[Following]) -> None:
        for each in unfinished:
            (rank,), host = each.folder.ranks, each.folder.host
            if not each.alive:
                last_words = self._last_words(self._cursor.logs.get(each.folder.path, ""))
                why = f"vanished from {host}: its processes were killed, or the host restarted.{last_words}"
            elif each.problem and self._bad_ending and time.monotonic() > each.failing_since + _LOST_AFTER:
                why = f"is out of reach, on {host}. {each.problem}"
            else:
                continue
            status = self._bad_ending or Status.FAILED
            if status is Status.FAILED:
                self._note(Failure("vanished", why), rank)
            self._note(Ended(status), rank)
            self._cursor.endings[str(rank)] = status
