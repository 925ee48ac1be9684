import itertools
import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager

import jax
import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.slurm import queue

from ..waiting import wait_for_line, wait_until
from . import programs

WRAPPER = """#!/bin/bash
for word; do
    [[ $word == --clusters=* ]] && cluster=${{word#*=}} || words+=("$word")
done
echo {name} $cluster >> {tools}/calls
unset SBATCH_CLUSTERS
exec {real} "${{words[@]}}"
"""


@pytest.fixture
def options(site):
    return site.slurm


@contextmanager
def all_nodes_taken(site, *more):
    number = site.run("sbatch", "--parsable", "-N2", "--exclusive", "-o/dev/null", *more, "--wrap=sleep 600")
    try:
        wait_until(lambda: site.run("squeue", "-h", f"-j{number}", "-o%T") == "RUNNING")
        yield
    finally:
        site.run("scancel", number)


def start_again_now(site, job):
    """Slurm holds back a job that was queued again for two minutes.

    Its nodes refuse a launch that comes within a second of the last round's end.
    """
    wait_until(lambda: "queued again" in (job.state().waiting or ""))
    assert job.status == "queued"
    site.run("scontrol", "update", f"JobId={site.queued(job, '%i')}", "StartTime=now+3")


def test_the_options_become_the_request(site, start):
    comment = 'it\'s --my "$own" `text`'
    job = start(
        programs.nothing,
        cpu="2500m",
        memory="1.5Gi",
        gpu=2,
        timeout="10m",
        queue="short",
        sbatch=["--hold", f"--comment={comment}", "-A lab"],
    )
    asked = site.queued(job, "%D|%c|%m|%b|%l|%P|%a|%k")
    assert asked.replace("gres/", "gres:") == f"2|3|1.50G|gres:gpu:2|14:00|short|lab|{comment}"
    assert f"scontrol release {site.queued(job, '%i')}" in job.state().waiting
    job.cancel()
    assert (job.status, site.queued(job)) == ("cancelled", "")


def test_from_inside_an_allocation_each_rank_sees_its_nodes_gpus(site, start, monkeypatch):
    outer = {"JOB_ID": "999", "NTASKS": "7", "MEM_PER_CPU": "1", "EXPORT_ENV": "NONE", "PROCID": "5"}
    for name, value in outer.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    monkeypatch.setenv("SBATCH_GRES", "gpu:2")
    # In a new folder, so that the relay starts with those variables. JAX cannot use these GPUs.
    job = start(
        programs.surroundings,
        "CUDA_VISIBLE_DEVICES",
        "SLURM_NTASKS",
        workdir=site.folder() / "back\\slash %j",
        env={"SLURM_STEP_NODELIST": "wrong[1-9]"},
    )
    for rank in (0, 1):
        assert job.result(rank) == {
            "host": f"node{rank + 1}",
            "has_the_package": False,
            "visible": "all",
            "world": (rank, 2),
            "CUDA_VISIBLE_DEVICES": "0,1",
            "SLURM_NTASKS": "2",
        }


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"nodes": 3}, "can never run"),
        ({"cpu": 100}, "can never run"),
        ({"memory": "100Gi"}, "Slurm refused the job: Memory specification"),
        ({"queue": "nope"}, "invalid partition specified: nope"),
        ({"queue": "short", "timeout": "1h"}, "--timeout is past the partition's time limit"),
        ({"queue": "short", "sbatch": "-t 20"}, "can never run this job: its time is past"),
        ({"sbatch": "--array=1-3"}, "cannot take --array.*--sweep"),
        ({"sbatch": "--account=a --qos=b"}, "Repeat it for each"),
        ({"sbatch": "--gres=gpu:a100:2"}, "Add --gpu N"),
        ({"sbatch": "script.sh"}, "takes an option of sbatch"),
        ({"env": {"A;B": "1"}}, "only letters"),
        ({"python": "/no/python"}, r"node\d has no /no/python. Give --python"),
        ({"setup": "ls /no"}, r"(?s)node\d could not run --setup.*/no"),
        ({"workdir": "TMP"}, "--workdir must be on a disk that they share"),
    ],
)
def test_a_job_that_cannot_run_says_why_and_leaves_the_queue(site, start, tmp_path, more, said):
    with pytest.raises((jt.SubmitError, jt.JobFailed), match=said):
        start(
            programs.nothing, **{key: tmp_path if each == "TMP" else each for key, each in more.items()}
        ).wait()
    wait_until(lambda: not site.run("squeue", "--noheader"))


