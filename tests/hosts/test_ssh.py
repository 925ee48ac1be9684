import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.machines.host import Host, ask_routinely, greet
from jaxtrain_nb.backends.relay import files, link

from ..waiting import wait_for_line, wait_until
from . import programs
from .conftest import ODD_FOLDER
from .programs import surroundings


@pytest.fixture
def options(site):
    return site.ssh


def test_the_first_list_from_an_empty_home_waits_for_a_slow_host(site, start, tmp_path):
    job = start(programs.nothing).wait()
    config = site.folder() / "config"
    config.write_text(f'Match originalhost second exec "sleep 4"\nMatch all\nInclude "{site.config}"\n')
    options = {**site.ssh, "ssh_config": config}
    variables = {f"JAXTRAIN_{name.upper()}": str(value) for name, value in options.items()}
    listed = subprocess.run(
        [sys.executable, "-m", "jaxtrain_nb", "jobs", "--json"],
        env={**os.environ, **variables, "JAXTRAIN_HOME": str(tmp_path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert {row["name"]: row["status"] for row in json.loads(listed.stdout)}[job.name] == "succeeded"


def test_jobs_share_one_connection_and_send_only_what_changed(site, start, monkeypatch):
    written, ask = [], files.ask

    def counting(host, op, *arguments, data=b""):
        written.append(len(data))
        return ask(host, op, *arguments, data=data)

    def look(edit, array):
        return edit + array[-1], array, surroundings("READY")

    monkeypatch.setattr(files, "ask", counting)
    before = set(psutil.Process().children())
    place = {"workdir": f"/tmp/{ODD_FOLDER}", "setup": "echo loaded\nexport READY='yes, it is'"}
    array = np.arange(1_500_000.0)
    first = start(look, 1, array, **place)
    assert sum(written) > 2 * array.nbytes
    written.clear()
    second = start(look, 2, array, **place, nodes=None)
    assert sum(written) < 100_000

    for rank in (0, 1):
        last, back, seen = second.result(rank)
        assert (first.result(rank)[0], last) == (1_500_000, 1_500_001)
        np.testing.assert_array_equal(back, array)
        assert (seen["host"], seen["READY"], seen["has_the_package"]) == (
            f"node{rank + 1}",
            "yes, it is",
            False,
        )
    assert [each.name() for each in set(psutil.Process().children()) - before] == ["ssh", "ssh"]
    assert (site.disk("node2") / "tmp" / ODD_FOLDER / f"jaxtrain-root/ssh/{second.id}.1").is_dir()


@pytest.mark.parametrize(
    ("settings", "more", "said"),
    [
        ("HostName 10.77.0.9", {}, "third cannot be reached: .*(No route|timed out).* Check that it is up"),
        ("HostName node2\nUser stranger", {}, "third cannot be reached: .*Permission denied.*no prompt"),
        ("HostName node2\nHostKeyAlias new", {}, "third cannot be reached: Host key verification failed"),
        ("HostName node2", {"python": "~/no such"}, "third has no ~/no such. Give --python"),
        (
            "HostName node2",
            {"setup": "[ $(hostname) = node1 ] || ls /no"},
            "(?s)--setup failed on third:.*/no",
        ),
        ("HostName node2", {"workdir": "/proc/x"}, "kept in /proc/x/.* on third: .*Choose a --workdir"),
        ("HostName node2", {"nodes": 3}, "--nodes 3 needs as many --hosts"),
        ("HostName node2", {"gpu": 1}, "NVIDIA driver on first"),
    ],
)
def test_a_host_that_cannot_take_part_is_named_and_nothing_is_left(site, start, settings, more, said):
    config = site.folder() / "config"
    config.write_text(f"{site.config.read_text()}Host third\n{settings}\n")
    with pytest.raises(jt.SubmitError, match=said):
        start(programs.nothing, name="refused", hosts="first,third", ssh_config=config, **more)
    assert not site.leftovers("refused")
    assert not site.processes("refused-")


def test_hosts_that_cannot_reach_each_other_are_named(site, start):
    route = ["ip", "-n", "node2", "route"]
    site.run(*route, "add", "prohibit", "10.77.0.1")
    try:
        with pytest.raises(jt.SubmitError, match=r"second: could not reach rank 0's port \d+ at node1"):
            start(programs.nothing)
    finally:
        site.run(*route, "del", "prohibit", "10.77.0.1")


def test_a_workdir_that_another_user_has_planted_is_refused(site, start):
    planted = site.folder() / "jaxtrain-root"
    planted.mkdir()
    os.chown(planted, 12345, 12345)
    with pytest.raises(jt.SubmitError, match="belongs to another user"):
        start(programs.nothing, workdir=planted.parent)
    assert not list(planted.iterdir())


def test_a_purged_folder_is_set_up_again(site):
    workdir = site.folder()
    host = Host("first", site.python, str(workdir), ssh_config=str(site.config))
    greet([host])
    (main,) = workdir.glob("*/runtimes/*/__main__.py")
    for purge in (main.unlink, lambda: shutil.rmtree(workdir)):
        purge()
        greet([host])
        assert main.exists()


def test_many_hosts_behind_a_server_that_drops_logins(site):
    """The tests' sshd allows fewer unfinished logins than are begun at once."""
    workdir = str(site.folder())
    hosts = [Host("first", site.python, workdir, f"true {number}", str(site.config)) for number in range(12)]
    assert len(greet(hosts)) == 12
    assert "MaxStartups" in (site.shared.parent / "sshd-node1.log").read_text()
    for host in hosts:
        link.connection_to(host).process.terminate()


def test_a_connection_that_falls_silent_is_given_up(site, monkeypatch):
    """As behind a ControlMaster, nothing but our own heartbeat tells."""
    monkeypatch.setattr(Host, "most_missed_beats", 1)
    host = Host(None, site.python, str(site.folder()))
    greet([host])
    psutil.Process(link.connection_to(host).process.pid).suspend()
    with pytest.raises(jt.BackendError, match="was lost"):
        link.ask(host, "hello").result(60)


def test_a_refused_login_is_not_repeated_unasked(site, monkeypatch):
    tools = site.folder()
    refusal = "echo 'me@expired: Permission denied (publickey).' >&2; exit 255"
    (tools / "ssh").write_text(f"#!/bin/sh\necho >> {tools}/logins; {refusal}\n")
    (tools / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    for workdir in "abc":
        with pytest.raises(jt.BackendError, match="Permission denied"):
            ask_routinely(Host("expired", "python3", workdir), "hello").result()
    assert (tools / "logins").read_text() == "\n"
    assert link.ask(Host("expired", "python3"), "hello").exception()
    assert (tools / "logins").read_text() == "\n\n"


def test_a_host_that_loses_all_its_processes_is_named(site, start):
    job = start(programs.counts_until, "/never", retries=3)
    wait_for_line(job, "line 1", ranks=2)
    worker = psutil.Process(job.state().ranks[1].pid)
    keeper = worker.parent().parent()
    for process in [keeper, *keeper.children(recursive=True)]:
        process.kill()
    with pytest.raises(jt.JobFailed, match="Rank 1 vanished from second"):
        job.wait()
    wait_until(lambda: not site.holds_compute(job) and not site.processes("98765"))


def test_ranks_and_jobs_take_different_gpus(site, start):
    """The driver is a script, so each job is held before JAX would miss the GPUs."""
    tools = site.folder()
    free = {"a": 8000, "b": 10000, "c": 9995, "d": 10000, "filled": 1000}
    table = "".join(f"{index}, GPU-{name}, 10000, {free[name]}\n" for index, name in enumerate(free))
    (tools / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{table}'")
    (tools / "nvidia-smi").chmod(0o755)
    (tools / "jax.py").write_text("import time; time.sleep(600)")
    more = {"setup": f"PATH={tools}:$PATH", "env": {"PYTHONPATH": tools, "JAXTRAIN_WARM_START": "0"}}

    def gpus(job, rank):
        keeper, *_ = wait_until(lambda: site.processes(f"{job.id}.{rank}"))
        return keeper.environ()["CUDA_VISIBLE_DEVICES"]

    pair = start(programs.nothing, gpu=1, hosts="first,first", **more)
    other = start(programs.nothing, gpu=2, **more)
    assert [gpus(pair, 0), gpus(pair, 1)] == ["GPU-b", "GPU-d"]
    assert [gpus(other, 0), gpus(other, 1)] == ["GPU-a,GPU-c", "GPU-b,GPU-d"]
    with pytest.raises(
        jt.SubmitError, match=r"on first. It has 5 GPUs, of which other .* have 4, .* filled 1"
    ):
        start(programs.nothing, gpu=1, **more)


def test_a_tpu_job_never_trains_on_the_cpu_of_hosts_without_one(start):
    job = start(programs.nothing, tpu="v6e", nodes=2)
    with pytest.raises(jt.JobFailed, match=r"asked for a TPU, but JAX fell back to cpu.*TPU packages"):
        job.wait()


def test_a_dry_run_shows_commands_that_leave_host_keys_alone(options):
    plan = str(jt.submit(programs.nothing, dry_run=True, **{**options, "hosts": "-oProxyCommand=x,b"}))
    first, second = map(shlex.split, re.findall(r"rank \d: (.*)", plan))
    assert (first[-3:-1], second[-2]) == (["--", "-oProxyCommand=x"], "b")
    assert "BatchMode=yes" in first
    assert not re.search("StrictHostKey|KnownHosts", plan)
