"""The gallery and the manual, on the cluster, with only their parameters changed."""

import pytest

from ..gallery.running import run_notebook
from ..manual import ROOT, run_page

pytestmark = pytest.mark.timeout(1500)
WORKERS = "[rank.versions['python'] for rank in job.state().ranks]"
KERNEL = "job.record.versions['python']"


@pytest.fixture
def notebook(site, trainer, tmp_path):
    return lambda name, backend, **parameters: run_notebook(
        name, tmp_path, backend=backend, nodes=2, options=site.line(backend), **parameters
    )


@pytest.mark.parametrize("backend", ["kubernetes", "kubeflow"])
def test_mnist_trains_on_two_pods_of_another_python(notebook, backend):
    run = notebook("mnist", backend, read=["accuracy", WORKERS, KERNEL], epochs=2, sweep=[])
    assert run["accuracy"] > 0.88
    assert len(run[WORKERS]) == 2
    assert run[KERNEL].split(".")[1] not in [version.split(".")[1] for version in run[WORKERS]]


def test_gpt2_learns_on_two_pods(notebook):
    read = "validation_losses.tolist()"
    losses = notebook("gpt2", "kubernetes", read=[read], changes={"steps": 60}, sample_tokens=40)[read]
    assert losses[-1] < 3.0 < 4.0 < losses[0]


def test_the_cluster_notebook(notebook, volume):
    run = notebook("cluster", "kubeflow", read=["error", "starts", "reason"], volume=volume[1])
    assert run["error"] < 0.05
    assert run["starts"] == [0, 50]
    assert "no node has that much memory" in run["reason"]
    shown = run.printed + "".join(run.shown("text/plain"))
    assert "kind: TrainJob" in shown
    assert "jax-distributed" in shown


def test_the_manual(site, tmp_path):
    settings = {f"JAXTRAIN_{name.upper()}": value for name, value in site.options("kubernetes").items()}
    printed = run_page(ROOT / "docs" / "kubernetes.md", tmp_path, **settings)
    assert "cloud.google.com/gke-tpu-topology: 4x4" in printed