@pytest.mark.parametrize(
    ("reason", "said"),
    [
        ("Job's QOS not permitted to use this partition (a allows b not c)", "never.*--qos"),
        ("QOSNotAllowed", "never.*--qos"),
        ("AccountNotAllowed", "never.*--account"),
        ("uid_7_not_in_group_permitted_to_use_this_partition_(a)._groups_allowed:_b", "never.*groups"),
        ("MaxMemPerLimit", "never.*--memory"),
        ("launch failed requeued held", "scontrol release 5"),
        ("JobHoldMaxRequeue", "scontrol release 5"),
    ],
)
def test_slurms_reasons_at_sites_with_accounting(reason, said):
    entry = queue.QueuedJob("5", "PENDING", "N/A", reason)
    assert re.search(said, entry.never or entry.wait)


@pytest.mark.parametrize("how", ["SLURM_CLUSTERS", "SBATCH_CLUSTERS", "--cluster=far"])
def test_every_command_goes_to_the_cluster_that_was_chosen(site, start, monkeypatch, how):
    """The wrappers note the option and drop it, since it needs an accounting server."""
    tools = site.folder()
    for name in ("sbatch", "squeue", "scancel"):
        (tools / name).write_text(WRAPPER.format(name=name, tools=tools, real=shutil.which(name)))
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    sbatch = ["--hold"]
    if how.startswith("-"):
        sbatch.append(how)
    else:
        monkeypatch.setenv(how, "far")
    job = start(programs.nothing, workdir=site.folder(), sbatch=sbatch)
    job.cancel()
    assert set((tools / "calls").read_text().splitlines()) == {"sbatch far", "squeue far", "scancel far"}


def test_waiting_jobs_say_why_and_share_few_calls_of_squeue(site, start, monkeypatch):
    with all_nodes_taken(site, "--time=30"):
        jobs = [start(programs.nothing, timeout="1m") for _ in range(5)]
        estimated = (
            r"waiting for nodes to become free \(job \d+: Resources\). Slurm expects it to start by \d"
        )
        wait_until(lambda: re.search(estimated, jobs[0].state().waiting))
        wait_until(lambda: "higher priority" in jobs[-1].state().waiting)
        wait_until(lambda: {job.status for job in jobs} == {"queued"})
        calls, ask = [], queue.ask_routinely
        monkeypatch.setattr(
            queue, "ask_routinely", lambda *more: calls.append(time.monotonic()) or ask(*more)
        )
        wait_until(lambda: [job.status for job in jobs] and len(calls) >= 3)
        # A slow machine only makes the gaps longer.
        assert min(b - a for a, b in itertools.pairwise(calls)) >= 1, "at most one a second, for all five"
        assert {job.status for job in jobs} == {"queued"}
        site.run("scancel", f"--name=jaxtrain-{jobs[0].id}")
        with pytest.raises(jt.JobCancelled, match="scancel"):
            jobs[0].wait()
        for job in jobs:
            job.cancel()


def test_scancel_reads_as_cancelled_even_once_slurm_has_forgotten(site, options, start, request, monkeypatch):
    job = start(programs.counts_until, "/never", retries=2)
    wait_for_line(job, "line 1", ranks=2)
    site.run("scancel", site.queued(job, "%i"))
    with pytest.raises(jt.JobCancelled, match="scancel"):
        job.wait()
    wait_until(lambda: not site.holds_compute(job) and not site.processes("98765"))

    request.getfixturevalue("empty_home")
    monkeypatch.setattr(queue, "_SQUEUE", [*queue._SQUEUE, "--name=another"])
    monkeypatch.setattr(queue, "_latest", {})
    assert jt.attach(job.name, **options).status == "cancelled"


def resumed_without_loss(job, cause):
    start, step, count = job.result()
    assert 3 <= start < step == count
    assert re.match(cause, job.state().failures[0].headline)


