"""The gallery and the manual on Ray, with nothing changed but parameters."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ..gallery.running import run_notebook
from ..manual import ROOT, run_page

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def runs(address, tmp_path_factory):
    """Two at a time: each spends much of its time waiting for Ray."""
    on_ray = {"backend": "ray", "options": f"--address {address}"}
    notebooks = {
        "ray_data": {"read": ["accuracy", "difference", "job.metrics(0)"], "address": address, "epochs": 3},
        "mnist": {"read": ["accuracy", "job.record.backend"], "epochs": 2, "sweep": [], **on_ray},
        "gpt2": {
            "read": ["validation_losses.tolist()"],
            "changes": {"steps": 60},
            "sample_tokens": 20,
            **on_ray,
        },
    }
    with ThreadPoolExecutor(2) as pool:
        started = {
            name: pool.submit(run_notebook, name, tmp_path_factory.mktemp(name), **parameters)
            for name, parameters in notebooks.items()
        }
        yield started


def test_the_manuals_examples_run(runs, address, tmp_path):
    # Not in the pool: a kernel client would leave that thread's event loop open.
    printed = run_page(ROOT / "docs/ray.md", tmp_path, JAXTRAIN_ADDRESS=address)
    assert "2 ranks summed 328350" in printed
    assert "ScalingConfig(num_workers=4" in printed


def test_ray_data_trains_two_workers_to_equal_weights(runs):
    run = runs["ray_data"].result()
    assert run["difference"] == 0
    assert run["accuracy"] > 0.8
    losses = [row["loss"] for row in run["job.metrics(0)"] if "loss" in row]
    assert len(losses) == 3 * (2000 // 48)
    assert len(run.shown("image/png")) == 2


def test_mnist_learns(runs):
    run = runs["mnist"].result()
    assert run["job.record.backend"] == "ray"
    assert run["accuracy"] > 0.88


def test_gpt2_learns(runs):
    first, *_, last = runs["gpt2"].result()["validation_losses.tolist()"]
    assert last < 3.0 < first
