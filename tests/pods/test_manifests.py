"""What a dry run prints, and what is refused before any request. No cluster is needed."""

import base64
import io
import re
import subprocess
import sys
import zipfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import jaxtrain_nb as jt
from jaxtrain_nb.backends.kubeflow import TRAIN_JOB
from jaxtrain_nb.backends.pods import accelerators
from jaxtrain_nb.backends.pods.accelerators import default_image
from jaxtrain_nb.backends.pods.manifests import Workload, pod_settings
from jaxtrain_nb.history.record import new_id
from jaxtrain_nb.options.definitions import Options, checked
from jaxtrain_nb.protocol.settings import Settings


def nothing():
    pass


def manifests(backend="kubernetes", **options):
    plan = str(jt.submit(nothing, backend=backend, dry_run=True, **options))
    return list(yaml.safe_load_all(plan.partition("Would start:\n")[2]))


def pod_of(**options):
    return manifests(**options)[0]["spec"]["template"]["spec"]


def test_a_dry_run_needs_no_credentials_and_hides_values():
    job, service, secret = manifests(nodes=3, namespace="research", env={"PLAIN": "hunter2"}, queue="team-a")
    assert (job["kind"], job["spec"]["completions"], job["spec"]["suspend"]) == ("Job", 3, True)
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    assert job["spec"]["ttlSecondsAfterFinished"] == 7 * 24 * 3600
    assert (service["spec"]["clusterIP"], service["metadata"]["namespace"]) == ("None", "research")
    source = {"secretKeyRef": {"name": secret["metadata"]["name"], "key": "variable-0"}}
    assert {"name": "PLAIN", "valueFrom": source} in job["spec"]["template"]["spec"]["containers"][0]["env"]
    assert secret["data"]["variable-0"] == "***"


def test_a_train_job_keeps_its_runtimes_image_except_on_tpus():
    assert "image" not in manifests("kubeflow", gpu=1)[0]["spec"]["trainer"]
    assert "image" in manifests("kubeflow", tpu="v6e", topology="2x2")[0]["spec"]["trainer"]