def test_ahead_of_the_time_limit_ranks_save_and_the_job_is_queued_again(site, start):
    job = start(programs.trains_until_resumed, retries=1)
    wait_for_line(job, "training", ranks=2)
    site.run(
        "scancel", "--signal=URG", site.queued(job, "%i")
    )  # As Slurm does, in the test of the real time limit.
    start_again_now(site, job)
    resumed_without_loss(job, "Ranks 0, 1 were stopped at Slurm's time limit")


def test_a_preempted_job_saves_and_resumes(site, start):
    job = start(programs.trains_until_resumed, retries=1)
    wait_for_line(job, "training", ranks=2)
    with all_nodes_taken(site, "--partition=urgent"):
        pass
    start_again_now(site, job)
    resumed_without_loss(job, "Ranks 0, 1 were preempted by Slurm")


def test_a_preemption_that_comes_as_the_time_limits_signal_is_not_blamed_on_that(site, start):
    """As with `PreemptParameters=send_user_signal`. The wrapper shows the job as Slurm then does."""
    tools = site.folder()
    (tools / "scontrol").write_text("#!/bin/sh\necho PreemptTime=2026-01-01T00:00:00\n")
    (tools / "scontrol").chmod(0o755)
    job = start(programs.trains_until_resumed, env={"PATH": f"{tools}:/usr/bin:/bin"})
    wait_for_line(job, "training", ranks=2)
    site.run("scancel", "--signal=URG", site.queued(job, "%i"))
    with pytest.raises(jt.JobFailed, match="Ranks 0, 1 were preempted by Slurm"):
        job.wait()


def test_a_preempted_session_goes_on_in_a_new_allocation(site, options):
    def count():
        globals()["counted"] = globals().get("counted", 0) + 1 + jax.process_index()
        return globals()["counted"]

    with jt.session("makes-room", nodes=2, **options) as session:
        session.submit(count).wait()
        with all_nodes_taken(site, "--partition=urgent"):
            wait_until(lambda: session.status == "paused")
        job = session.submit(count, queue="short")
        assert site.queued(jt.attach(session.name), "%P") == "short"
        assert (job.result(0), job.result(1)) == (2, 4)
        assert "preempted by Slurm" in job.state().warnings[0]


def test_at_the_real_time_limit_a_job_with_no_retries_saves_and_fails(start):
    job = start(programs.trains_until_resumed, sbatch="--time=2", grace="20s")
    with pytest.raises(jt.JobFailed, match=r"failed. Ranks 0, 1 were stopped at Slurm's time limit"):
        job.wait()
    step, state = jt.load_checkpoint(job)
    assert state["count"] == step > 3


def test_a_new_session_finds_the_checkpoints_of_the_last_only_in_a_named_storage(site, options):
    def counts():
        step, state = jt.restore(np.zeros(()))
        jt.save(step + 1, state + 1, wait=True)
        return step

    named = {"storage": site.folder()}
    for earlier, more in [(0, {}), (0, {}), (0, named), (1, named)]:
        session = jt.session("saver", nodes=2, **options, **more)
        assert session.submit(counts).result() == earlier
        session.close()


def test_out_of_memory_is_named(start):
    with pytest.raises(jt.JobFailed, match=r"failed. Ranks? .* ran out of memory.*--memory"):
        start(programs.hoards, memory="600Mi", sbatch="--acctg-freq=task=1").wait()


def test_a_failed_node_is_named(site, start):
    job = start(programs.counts_until, "/never")
    wait_for_line(job, "line 1", ranks=2)
    site.run("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    try:
        with pytest.raises(jt.JobFailed, match=r"failed. Ranks? .* lost when the node node2 failed"):
            job.wait()
    finally:
        # It may be back by itself.
        subprocess.run(["scontrol", "update", "NodeName=node2", "State=RESUME"], check=False)
    wait_until(lambda: not site.holds_compute(job))


def test_a_dry_run_shows_the_command_and_the_scripts(options):
    plan = str(jt.submit(programs.nothing, dry_run=True, gpu=4, setup="module load cuda", **options))
    assert "--gres=gpu:4" in shlex.split(re.search("On this machine: (.*)", plan)[1])
    assert "srun --export=ALL" in plan
    assert "eval 'module load cuda'" in plan
