"""`--pod-patch`, as a dry run shows it."""

import re

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.node.hosts.pod.plan import JOB_SECRET

from .test_manifests import manifests, nothing, pod_of

BUCKET = """\
metadata:
  annotations:
    gke-gcsfuse/volumes: true
spec:
  tolerations: [{key: spot, operator: Exists}]
  securityContext: {runAsGroup: null}
  volumes:
    - name: bucket
      csi: {driver: gcsfuse.csi.storage.gke.io}
  containers:
    - name: node
      env: [{name: WORD, value: hunter2}]
      resources: {limits: {rdma/ib: 1}}
      volumeMounts: [{name: bucket, mountPath: /bucket}]
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "pod.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "pod.yaml"

    return write


def test_a_patch_adds_to_the_template_and_a_null_removes(file):
    template = manifests(gpu=1, pod_patch=file(BUCKET))[0]["spec"]["template"]
    pod, plain = template["spec"], pod_of(gpu=1)
    (container,) = pod["containers"]
    assert template["metadata"]["annotations"] == {"gke-gcsfuse/volumes": "true"}
    assert [each["key"] for each in pod["tolerations"]] == ["nvidia.com/gpu", "spot"]
    assert {**pod["securityContext"], "runAsGroup": 100} == plain["securityContext"] != pod["securityContext"]
    assert [each["name"] for each in pod["volumes"]] == [
        *(each["name"] for each in plain["volumes"]),
        "bucket",
    ]
    assert container["env"] == [*plain["containers"][0]["env"], {"name": "WORD", "value": "***"}]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1", "rdma/ib": 1}
    assert [each["mountPath"] for each in container["volumeMounts"]] == [
        "/jaxtrain",
        JOB_SECRET,
        "/dev/shm",
        "/bucket",
    ]


def test_text_that_is_meant_is_kept(file):
    emoji = "\U0001f469\u200d\U0001f4bb"
    patch = file(f'metadata:\n  annotations: {{a: {emoji}, b: "“x”\\u00a0y", labels: z}}')
    annotations = manifests(pod_patch=patch)[0]["spec"]["template"]["metadata"]["annotations"]
    assert annotations == {"a": emoji, "b": "“x”\u00a0y", "labels": "z"}


def test_a_train_job_gets_each_part_where_trainer_allows_it(file):
    spec = manifests("kubeflow", pod_patch=file(BUCKET))[0]["spec"]
    (job,) = spec["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    pod = job["template"]["spec"]["template"]
    assert pod["metadata"]["annotations"] == {"gke-gcsfuse/volumes": "true"}
    assert set(pod["spec"]["containers"][0]) == {"name", "volumeMounts", "securityContext"}
    assert spec["trainer"]["env"][-1]["name"] == "WORD"
    assert spec["trainer"]["resourcesPerNode"] == {"limits": {"rdma/ib": 1}}


@pytest.mark.parametrize(
    "saved",
    [
        BUCKET.replace("\n", "\r\n").encode(),
        BUCKET.encode("utf-8-sig"),
        BUCKET.encode("utf-16"),
        f"# “Pasted”\u00a0words\n{BUCKET}".replace("spec:", "spec: # a\u00a0note").encode(),
        f"---\napiVersion: v1\nkind: Pod\n{BUCKET}\n---\n".encode(),
        BUCKET.replace("spec:", "---\nspec:").replace("- name: node\n      ", "- ").encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(file, saved):
    def template(text):
        job = manifests(pod_patch=file(text))[0]
        return str(job["spec"]["template"]).replace(job["metadata"]["name"], "NAME")

    assert template(saved) == template(BUCKET)


@pytest.mark.parametrize(
    ("text", "backend", "message"),
    [
        (None, "kubernetes", "cannot be read: No such file"),
        ("# nothing\n", "kubernetes", "it is empty"),
        (b"spec: {a: \xe9}", "kubernetes", "not plain text in UTF-8"),
        ("spec:\n\tword: hunter2", "kubernetes", "line 2 is not valid YAML"),
        ("spec: {a: 1}\nspec: {b: 1}", "kubernetes", "line 2 is not valid YAML: spec is given twice"),
        ("spec:\n  a:\u00a0b\n    c: d", "kubernetes", "no-break spaces"),
        ("metadata:\n  labels:\n    team:\u00a0hunter2", "kubernetes", "line 3 has U+00A0 NO-BREAK SPACE"),
        ("metadata:\n  labels: {team:\u202fhunter2}", "kubernetes", "line 2 has U+202F"),
        ('spec:\n  a: "b #\u00a0hunter2"', "kubernetes", "line 2 has U+00A0"),
        ("spec:\n  \u200bnodeName: a", "kubernetes", "line 2 has U+200B"),
        ("spec: {a: 1}\n\ufeffmetadata: {}", "kubernetes", "line 2 has U+FEFF"),
        ("metadata:\n  labels:\n    team: “hunter2”", "kubernetes", "line 3 has U+201C"),
        ("spec:\n  dnsConfig:\n    – name: a", "kubernetes", "line 3 has U+2013"),
        ("metadata:\n  labels:\n    team：hunter2", "kubernetes", "line 3 must give labels as"),
        ("metadata:\n  labels: {team:hunter2}", "kubernetes", "line 2 needs a plain colon and a space"),
        ("metadata:\n  labels:\n    team:\thunter2", "kubernetes", "line 3 is not valid YAML"),
        ("spec: &a {b: *a}", "kubernetes", "nested without end"),
        ("- a", "kubernetes", "has `metadata` and `spec` at the top"),
        ("tolerations: [{key: a}]", "kubernetes", "tolerations belongs under one of them"),
        ("spec: {template: {spec: {}}}", "kubernetes", "not a whole Job"),
        (
            "spec: {containers: [{env: {A: b}}]}",
            "kubernetes",
            "env must be a list whose items start with `- name:`",
        ),
        ("spec: {containers: [{command: [sh]}]}", "kubernetes", "needs its own command"),
        ("spec: {restartPolicy: Always}", "kubernetes", "needs its own restartPolicy"),
        ("spec: {containers: [{name: main, env: []}]}", "kubernetes", "own container is named node"),
        ("spec: {containers: [{name: proxy, image: a}]}", "kubeflow", "cannot add the container proxy"),
        ("spec: {priorityClassName: high}", "kubeflow", "cannot set priorityClassName"),
    ],
)
def test_a_patch_that_cannot_work_is_refused(file, tmp_path, text, backend, message):
    with pytest.raises(jt.SubmitError, match=re.escape(message)) as refused:
        jt.submit(nothing, backend=backend, pod_patch=file(text) if text else tmp_path / "absent")
    assert "hunter2" not in str(refused.value)