@pytest.mark.parametrize(("gpu", "skipped"), [(0, True), (1, False)])
def test_only_a_cpu_pod_skips_the_cuda_check_of_its_image(gpu, skipped):
    variables = manifests("kubeflow", gpu=gpu)[0]["spec"]["trainer"]["env"]
    assert ({"name": "JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "value": "1"} in variables) == skipped


@pytest.mark.parametrize(
    ("gpu", "has_one", "through"), [(1, True, True), (1, False, False), (0, True, False)]
)
def test_a_gpu_pod_starts_through_nvidias_entry_point(tmp_path, monkeypatch, gpu, has_one, through):
    entry = tmp_path / "entry.sh"
    if has_one:
        entry.write_text('#!/bin/sh\nexport COMPAT=on\nexec "$@"\n')
        entry.chmod(0o755)
    monkeypatch.setattr(accelerators, "_NVIDIA_ENTRY_POINT", str(entry))
    (container,) = pod_of(gpu=gpu)["containers"]
    with zipfile.ZipFile(runner := io.BytesIO(), "w") as packed:
        packed.writestr("runtime/__main__.py", "import os; print('COMPAT' in os.environ)")
    _, *boot, _, refusal = container["command"]
    command = [sys.executable, *boot, tmp_path, refusal, base64.b64encode(runner.getvalue())]
    variables = {each["name"]: each["value"] for each in container["env"] if "ENTRY" in each["name"]}
    assert subprocess.check_output(command, env=variables, text=True) == f"{through}\n"


def test_a_gpu_pod():
    pod = pod_of(gpu=2)
    (container,) = pod["containers"]
    assert container["image"] == f"python:3.{sys.version_info[1]}-slim"
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert "JAX_PLATFORMS" not in [each["name"] for each in container["env"]]
    assert "/dev/shm" in [each["mountPath"] for each in container["volumeMounts"]]
    assert pod["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]


@pytest.mark.parametrize(
    ("tpu", "topology", "nodes", "chips"),
    [
        ("v6e", "4x4", 4, "4"),
        ("v5e", "2x4", 1, "8"),
        ("v5e", "2x4", 2, "4"),
        ("v4", "2x2x4", 4, "4"),
        ("v5e", "1x1", 1, "1"),
    ],
)
def test_a_tpu_slice_has_one_pod_for_each_host(tpu, topology, nodes, chips):
    pod = pod_of(tpu=tpu, topology=topology, nodes=nodes)
    assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": chips}
    assert pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"] == topology


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tpu": "v6e", "topology": "4x4"}, "Use --nodes 4, not 1"),
        ({"tpu": "v4", "topology": "4x4"}, "3 dimensions"),
        ({"tpu": "v9", "topology": "4x4"}, "not a known type"),
        ({"toleration": ["a=b:Sometimes"]}, "NoSchedule"),
        ({"volume": ["a:/data", "b:/data"]}, "would hide a"),
        ({"volume": ["a:/jaxtrain"]}, "would hide jaxtrain's own files"),
        ({"volume": ["a:/data", "a:/again"], "backend": "kubeflow"}, "at one path only"),
        ({"storage": "checkpoints"}, "relative path"),
        ({"env": {"JAXTRAIN_POD_RANK": "1"}}, "Choose another name"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(jt.SubmitError, match=re.escape(message)):
        jt.submit(nothing, **{"backend": "kubernetes", **options})


def test_the_default_image_gets_the_notebooks_versions_unless_pip_names_others():
    versions = {"python": "3.12.4", "jax": "0.10.2", "jaxlib": "0.10.2", "flax": "0.12.8", "torch": "2.9+cpu"}
    image, pip = default_image(Settings("", platform="gpu", versions=versions, pip=["Flax>=0.13"]))
    assert image == "python:3.12-slim"
    assert pip == ["jax[cuda12]==0.10.2", "jaxlib==0.10.2", "torch==2.9", "Flax>=0.13"]
    assert default_image(Settings("", versions=versions, pip=["jax[tpu]"]))[1] == [
        "flax==0.12.8",
        "torch==2.9",
        "jax[tpu]",
    ]


@pytest.mark.parametrize(
    ("asked", "installed"),
    [
        ("jax==0.9.0", "jax[cuda12]==0.9.0"),
        ("JAX >=0.9", "jax[cuda12] >=0.9"),
        ("jax", "jax[cuda12]"),
        ("jax[cuda13]==0.9.0", "jax[cuda13]==0.9.0"),
        ("jaxtyping", "jaxtyping"),
        ("jax-cfd", "jax-cfd"),
    ],
)
def test_another_version_of_jax_still_runs_on_the_gpu(asked, installed):
    settings = Settings("", platform="gpu", versions={"python": "3.12.4"}, pip=[asked])
    assert default_image(settings)[1] == [installed]


@pytest.mark.parametrize(
    ("options", "disk"),
    [
        ({}, "4Gi"),
        ({"gpu": 1}, "10Gi"),
        ({"image": "own"}, None),
        ({"image": "own", "pip": ["optax"]}, "4Gi"),
        ({"queue": "a"}, None),
        ({"queue": "a", "disk": "20Gi"}, "20Gi"),
        ({"disk": 0}, None),
    ],
)
def test_a_pod_that_installs_packages_asks_for_the_disk_but_sets_no_limit(options, disk):
    resources = pod_of(**options)["containers"][0].get("resources", {})
    assert resources.get("requests", {}).get("ephemeral-storage") == disk
    assert "ephemeral-storage" not in resources.get("limits", {})


@pytest.mark.parametrize(
    ("openshift", "user", "ids"),
    [
        (False, None, {"runAsUser": 1000, "runAsGroup": 100, "fsGroup": 100}),
        (False, 0, {"runAsUser": 0}),
        (False, "any", {}),
        (True, None, {}),
        (True, 1000110000, {"runAsUser": 1000110000, "runAsGroup": 100}),
    ],
)
def test_ids_are_left_to_a_cluster_that_assigns_them(openshift, user, ids):
    options = Options(**checked({"run_as_user": user, "volume": ["data:/data"]}))
    security = pod_settings(Workload("job", options, None, [], {}, openshift=openshift))["securityContext"]
    assert {name: security[name] for name in security if name.endswith(("User", "Group"))} == ids


@pytest.mark.parametrize(
    ("options", "is_set"), [({}, False), ({"grace": 100}, True), ({"grace": 100, "queue": "a"}, False)]
)
def test_a_train_job_sets_its_grace_period_only_if_asked_and_never_in_a_queue(options, is_set):
    assert ("terminationGracePeriodSeconds" in str(manifests("kubeflow", **options))) == is_set


@given(st.text())
def test_any_name_yields_a_valid_name_for_every_pod(name):
    host = TRAIN_JOB.hosts.format(name=new_id(name), rank=9999).partition(".")[0]
    assert re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", f"{host}-abcde")


KUBECONFIG = """
current-context: one
contexts: [{name: one, context: {cluster: c, user: u, namespace: research}}]
clusters: [{name: c, cluster: {server: "http://127.0.0.1:PORT"}}]
users: [{name: u, user: {token: hunter2}}]
"""


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, {}, "There is no kubeconfig at"),
        ("token: hunter2\n  - : [", {}, "cannot be read as a kubeconfig"),
        (KUBECONFIG, {"context": "two"}, "has no context two. --context can be: one"),
        (KUBECONFIG, {}, "cannot be reached"),
    ],
)
def test_bad_credentials_are_explained_without_being_shown(
    tmp_path, monkeypatch, closed_port, text, options, message
):
    if text:
        (tmp_path / "config").write_text(text.replace("PORT", str(closed_port)))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(jt.SubmitError, match=message) as refused:
        jt.submit(nothing, backend="kubernetes", name="refused", **options)
    assert "hunter2" not in str(refused.value)
    assert "refused" not in [job.name for job in jt.jobs()]
