import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

import jaxtrain_nb as jt

# Like a test module, it then travels function by function, and not with the whole `tests` package.
pytest.register_assert_rewrite("tests.hosts.programs")
ODD_FOLDER = 'it\'s a "$HOME" 100%j é'


class Site:
    """The two hosts, asked directly, so that checks do not rest on the code that they check."""

    def __init__(self):
        self.shared = Path(os.environ["HOSTS_SHARED"])
        self.python = os.environ["HOSTS_PYTHON"]
        # Names that the hosts do not know each other by.
        self.config = self.shared / "ssh config"
        self.config.write_text(
            f"Include {os.environ['HOSTS_SSH_CONFIG']}\n"
            "Host first\n  HostName node1\nHost second\n  HostName node2\n"
        )
        self.ssh = {
            "backend": "ssh",
            "hosts": "first,second",
            "ssh_config": self.config,
            "python": self.python,
        }
        self.slurm = {"backend": "slurm", "python": self.python, "workdir": self.shared / ODD_FOLDER}

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.shared))

    def run(self, *command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def disk(self, node):
        """That node's own view of the files."""
        (sshd,) = (each for each in self.processes(f"sshd-{node}.log") if each.ppid() == 1)
        return Path(f"/proc/{sshd.pid}/root")

    def processes(self, text):
        """All the hosts have the same process ids, and no process from outside is among them."""
        everyone = psutil.process_iter(["cmdline"])
        return [each for each in everyone if text in shlex.join(each.info["cmdline"] or [])]

    def queued(self, job, fields="%T"):
        return self.run("squeue", "--noheader", f"--name=jaxtrain-{job.id}", f"--format={fields}")

    def holds_compute(self, job):
        return self.processes(job.id) or (job.record.backend == "slurm" and self.queued(job))

    def leftovers(self, name):
        roots = [self.disk(node) / "tmp/home/.jaxtrain" for node in ("node1", "node2")]
        roots += self.shared.glob("*/jaxtrain-root")
        return [path for root in roots for path in root.glob(f"s*/{name}*")]


@pytest.fixture(scope="session")
def site():
    if "HOSTS_PYTHON" not in os.environ:
        pytest.skip("run these with tests/hosts/run.sh, which starts hosts of their own")
    return Site()


@pytest.fixture(autouse=True)
def slurm_logs(site):
    """pytest shows what Slurm logged during a test if that fails."""
    sizes = {log: log.stat().st_size for log in site.shared.parent.glob("slurm*.log")}
    yield
    for log, size in sizes.items():
        print(log.read_bytes()[size:].decode(errors="replace"), end="")


@pytest.fixture(scope="session")
def holds_compute(site):
    return site.holds_compute


@pytest.fixture(scope="session")
def leftovers(site):
    return lambda job: site.leftovers(job.id)


@pytest.fixture
def start(options):
    """Submit jobs that are deleted after the test."""
    jobs = []

    def start(fn, *args, **more):
        jobs.append(jt.submit(fn, args, **{"nodes": 2, **options, **more}))
        return jobs[-1]

    yield start
    for job in jobs:
        job.delete()
