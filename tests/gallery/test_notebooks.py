"""Each notebook, through papermill, judged by what it learned."""

import numpy as np
import pytest

from ..experiments.reading import scalars
from .running import run_notebook

pytestmark = pytest.mark.timeout(1500)


def test_quickstart(tmp_path):
    read = [
        "hello.result()",
        "accuracy",
        "longer_accuracy",
        "failed.status.value",
        "attached.name == longer.name",
    ]
    run = run_notebook("quickstart", tmp_path, read=read, epochs=2)

    assert run["hello.result()"].tolist() == [10, 20]
    assert 0.85 < run["accuracy"] < run["longer_accuracy"]
    assert run["attached.name == longer.name"]
    assert run["failed.status.value"] == "failed"
    assert "Rank 1 raised KeyError" in run.printed
    assert 'print(digits["lable"])' in run.printed


def test_mnist(tmp_path):
    final_losses = "[trial.metrics()[-1]['loss'] for trial in trials.jobs]"
    run = run_notebook(
        "mnist", tmp_path, read=["accuracy", "job.metrics()", final_losses], sweep=[1e-4, 1e-2]
    )

    assert run["accuracy"] >= 0.95
    assert f"\nHeld-out accuracy: {run['accuracy']:.2%}" in run.printed
    first, second = ([row["loss"] for row in run["job.metrics()"] if row["rank"] == rank] for rank in (0, 1))
    assert first == second, "the ranks train one model"
    timid, bold = run[final_losses]
    assert bold < timid
    assert any("learning_rate" in html and "mnist-sweep.2" in html for html in run.shown("text/html"))
    assert run.shown("image/png")
    with np.load(tmp_path / "outputs" / "mnist-5k-weights.npz") as weights:
        assert weights["head/kernel"].shape == (128, 10)


def test_fault_tolerance(tmp_path):
    read = ["identical", "accuracy", "resumed_at", "sequel_start", "events(job, 'failure')", "job.metrics(0)"]
    run = run_notebook("fault_tolerance", tmp_path, read=read, steps=100, save_every=20, pause=0.05)

    assert any(each["rank"] == 1 and "SIGKILL" in each["message"] for each in run["events(job, 'failure')"])
    assert run["resumed_at"] in ([20], [40], [60], [80])
    assert run["identical"]
    assert run["accuracy"] > 0.85
    assert [row["step"] for row in run["job.metrics(0)"]] == list(range(1, 101))
    assert run["sequel_start"] == 101


def test_parallelism(tmp_path):
    run = run_notebook("parallelism", tmp_path, read=["losses", "tiles"], steps=15)

    losses = run["losses"]
    assert len(losses) == 8
    assert losses["one device"][-1] < losses["one device"][0] / 2
    for name, curve in losses.items():
        np.testing.assert_allclose(curve, losses["one device"], atol=1e-4, err_msg=name)
    holders = {
        layout: [list(tiles.values()) for _, tiles in arrays] for layout, arrays in run["tiles"].items()
    }
    split, copied = [[0], [1], [2], [3]], [[0, 1, 2, 3]]
    assert holders == {
        "data": [split, copied, copied],
        "FSDP": [split, split, split],
        "tensor": [[[0, 1], [2, 3]], [[0, 2], [1, 3]], [[0, 2], [1, 3]]],
    }
    assert len(run.shown("image/png")) == 2


def test_spoken_digits(tmp_path, shared):
    run = run_notebook(
        "spoken_digits", tmp_path, read=["accuracy", "confusion"], data_dir=shared / "data", epochs=4
    )

    assert run["accuracy"] >= 0.9
    assert run["confusion"].sum(axis=1).tolist() == [30] * 10
    assert run["confusion"].trace() == round(300 * run["accuracy"])
    assert sum("<audio" in html for html in run.shown("text/html")) >= 3


def test_experiment(tmp_path):
    read = ["best.arguments", "slow_profile.ranks[0]", "fast_profile.ranks[0]", "slow_profile.verdict"]
    changes = "str(slow.source.diff(fast.source))"
    small = {"rates": [1e-5, 1e-2], "widths": [256], "steps": 20, "profile_seconds": 1}
    run = run_notebook("experiment", tmp_path, read=[*read, changes], **small)

    assert run["best.arguments"] == {"rate": 1e-2, "width": 256, "steps": 20}
    assert "goes to input" in run["slow_profile.verdict"]
    assert run["fast_profile.ranks[0]"]["compute"] > run["slow_profile.ranks[0]"]["compute"]
    assert "+    return jt.batches(prepared" in run[changes]
    timid, bold = (scalars(each) for each in sorted((tmp_path / "outputs" / "tensorboard").iterdir()))
    assert [step for step, _ in bold["loss"]] == list(range(1, 21))
    assert timid["accuracy"][0][1] < 0.5 < bold["accuracy"][0][1]
