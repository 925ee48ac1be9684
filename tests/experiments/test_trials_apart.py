"""A sweep's trials read what the notebook has, and keep what they write to themselves."""

import os
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.cli import main

HYDRA = """
import hydra, pathlib
from hydra.core.hydra_config import HydraConfig
@hydra.main(version_base=None, config_path=".", config_name="main")
def main(config):
    pathlib.Path(HydraConfig.get().runtime.output_dir, "rate.txt").write_text(str(config.rate))
main()
"""


def train(rate):
    base = jt.restore(0, storage="pretrained")[1]
    start, total = jt.restore(base, storage="ckpt")
    jt.save(start + 1, total + rate, storage="ckpt")
    np.save("model.npy", rate)
    for name in ("data/notes.txt", "../above.txt"):
        with open(name, "a") as file:
            file.write(f" {rate}")
    os.remove("data/deep/rows.csv") if rate == 1 else None
    return start, total + rate, Path("data/notes.txt").read_text(), sorted(map(str, Path().rglob("*.csv")))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "notebooks/data/deep").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "notebooks")
    return tmp_path / "notebooks"


def test_trials_that_use_the_same_paths_stay_apart(folder, capsys):
    for name in ("model.npy", "data/notes.txt", "data/deep/rows.csv", "../above.txt"):
        Path(name).write_text("ours")
    jt.save(9, 100, storage="pretrained")
    sweep = jt.sweep(train, {"rate": [1, 2]}, parallel=1, name="apart").wait()
    assert [job.result() for job in sweep.jobs] == [
        (0, 101, "ours 1", []),
        (0, 102, "ours 2", ["data/deep/rows.csv"]),
    ]
    said = capsys.readouterr().err
    assert "Job apart.1: Resumed from step 9, which an earlier run saved in" in said
    assert said.count("`jt.attach('apart').copy_files()` copies them here") == 1
    for name in ("model.npy", "data/notes.txt", "data/deep/rows.csv", "../above.txt"):
        assert Path(name).read_text() == "ours"

    assert [jt.load_checkpoint(job) for job in sweep.jobs] == [(1, 101), (1, 102)]
    with pytest.raises(FileNotFoundError, match="checkpoints of 2 trials"):
        jt.load_checkpoint("ckpt")
    copies = sweep.copy_files()
    assert copies == {name: folder / "apart" / name for name in ("apart.1", "apart.2")}
    assert [np.load(copy / "model.npy") for copy in copies.values()] == [1, 2]
    assert (copies["apart.2"] / "above/above.txt").read_text() == "ours 2"
    assert sorted(sweep.jobs[1].files()) == ["data/notes.txt", "model.npy"]
    sweep.jobs[1].pull("model.npy")
    assert np.load("model.npy") == 2

    sweep.delete()
    assert Path("data/deep/rows.csv").read_text() == "ours"
    assert len(list(Path("ckpt").glob("*/jt-step-*"))) == 2


def test_hydras_trials_have_an_output_folder_each(folder):
    Path("outputs/same").mkdir(parents=True)
    Path("train.py").write_text(HYDRA)
    Path("main.yaml").write_text("rate: 0")
    options = ["--name", "hydra-apart", "--sweep", "rate=1,2", "--", "hydra.run.dir=outputs/same"]
    assert main(["run", "train.py", *options]) == 0
    copies = jt.attach("hydra-apart").copy_files("kept").values()
    assert [(copy / "outputs/same/rate.txt").read_text() for copy in copies] == ["1", "2"]
    assert os.listdir("outputs/same") == []
