"""Each reason for a job to wait, provoked for real. All the jobs wait at the same time."""

import pytest

import jaxtrain_nb as jt

from ..waiting import wait_until
from . import programs
from .site import Site, rule

BACKENDS = ("kubernetes", "kubeflow")
WAITS = {
    "image": (
        {"image": "localhost/absent:1"},
        "starting",
        ["localhost/absent:1 cannot be pulled", "--pull-secret"],
    ),
    "gpu": ({"gpu": 64}, "queued", ["no node has a GPU", "--gpu"]),
    "tpu": ({"tpu": "v6e", "topology": "2x2"}, "queued", ["no node has its labels", "--topology"]),
    "memory": ({"memory": "900Ti"}, "queued", ["that much memory", "--memory"]),
    "secret": ({"secret": ["absent"]}, "starting", ["there is no Secret absent", "--secret"]),
    "volume": ({"volume": ["absent:/data"]}, "starting", ["no PersistentVolumeClaim absent", "--volume"]),
    "account": (
        {"service_account": "absent"},
        "starting",
        ["service account does not exist", "--service-account"],
    ),
    "disk": ({"disk": "900Ti"}, "queued", ["that much disk", "--disk"]),
}
DEAD_ENDS = {
    "bad name": ({"image": "Not_An_Image!"}, "cannot be pulled"),
    "root": ({"run_as_user": 0}, "does not admit these pods. Check --run-as-user"),
    "no python": ({"image": "localhost/busybox:test"}, "needs `python3` on its PATH"),
}


def wait_for_reason(job, *words):
    try:
        wait_until(lambda: all(word in (job.state().waiting or "") for word in words))
    except AssertionError:
        pytest.fail(f"{words} are not in {job.state().waiting!r}: {job.events()}")


@pytest.fixture(scope="module")
def jobs(start, trainer):
    cases = {name: options for name, (options, *_) in {**WAITS, **DEAD_ENDS}.items()}
    return {
        (backend, name): start(programs.rank, backend=backend, **options)
        for name, options in cases.items()
        for backend in BACKENDS
    }


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", WAITS)
def test_a_waiting_job_says_why_and_what_to_do(jobs, backend, name):
    _, status, words = WAITS[name]
    wait_for_reason(jobs[backend, name], *words)
    assert jobs[backend, name].status == status


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", DEAD_ENDS)
def test_a_job_that_can_never_start_fails_and_frees_its_pods(site, jobs, backend, name, request):
    if name == "no python":
        request.getfixturevalue("own_cluster")
    job = jobs[backend, name]
    with pytest.raises(jt.JobFailed) as failed:
        job.wait(120)
    assert DEAD_ENDS[name][1] in str(failed.value)
    wait_until(lambda: not site.holds_compute(job))


def test_a_waiting_job_is_cancelled_and_leaves_nothing(site, jobs):
    waiting = [jobs[backend, name] for backend in BACKENDS for name in ("image", "memory", "disk")]
    for job in waiting:
        job.cancel()
        assert job.status == "cancelled"
        assert not job.state().failures
    wait_until(lambda: not any(site.leftovers(job.record.id) for job in waiting))


def test_a_job_that_someone_deletes_reads_as_cancelled(site, jobs):
    job = jobs["kubeflow", "volume"]
    site.admin.delete(site.workload(job))
    with pytest.raises(jt.JobCancelled, match="its TrainJob was deleted"):
        job.wait(120)


def test_a_gpu_job_is_placed_once_a_node_has_gpus_and_refuses_the_cpu(site, jobs, own_cluster):
    job, status = jobs["kubernetes", "gpu"], "/api/v1/nodes/test-node/status"
    jobs["kubeflow", "gpu"].cancel()
    site.admin.send("PATCH", status, {"status": {"capacity": {"nvidia.com/gpu": "64"}}})
    try:
        with pytest.raises(jt.JobFailed, match="Rank 0 asked for a GPU, but JAX fell back to cpu"):
            job.wait(240)
    finally:
        site.admin.send("PATCH", status, {"status": {"capacity": {"nvidia.com/gpu": "0"}}})


def test_a_rank_that_is_over_quota_is_named_and_awaited(contexts):
    crowded = Site(contexts)
    try:
        crowded.create("resourcequotas", "pods", spec={"hard": {"pods": "1"}})
        quota = crowded.admin.path("resourcequotas", "pods")
        wait_until(lambda: crowded.admin.get(quota)["status"].get("hard"))
        job = jt.submit(programs.sum_of_ranks, nodes=2, **crowded.options("kubernetes"))
        wait_for_reason(job, "Rank 1 cannot start: the namespace is over its quota", "--nodes")
        assert job.status == "queued"
        wait_until(lambda: job.state().ranks[0].phase == "waiting")
        crowded.admin.delete(quota)
        assert job.result() == 3
    finally:
        crowded.close()


@pytest.mark.parametrize(
    ("backend", "verbs"),
    [("kubernetes", "create jobs.batch, create services"), ("kubeflow", "create trainjobs")],
)
def test_a_forbidden_submit_names_the_verbs(site, trainer, backend, verbs):
    options = site.options(backend, site.user([rule("", "pods pods/log", "get list watch")]))
    with pytest.raises(
        jt.SubmitError, match=f"Forbidden: you may not {verbs}.* in namespace {site.namespace}"
    ):
        jt.submit(programs.rank, name="forbidden", **options)
    assert not site.leftovers("forbidden")
    with pytest.raises(jt.JobNotFound):
        jt.attach("forbidden")


def test_a_submit_that_fails_half_way_leaves_nothing(contexts):
    full = Site(contexts)
    try:
        full.create("resourcequotas", "none", spec={"hard": {"services": "0"}})
        wait_until(lambda: full.admin.get(full.admin.path("resourcequotas", "none"))["status"].get("hard"))
        with pytest.raises(jt.SubmitError, match="exceeded quota"):
            jt.submit(programs.rank, name="half", **full.options("kubernetes"))
        wait_until(lambda: not full.leftovers("half"))
    finally:
        full.close()
