"""What is particular to Kubeflow Trainer: its runtimes, its versions, and its lack of a time to live."""

import sys
from dataclasses import replace

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends import kubeflow, open_backend
from jaxtrain_nb.backends.pods import training_runtimes
from jaxtrain_nb.options.definitions import Options

from ..waiting import wait_until
from . import programs
from .site import SECRETS, TRAINER, rule


@pytest.fixture
def backend(site, trainer):
    return open_backend(Options(**site.options("kubeflow")))


@pytest.fixture(scope="module")
def runtimes(site, trainer):
    """Runtimes of the namespace. The sidecar of one never exits."""
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    forever = "import signal, sys; signal.signal(15, lambda *_: sys.exit()); signal.pause()"
    sidecar = {
        "name": "proxy",
        "image": site.image,
        "command": ["python3", "-c", forever],
        "securityContext": security,
    }
    for name in ("plain", "with-sidecar", "unlabelled", "own-network"):
        node = {"name": "node", "image": site.image, "command": ["true"]}
        containers = [node, *[sidecar] * (name == "with-sidecar")]
        pod = {"spec": {"containers": containers, "tolerations": [{"key": "reserved", "operator": "Exists"}]}}
        labels = {} if name == "unlabelled" else {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
        job = {"name": "node", "template": {"metadata": {"labels": labels}, "spec": {"template": pod}}}
        spec = {"mlPolicy": {"numNodes": 1, "jax": {}}, "template": {"spec": {"replicatedJobs": [job]}}}
        if name == "own-network":
            spec["template"]["spec"]["network"] = {"subdomain": "ranks"}
        site.create("trainingruntimes", name, TRAINER, apiVersion=TRAINER, kind="TrainingRuntime", spec=spec)


def pretend(monkeypatch, api):
    """Send the backend to another API group, where the cluster has no Trainer or an old one."""
    kind = replace(kubeflow.TRAIN_JOB, api=api)
    monkeypatch.setattr(kubeflow, "TRAIN_JOB", kind)
    monkeypatch.setattr(kubeflow.KubeflowBackend, "kind", kind)


def test_runtimes_and_their_packages_are_listed(site, backend, runtimes):
    listed = {each["name"]: each for each in backend.runtimes()}
    assert (listed["jax-distributed"]["scope"], listed["jax-distributed"]["framework"]) == ("cluster", "jax")
    assert (listed["plain"]["scope"], listed["plain"]["image"]) == ("namespace", site.image)
    packages = dict(line.split("==") for line in backend.packages("plain"))
    assert "jax" in packages
    assert "jaxtrain-nb" not in packages
    assert not packages["python"].startswith(f"3.{sys.version_info[1]}.")
    wait_until(lambda: not site.leftovers("packages-"))


def test_a_sidecar_does_not_keep_a_finished_job_running(site, start, runtimes):
    job = start(programs.sum_of_ranks, backend="kubeflow", runtime="with-sidecar", image=None)
    assert job.result() == 1
    wait_until(lambda: not site.holds_compute(job))


def test_a_runtimes_subdomain_is_followed_and_its_tolerations_are_kept(site, start, runtimes):
    job = start(
        programs.sum_of_ranks, backend="kubeflow", runtime="own-network", nodes=2, toleration=["spot"]
    )
    assert job.wait(120).result() == 3
    spec = site.pods(job)[0]["spec"]
    assert spec["subdomain"] == "ranks"
    assert {"reserved", "spot"} <= {each["key"] for each in spec["tolerations"]}


def test_a_runtime_that_would_ignore_the_job_is_named(site, start, runtimes, monkeypatch):
    with pytest.raises(jt.SubmitError, match=r"The runtime unlabelled lacks the label `trainer\.kubeflow"):
        start(programs.rank, backend="kubeflow", runtime="unlabelled")
    # As for a user who may not read it.
    monkeypatch.setattr(training_runtimes, "check", lambda runtime: None)
    with pytest.raises(jt.JobFailed, match=r"failed\. The pods run another command than the job's"):
        start(programs.rank, backend="kubeflow", runtime="unlabelled").wait(120)


def test_an_unknown_runtime_is_refused_with_the_known_ones(site, trainer):
    with pytest.raises(jt.SubmitError, match=r"no runtime jax-distribted here. It has: .*jax-distributed"):
        jt.submit(programs.rank, runtime="jax-distribted", **site.options("kubeflow"))


def test_an_unknown_runtime_fails_the_job_of_a_user_who_may_not_look(site, start, crds, trainer):
    user = site.user(
        [SECRETS, rule("", "pods pods/log", "get list watch"), rule("trainer.kubeflow.org", "trainjobs", "*")]
    )
    with pytest.raises((jt.JobFailed, jt.SubmitError), match=r"(?i)runtime"):
        start(programs.rank, backend="kubeflow", context=user, runtime="absent").wait(120)


def test_an_absent_trainer_is_explained(site, monkeypatch):
    pretend(monkeypatch, "absent.jaxtrain.test/v1alpha1")
    options = {**site.options("kubeflow"), "context": None}
    with pytest.raises(jt.SubmitError, match=r"Kubeflow Trainer is not installed.*--backend kubernetes"):
        jt.submit(programs.rank, **options)
    ok, message = open_backend(Options(**options)).check()[-1]
    assert not ok
    assert "not installed" in message


def test_an_older_trainer_is_explained(site, monkeypatch):
    """Before 2.2, a TrainJob had no `runtimePatches`."""
    group, anything = (
        f"{site.namespace}.jaxtrain.test",
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
    spec = {"type": "object", "properties": {"runtimeRef": anything, "trainer": anything}}
    version = {"name": "v1alpha1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    definition = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "TrainJob", "plural": "trainjobs"},
        "versions": [version],
    }
    body = {"metadata": {"name": f"trainjobs.{group}"}, "spec": definition}
    site.create_outside("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body)
    wait_until(
        lambda: (
            site.admin.find(f"/apis/{group}/v1alpha1")
            and site.admin.find(f"/apis/{group}/v1alpha1/trainjobs")
        )
    )
    pretend(monkeypatch, f"{group}/v1alpha1")
    with pytest.raises(jt.SubmitError, match=r"older than 2\.2"):
        jt.submit(programs.rank, **{**site.options("kubeflow"), "context": None})


def test_finished_train_jobs_expire_and_waiting_ones_do_not(site, start, trainer, monkeypatch):
    waiting = start(programs.rank, backend="kubeflow", memory="900Ti")
    finished = start(programs.rank, backend="kubeflow")
    wait_until(lambda: site.admin.get(site.workload(finished)).get("status", {}).get("conditions"))
    assert finished.result() == 0
    monkeypatch.setattr(kubeflow, "KEPT_SECONDS", -5)
    start(programs.rank, backend="kubeflow", memory="900Ti")
    assert not site.admin.find(site.workload(finished))
    assert site.admin.find(site.workload(waiting))


@pytest.mark.parametrize("name", ["kubernetes", "kubeflow"])
def test_the_api_server_accepts_every_option(site, start, trainer, name):
    everything = {
        "name": "9 Ünïcode / " + "long" * 12,
        "nodes": 4,
        "tpu": "v5e",
        "topology": "4x4",
        "cpu": "500m",
        "memory": "1Gi",
        "secret": ["a", "b"],
        "volume": ["data:/data", "other:/other", *["data:/again"] * (name == "kubernetes")],
        "node_selector": {"pool": "big"},
        "toleration": ["spot", "team=a:NoExecute"],
        "service_account": "default",
        "pull_secret": ["registry"],
        "env": {"ODD": "$(HOME) $$"},
        "image": None,
    }
    job = start(programs.rank, backend=name, **everything)
    pods = wait_until(lambda: len(found := site.pods(job)) == 4 and found)
    spec = pods[0]["spec"]
    assert spec["containers"][0]["image"] == f"python:3.{sys.version_info[1]}-slim"
    assert spec["containers"][0]["resources"]["limits"] == {
        "cpu": "500m",
        "memory": "1Gi",
        "google.com/tpu": "4",
    }
    assert spec["nodeSelector"]["cloud.google.com/gke-tpu-accelerator"] == "tpu-v5-lite-podslice"
    assert spec["nodeSelector"]["pool"] == "big"
    assert {"spot", "team", "google.com/tpu"} <= {each["key"] for each in spec["tolerations"]}
    assert spec["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "6Gi"
    (together,) = spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert together["topologyKey"] == "cloud.google.com/gke-nodepool"
    assert together["labelSelector"]["matchExpressions"][0]["values"] == [
        pods[0]["metadata"]["labels"]["jaxtrain/slice"]
    ]
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
