"""What the two backends promise alike, beyond the contract."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends import open_backend
from jaxtrain_nb.backends.machines.job_folder import JobFolder
from jaxtrain_nb.options.definitions import Options, checked

from ..cluster.wheels import write_wheel
from ..waiting import wait_for_line, wait_until
from . import programs

SECRET = "s3cret $(with) 'quotes'"


@pytest.fixture(params=["ssh", "slurm"])
def options(site, request):
    """Slurm as from a laptop: node1 stands in for the login node."""
    return {"ssh": site.ssh, "slurm": {**site.slurm, "login": "first", "ssh_config": site.config}}[
        request.param
    ]


def connections():
    return [each for each in psutil.Process().children() if each.name() == "ssh"]


def test_a_job_outlives_its_connection_and_keeps_its_secrets(site, options, start):
    mark = site.folder() / "go on"
    job = start(programs.counts_until, str(mark), env={"MY_TOKEN": SECRET})
    wait_for_line(job, "line 5", ranks=2)

    assert not site.processes("s3cret")
    if options["backend"] == "slurm":
        assert "s3cret" not in site.run("scontrol", "write", "batch_script", site.queued(job, "%i"), "-")
    for folder in site.leftovers(job.id):
        assert [each.stat().st_mode & 0o777 for each in (folder, folder.parents[1])] == [0o700] * 2

    for _ in range(2):
        for connection in wait_until(connections):
            connection.kill()
        seen = len(list(job.logs(1)))
        wait_until(lambda: len(list(job.logs(1))) > seen + 20)  # noqa: B023
    mark.touch()
    for rank in (0, 1):
        lines = [line for line in job.logs(rank, follow=True) if line.startswith("line")]
        assert lines == [f"line {n + 1}" for n in range(job.result(rank))]

    wait_until(lambda: not site.holds_compute(job) and not site.processes("98765"))
    kept = [job.feed.journal.folder, *site.leftovers(job.id)]
    assert subprocess.run(["grep", "-rl", "s3cret", *kept], check=False).returncode == 1


def test_a_stopped_supervisor_goes_on_and_a_killed_one_is_replaced(site, start):
    job = start(programs.counts_until, "/never", retries=1)

    def supervisor(rank, attempt):
        wait_until(lambda: (job.state().attempt, len(site.processes("98765"))) == (attempt, 2))
        return psutil.Process(wait_until(lambda: job.state().ranks[rank].pid)).parent()

    supervisor(0, 1).send_signal(signal.SIGSTOP)
    assert "counts_until" in job.stacks()[0]
    orphans = site.processes("98765")
    supervisor(0, 1).kill()
    wait_until(lambda: not any(each.is_running() for each in orphans))
    supervisor(1, 2).kill()
    with pytest.raises(jt.JobFailed, match=r"(?s)Rank 1 vanished.*Attempt 1: Rank 0 vanished"):
        job.wait()
    wait_until(lambda: not site.holds_compute(job) and not site.processes("98765"))


def test_pip_installs_on_the_nodes(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wheel = write_wheel(tmp_path).name
    job = start(programs.uses_tinylib, include=wheel, pip=f"./{wheel}", env={"PIP_NO_INDEX": "1"})
    assert [job.result(rank) for rank in (0, 1)] == [42, 42]


def test_a_python_with_no_jax_is_named_with_its_host(site, options, start):
    bare = site.folder()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    # Only node2 has the wrong one, so rank 0 must not be left waiting.
    setup = f"[ $(hostname) = node2 ] && PATH={bare}/bin:$PATH || PATH={os.path.dirname(site.python)}:$PATH"
    job = start(programs.nothing, python="python", setup=setup)
    with pytest.raises(jt.JobFailed, match=rf"Rank 1 found no JAX in {bare}/bin/python on node2.*--pip jax"):
        job.wait()
    wait_until(lambda: not site.holds_compute(job))


def test_doctor_finds_all_well_or_names_the_fix(options):
    def findings(**more):
        return open_backend(Options(**checked({**options, **more}))).check()

    good = findings()
    assert all(ok for ok, _ in good)
    assert "on first is Python 3" in good[0][1]
    assert {"ssh": "can connect to first", "slurm": "main* (2)"}[options["backend"]] in good[-1][1]
    ok, message = findings(python="/no/python")[0]
    assert not ok
    assert "first has no /no/python. Give --python" in message


def test_an_interrupted_submit_leaves_nothing(site, start, monkeypatch):
    write = JobFolder.write

    def interrupted_at_the_last_step(folder, name, content):
        if name == "job.json":
            wait_until(lambda: site.processes("interrupted-"))
            raise KeyboardInterrupt
        return write(folder, name, content)

    monkeypatch.setattr(JobFolder, "write", interrupted_at_the_last_step)
    with pytest.raises(KeyboardInterrupt):
        start(programs.counts_until, "/never", name="interrupted")
    wait_until(lambda: not site.processes("interrupted-") and not site.run("squeue", "--noheader"))
    assert not site.leftovers("interrupted")


def test_a_relative_storage_is_refused(start):
    with pytest.raises(jt.SubmitError, match="Give a path that starts with /"):
        start(programs.nothing, storage="checkpoints")
