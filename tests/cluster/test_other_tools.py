"""What kubectl shows of a job, and a job under `--pod-patch`."""

import pytest
import yaml

import jaxtrain_nb as jt
from jaxtrain_nb.backends import open_backend
from jaxtrain_nb.backends.pods.workloads import condition
from jaxtrain_nb.client.feed import Feed
from jaxtrain_nb.options.definitions import Options

from ..manual import ROOT
from ..waiting import wait_until
from . import programs
from .site import SHIPPED_RULES, TRAINER

PATCH = """
metadata:
  annotations:
    gke-gcsfuse/volumes: true
spec:
  securityContext: {runAsUser: 1234}
  containers:
    - name: node
      env: [{name: PATCHED, value: 1.10}]
    - name: driver
      image: IMAGE
      command: [python3, -c, "import signal, sys; signal.signal(15, lambda *_: sys.exit()); signal.pause()"]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
"""


@pytest.fixture(scope="module")
def jobs(site, start, trainer, tmp_path_factory):
    runtime = yaml.safe_load((ROOT / "deploy" / "runtime.yaml").read_text())
    runtime["metadata"]["name"] = "shipped"  # Under its own name, the site's other tests would get it.
    site.admin.create(site.admin.path("trainingruntimes", api=TRAINER), runtime)
    patch = tmp_path_factory.mktemp("patch") / "pod.yaml"
    patch.write_text(PATCH.replace("IMAGE", site.image))
    return {
        "jax-distributed": start(programs.speak_and_fail, backend="kubeflow", context=site.copier),
        "shipped": start(programs.speak_and_fail, backend="kubeflow", runtime="shipped"),
        "patched": start(programs.patched, pod_patch=patch),
    }


@pytest.mark.parametrize("runtime", ["jax-distributed", "shipped"])
def test_a_failed_train_job_reads_failed_and_its_log_reads_as_text(site, jobs, runtime):
    job = jobs[runtime]
    with pytest.raises(jt.JobFailed, match="Rank 0 raised ValueError: no good"):
        job.wait(120)

    def state():
        """The column of `kubectl get trainjob`."""
        return [
            each["type"]
            for each in site.admin.get(site.workload(job)).get("status", {}).get("conditions", ())
        ][-1:]

    wait_until(lambda: state() == ["Failed"])
    (pod,) = site.pods(job)
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    text = [
        line for line in site.log(pod["metadata"]["name"]).splitlines() if not line.startswith('{"jaxtrain"')
    ]
    said = ['said "é" in two parts', "100%", "[jaxtrain] Rank 0 raised ValueError: no good"]
    assert text[text.index(said[0]) :][:3] == said
    assert '    raise ValueError("no good")' in text
    assert text[-1] == "[jaxtrain] The job's outcome: failed."


def test_a_runtimes_copy_is_shared_and_hidden_and_doctor_tells_those_who_may_not_make_one(site, start, jobs):
    again = start(programs.rank, backend="kubeflow", context=site.copier, memory="900Ti")
    first, second = (
        site.admin.get(site.workload(j))["spec"]["runtimeRef"] for j in (jobs["jax-distributed"], again)
    )
    assert first == second
    assert (first["kind"], first["name"].startswith("jax-distributed-jaxtrain-")) == ("TrainingRuntime", True)
    member, copier = (
        open_backend(Options(**site.options("kubeflow", u))) for u in (site.member, site.copier)
    )
    assert first["name"] not in [each["name"] for each in copier.runtimes()]
    assert "a TrainJob that failed reads Complete" in member.check()[-1][1]
    assert "let you create trainingruntimes" in member.check()[-1][1]
    role_alone = open_backend(Options(**site.options("kubeflow", site.user(SHIPPED_RULES))))
    assert "list clustertrainingruntimes, as deploy/cluster-role.yaml" in role_alone.check()[-1][1]
    assert "Complete" not in str(copier.check())


def test_a_patch_reaches_the_pod_and_its_sidecar_ends_with_the_job(site, jobs):
    job = jobs["patched"]
    wait_until(lambda: condition(site.admin.get(site.workload(job)), "Complete"))
    (pod,) = site.pods(job)
    assert pod["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
    assert "terminated" in pod["status"]["initContainerStatuses"][0]["state"]
    assert job.result() == (1234, "1.10")


def test_a_failed_train_job_keeps_its_logs_when_a_pod_is_deleted_under_a_notebook(site, start, trainer):
    job = start(programs.sleep, backend="kubeflow", context=site.copier, nodes=2, grace="1s")
    wait_until(lambda: job.status == "running" and all(rank.pid for rank in job.state().ranks))
    first = site.pod(job, 0)
    site.admin.delete(site.admin.path("pods", site.pod(job, 1)))
    with pytest.raises(jt.JobFailed, match="its pod was deleted"):
        job.wait(120)
    wait_until(lambda: condition(site.admin.get(site.workload(job)), "Failed"))
    assert "The job's outcome: failed" in site.log(first)


def test_pods_that_cannot_start_end_a_train_job_with_no_notebook(site, jobs, monkeypatch):
    monkeypatch.setattr(Feed, "follow_in_background", lambda self: None)
    options = {**site.options("kubeflow", site.copier), "env": {"PATH": "/nowhere"}}
    for job in [jt.submit(programs.rank, **options), jt.submit(programs.rank, runtime="shipped", **options)]:
        wait_until(lambda job=job: condition(site.admin.get(site.workload(job)), "Failed"))
        assert len(site.pods(job)) <= 2
        site.admin.delete(site.workload(job))
