"""Submits through `sbatch`, on this machine or on the `--login` host. The nodes share its disk."""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from concurrent import futures
from dataclasses import replace

from ...history.journal import Journal
from ...history.record import JobRecord
from ...node.hosts.machine import layout
from ...options.definitions import Options
from ...protocol.errors import BackendError, SubmitError
from ..base import Backend, Launch
from ..chunked_bundle import ChunkedBundle
from ..machines import checks, job_folder, stocking
from ..machines.host import Host, greet
from ..machines.job_folder import JobFolder
from ..relay.link import ask, call
from . import queue, request
from .pipe import SlurmPipe, scancel


def connect(options: Options) -> "SlurmBackend":
    if options.login:
        host = Host.by_ssh(options.login, options)
    else:
        workdir = options.workdir and os.path.abspath(os.path.expanduser(options.workdir))
        host = Host(None, sys.executable, workdir or "")
    return SlurmBackend(host, options)


class SlurmBackend(Backend):
    def __init__(self, host: Host, options: Options) -> None:
        self._host, self._options = host, options

    @property
    def location(self) -> dict[str, str]:
        where = {"login": self._host.name, "queue": self._options.queue, **self._host.location}
        return {
            name: value for name, value in where.items() if value and (name != "python" or self._host.name)
        }

    @property
    def _python(self) -> str:
        """The nodes'. With `--setup` alone, it is the one that those lines put first on the path."""
        python = self._options.python or ("python3" if self._options.setup else self._host.python)
        relative = "/" in python and not python.startswith("~") and not self._host.name
        return os.path.abspath(python) if relative else python

    def describe(self, launch: Launch) -> str:
        job_folder.check_storage(launch.options)
        request.environment(launch)
        root = self._host.root
        folder = f"{root}/{self._folder(launch.record).path}"
        node_script = request.node_script(self._python, self._options.setup, f"{root}/runtimes/HASH", folder)
        command = request.sbatch(launch, folder, request.cluster_in(launch.options))
        return "\n".join(
            [
                f"On {self._host}: {shlex.join(command)}",
                f"\nThe batch script:\n{request.batch_script(launch)}",
                f"{request.NODE_SCRIPT}:\n{node_script}",
                f"{layout.ENVIRONMENT}, which only you can read:",
                *(f"export {name}=***" for name in job_folder.variables(launch.options)),
            ]
        )

    def submit(self, launch: Launch, journal: Journal) -> None:
        job_folder.check_storage(launch.options)
        folder, environment = self._folder(launch.record), request.environment(launch)
        try:
            (said,) = greet([self._host])
            path = f"{said['root']}/{folder.path}"
            journal.amend(cluster=self._cluster(said))
            command = request.sbatch(launch, path, journal.record.cluster)
            script = request.node_script(self._python, self._options.setup, said["runtime"], path)
            self._stock(launch)
            files = {layout.ENVIRONMENT: environment, request.NODE_SCRIPT: script}
            try:
                job_folder.create_all([folder], ChunkedBundle.of(launch.bundle))
                for answer in [folder.write(name, os.fsencode(text)) for name, text in files.items()]:
                    answer.result()
                self._sbatch(command, launch, journal.record.cluster)
                folder.write(layout.RECORD, journal.record.encode()).result()
            except BaseException:
                # The relay runs commands in order, so this follows an `sbatch` that is under way.
                futures.wait([scancel(folder, journal.record), folder.remove()], 20)
                raise
        except BackendError as error:
            raise SubmitError(str(error)) from None

    def shape(self, launch: Launch) -> None:
        job_folder.check_storage(launch.options)

    def sends_packages_ahead(self, launch: Launch) -> bool:
        return stocking.is_needed(launch) and launch.record.warm_nodes is None

    def default_storage(self, journal: Journal) -> str:
        return job_folder.default_storage(self._folder(journal.record), journal.record)

    def remove_default_storage(self, storage: str) -> None:
        call(self._host, "remove", storage)

    def pipe(self, journal: Journal) -> SlurmPipe:
        return SlurmPipe(journal, self._folder(journal.record))

    def check(self) -> Sequence[tuple[bool, str]]:
        host, options = self._host, self._options
        found = [checks.python_on(replace(host, python=self._python, setup=options.setup))]
        try:
            cluster = request.on_cluster(self._cluster(call(host, "hello")))
            table = self._run(["sinfo", *cluster, "--noheader", "--format=%P %a %D"], "Slurm does not answer")
        except BackendError as error:
            return list(dict.fromkeys([*found, (False, str(error))]))
        rows = [line.split() for line in table.splitlines() if line and not line.startswith("CLUSTER:")]
        up = [name.rstrip("*") for name, state, _ in rows if state == "up"]
        if unknown := [name for name in (options.queue or "").split(",") if name and name not in up]:
            return [*found, (False, f"No partition {unknown[0]} is up. Give --queue one of {', '.join(up)}.")]
        sizes = ", ".join(f"{name} ({nodes})" for name, state, nodes in rows if state == "up")
        return [*found, (bool(up), f"Slurm answers on {host}. Its partitions, with their nodes: {sizes}.")]

    def _stock(self, launch: Launch) -> None:
        """If the login node can run the nodes' Python. Otherwise the ranks ask, once they run."""
        host = replace(self._host, python=self._python, setup=self._options.setup)
        if stocking.is_needed(launch) and not ask(host, "hello").exception():
            stocking.stock(launch, [host])

    def _cluster(self, greeting: dict[str, str]) -> str | None:
        """The one that `sbatch` would choose in a terminal, unless that is the default."""
        return request.cluster_in(self._options) or greeting["cluster"] or None

    def _sbatch(self, command: list[str], launch: Launch, cluster: str | None) -> None:
        script, refused = request.batch_script(launch), "Slurm refused the job"
        self._run(command, refused, script)
        try:
            entries = queue.look(self._host, cluster, time.monotonic()).entries
        except BackendError:  # The job is queued all the same. Its pipe asks again, and reports this.
            return
        entry = entries.get(request.job_name(launch.record.id))
        # Slurm takes a job that fits no partition, and leaves it to wait. It gives this reason to others too.
        if entry and entry.reason == "PartitionConfig":
            never = "Slurm can never run this job. Check --nodes, --cpu and --gpu against `sinfo`"
            self._run([*command, "--test-only"], never, script)

    def _run(self, command: list[str], failure: str, script: str = "") -> str:
        status, said, complaint = call(self._host, "run", command, {}, data=script.encode())
        if status == 127:
            advice = "Name a login node with --login." if not self._host.name else "Is it a login node?"
            raise BackendError(f"There is no {command[0]} on {self._host}. {advice}")
        if status:
            complaint = complaint.replace(f"{command[0]}: error: ", "").strip()
            hint = ". --timeout is past the partition's time limit." if "time-min" in complaint else ""
            raise BackendError(f"{failure}: {complaint}{hint}")
        return str(said)

    def _folder(self, record: JobRecord) -> JobFolder:
        return JobFolder(self._host, f"slurm/{record.id}", tuple(range(record.nodes)))

    def list(self) -> list[JobRecord]:
        return job_folder.records_on(self._host, "slurm/[!.]*")
