"""What a workload learns from its cluster, against a server that answers as OpenShift and Kueue do."""

import json
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
import yaml

from jaxtrain_nb.backends import kubeflow, kubernetes
from jaxtrain_nb.backends.pods.manifests import Workload
from jaxtrain_nb.options.definitions import Options

from ..manual import ROOT
from ..serving import serving


@pytest.fixture
def api(use_kubeconfig, monkeypatch):
    """It serves `paths`, adds `labels` to what it admits, and notes in `posted` where that was sent.

    It first refuses one TrainJob with each of `refusals`.
    """
    runtime = yaml.safe_load((ROOT / "deploy/runtime.yaml").read_text())
    trainer = "/apis/trainer.kubeflow.org/v1alpha1"
    paths = {
        f"{trainer}/namespaces/default/trainingruntimes": {"items": [runtime]},
        f"{trainer}/clustertrainingruntimes": {"items": []},
    }
    state = SimpleNamespace(paths=paths, labels={}, posted=[], refusals=[], runtime=runtime)

    class Handler(BaseHTTPRequestHandler):
        def answer(self, body, status=200):
            self.send_response(status if body else 404)
            self.end_headers()
            self.wfile.write(json.dumps(body or {}).encode())

        def do_GET(self):
            self.answer(state.paths.get(self.path.partition("?")[0]))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if state.refusals and body["kind"] == "TrainJob":
                self.answer({"message": state.refusals.pop()}, 403)
                return
            body["metadata"]["labels"] = {**state.labels, **body["metadata"]["labels"]}
            state.posted.append(self.path)
            self.answer(body)

        def log_message(self, *_):
            pass

    with serving(Handler) as server:
        use_kubeconfig(f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state


def adapted(module, **given):
    """The workload's manifest as text, and the warnings about it."""
    options = Options(**given)
    backend = module.connect(options)
    workload = backend.adapt(Workload("job", options, "image", [], {}))
    return json.dumps(backend.manifests(workload)[0]), backend.warnings(workload)


@pytest.mark.parametrize("module", [kubernetes, kubeflow])
def test_a_cluster_with_openshifts_api_chooses_the_user(api, module):
    assert "runAsUser" in adapted(module)[0]
    api.paths["/apis/security.openshift.io/v1"] = {"kind": "APIResourceList"}
    assert "runAsUser" not in adapted(module)[0]


def test_a_train_job_in_a_default_queue_leaves_out_the_field_that_kueue_drops(api):
    manifest, warnings = adapted(kubeflow, grace=100.0)
    assert "terminationGracePeriodSeconds" in manifest
    assert not warnings

    api.labels["kueue.x-k8s.io/queue-name"] = "default"
    manifest, (warning,) = adapted(kubeflow, grace=100.0)
    assert "terminationGracePeriodSeconds" not in manifest
    assert "they get the runtime's 40 s" in warning
    assert ["dryRun=All" in path for path in api.posted] == [True, True]


def test_a_runtime_is_copied_unless_it_has_a_failure_policy_and_the_webhook_may_lag(api):
    assert '"name": "jaxtrain"' in adapted(kubeflow)[0]
    assert not api.posted

    del api.runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["podFailurePolicy"]
    api.refusals += [
        "not found: specified trainingRuntime must be created before the TrainJob is created"
    ] * 2
    backend = kubeflow.connect(Options())
    backend.create_workload(backend.adapt(Workload("job", Options(), "image", [], {})))
    assert [path.partition("?")[0].rpartition("/")[2] for path in api.posted] == [
        "trainingruntimes",
        "trainjobs",
    ]
    assert not api.refusals
