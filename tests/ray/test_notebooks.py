"""The gallery and the manual on Ray, with nothing changed but parameters."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ..gallery.running import run_notebook
from ..manual import ROOT, run_page

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def ray_data(address, tmp_path_factory):
    """In the background, since it spends much of its time waiting for Ray."""
    read, folder = ["accuracy", "difference", "job.metrics(0)"], tmp_path_factory.mktemp("ray_data")
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(run_notebook, "ray_data", folder, read=read, address=address, epochs=3)


@pytest.fixture
def notebook(address, tmp_path):
    return lambda name, **more: run_notebook(
        name, tmp_path, backend="ray", options=f"--address {address}", **more
    )


def test_the_manuals_examples_run(ray_data, address, tmp_path):
    # Not in the pool: a kernel client would leave that thread's event loop open.
    printed = run_page(ROOT / "docs/ray.md", tmp_path, JAXTRAIN_ADDRESS=address)
    assert "2 ranks summed 328350" in printed
    assert "ScalingConfig(num_workers=4" in printed


def test_ray_data_trains_two_workers_to_equal_weights(ray_data):
    run = ray_data.result()
    assert run["difference"] == 0
    assert run["accuracy"] > 0.8
    losses = [row["loss"] for row in run["job.metrics(0)"] if "loss" in row]
    assert len(losses) == 3 * (2000 // 48)
    assert len(run.shown("image/png")) == 2


def test_mnist_learns(notebook):
    run = notebook("mnist", read=["accuracy", "job.record.backend"], epochs=2, sweep=[])
    assert run["job.record.backend"] == "ray"
    assert run["accuracy"] > 0.88


def test_gpt2_learns(notebook):
    read = "validation_losses.tolist()"
    first, *_, last = notebook("gpt2", read=[read], changes={"steps": 60}, sample_tokens=20)[read]
    assert last < 3.0 < first
