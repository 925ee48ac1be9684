"""`jt.sweep` and `--sweep`."""

import itertools
import json
import math
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends import open_backend
from jaxtrain_nb.cli import main
from jaxtrain_nb.client.sweeps import capacity, driving, grids
from jaxtrain_nb.options.definitions import Options

from ..backends.test_gpus import machine  # noqa: F401
from ..kernel import Kernel
from ..waiting import wait_until

HELD = """
import os, pathlib, time, jaxtrain_nb as jt
GO = os.path.abspath("go")
def train(n):
    while not pathlib.Path(GO).exists():
        time.sleep(0.02)
    jt.report(n=n, length=len(os.environ.get("PHRASE", "")))
"""


def held(gate):
    def train(n, data=None):
        import jax

        while not gate.exists():
            time.sleep(0.02)
        return n, None if data is None else int(data.sum()), jax.config.jax_enable_x64

    return train


@pytest.fixture(scope="module")
def finished():
    def train(rate, status="fine", depth=2):
        began = time.time()
        if rate == 3:
            raise ValueError("too bold")
        jt.report(5, loss=math.nan if rate == 0 else abs(rate - 1.8), rate=rate / 2)
        time.sleep(0.2)
        return began, time.time()

    grid = [{"rate": 0}, {"rate": 1, "status": "odd"}, {"rate": 3}, {"rate": 2}, {"rate": 4}]
    return jt.sweep(train, grid, parallel=2, name="rates").wait()


def test_a_failed_trial_is_a_row(finished):
    table = pd.DataFrame(finished.table())
    assert table["job"].tolist() == [f"rates.{n}" for n in range(1, 6)]
    assert table["status"].tolist() == ["succeeded", "succeeded", "failed", "succeeded", "succeeded"]
    assert table["rate"].tolist() == [0, 1, 3, 2, 4]
    assert table["arg.status"].tolist() == ["fine", "odd", "fine", "fine", "fine"]
    assert table["metric.rate"].dropna().tolist() == [0, 0.5, 1, 2]
    assert table["error"].dropna().tolist() == ["Rank 0 raised ValueError: too bold"]
    assert repr(finished).startswith("Sweep rates: 4 succeeded, 1 failed\n")


def test_no_more_than_parallel_run_at_once(finished):
    spans = [(job.record.created, job.state().ended) for job in finished.jobs]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 2


def test_the_best_is_neither_failed_nor_nan(finished):
    assert finished.best("loss").arguments == {"rate": 2, "status": "fine", "depth": 2}
    assert finished.best("loss", mode="max").name == "rates.5"
    with pytest.raises(ValueError, match="Did you mean `loss`"):
        finished.best("los")
    with pytest.raises(ValueError, match='"min" or "max"'):
        finished.best("loss", mode="maximize")


def test_a_sweep_is_attached_by_name_and_a_finished_one_stays_as_it_is(finished, capsys):
    again = jt.attach("rates")
    again.cancel()
    assert [job.id for job in again.wait().jobs] == [job.id for job in finished.jobs]
    assert main(["attach", "rates", "--json"]) == 0
    assert [row["rate"] for row in json.loads(capsys.readouterr().out)] == [0, 1, 3, 2, 4]


def test_what_is_sent_is_as_it_was_at_the_start_and_is_stored_once(tmp_path, empty_home):
    import jax

    def stored():
        files = [*empty_home.glob("**/blobs/*"), *empty_home.glob("kept/*")]
        return {file: file.stat() for file in files if file.stat().st_size == data.nbytes}

    data = np.ones(3_000_000, np.int64)
    sweep = jt.sweep(held(tmp_path / "go"), {"n": range(3)}, parallel=2, kwargs={"data": data})
    data[:] = 5
    jax.config.update("jax_enable_x64", True)
    try:
        wait_until(lambda: len(sweep.jobs) == 2)
        copies = stored().values()
        assert (len(copies) >= 3, len({copy.st_ino for copy in copies})) == (True, 1)
        (tmp_path / "go").touch()
        assert [job.result() for job in sweep.wait().jobs] == [(n, 3_000_000, False) for n in range(3)]
    finally:
        jax.config.update("jax_enable_x64", False)
    kept = stored()
    assert ({"kept" in file.parts for file in kept}, len({file.stat().st_ino for file in kept})) == (
        {True},
        1,
    )
    sweep.delete()
    assert not stored()


def test_cancelling_by_name_leaves_no_trial_to_start(tmp_path):
    sweep = jt.sweep(held(tmp_path / "go"), {"n": range(4)}, parallel=1, storage=tmp_path)
    with pytest.raises(TimeoutError, match="3 waiting"):
        sweep.wait(0.01)
    assert main(["cancel", sweep.name]) == 0
    with pytest.raises(jt.JobCancelled, match="4 cancelled"):
        sweep.wait()
    (job,) = sweep.jobs
    assert job.storage == str(tmp_path / sweep.id / "1")
    assert main(["delete", sweep.name]) == 0
    for name in (sweep.name, job.name):
        with pytest.raises(jt.JobNotFound):
            jt.attach(name)


def test_a_sweep_goes_with_its_last_job():
    sweep = jt.sweep(lambda n: n, {"n": [1, 2]}).wait()
    first, second = sweep.jobs
    assert main(["delete", first.name]) == 0
    assert [row["status"] for row in jt.attach(sweep.name).table()] == ["deleted", "succeeded"]
    assert main(["delete", second.name]) == 0
    assert repr(sweep).endswith(": deleted>")


def test_waiting_trials_outlast_their_kernel_and_env_is_not_stored(tmp_path, empty_home, capsys, monkeypatch):
    with Kernel(tmp_path) as kernel:
        kernel.run(HELD)
        kernel.run('jt.sweep(train, {"n": [1, 2, 3]}, 1, name="left", env={"PHRASE": "open" + " sesame"});')
        with pytest.raises(jt.SubmitError, match="is going on already"):
            jt.attach("left").resume(env={"PHRASE": "x"})
        os.kill(kernel.pid, signal.SIGKILL)
        sweep = jt.attach("left")
        wait_until(sweep.notices)
    assert [f for f in empty_home.rglob("*") if f.is_file() and b"open sesame" in f.read_bytes()] == []
    (tmp_path / "go").touch()
    with pytest.raises(jt.BackendError, match=r"2 trials waiting.*`jaxtrain resume left`"):
        sweep.wait()
    assert sweep.statuses() == ["succeeded", "waiting", "waiting"]
    assert main(["jobs"]) == 0
    assert "Sweep left has 2 trials waiting" in capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    assert main(["resume", "left"]) == 2
    assert "needs `--env PHRASE=VALUE` again" in capsys.readouterr().err
    assert main(["resume", "left", "--env", "PHRASE=new"]) == 0
    assert [(row["n"], row["metric.n"], row["length"]) for row in sweep.table()] == [
        (1, 1, 11),
        (2, 2, 3),
        (3, 3, 3),
    ]


def test_trials_that_are_refused_wait_and_say_why(tmp_path, monkeypatch):
    monkeypatch.setattr(driving, "_PAUSES", (0.01,))
    sweep = jt.sweep(held(tmp_path / "go"), {"n": [1, 2]}, parallel=1)
    with monkeypatch.context() as patch:
        patch.setenv("JAXTRAIN_WARM_IDLE", "soon")
        (tmp_path / "go").touch()
        with pytest.raises(
            jt.BackendError, match=r"1 trial waiting\. The next was refused: JAXTRAIN_WARM_IDLE"
        ):
            sweep.wait()
    assert [job.result()[0] for job in sweep.resume().wait().jobs] == [1, 2]


def test_a_cell_is_swept(kernel):
    cell = kernel.run(
        "%%jaxtrain --sweep rate=1,0 --sweep kind=a,b --arg scale=6 --out tried\n"
        "def train(rate, kind, scale):\n    jt.report(loss=scale / rate + len(kind))"
    )
    assert kernel.value("[(r['rate'], r['kind'], r.get('loss')) for r in tried.table()]") == [
        (1, "a", 7),
        (1, "b", 7),
        (0, "a", None),
        (0, "b", None),
    ]
    assert ".3 failed: rate 0  kind a  Rank 0 raised ZeroDivisionError" in cell.text
    assert "2 succeeded, 2 failed" in kernel.run("tried").text


def test_a_cell_fails_only_if_every_trial_does(kernel):
    cell = kernel.run("%%jaxtrain --sweep n=1\ndef train(n):\n    raise KeyError(n)", fails=True)
    assert "Every trial of sweep" in cell.error
    assert "raise KeyError(n)" in cell.error


def test_an_interrupt_cancels_the_cells_sweep(kernel):
    request = kernel.start(
        "%%jaxtrain --sweep n=600,600,600 --parallel 1\nimport time\ndef train(n): time.sleep(n)"
    )
    kernel.finish(request, until_text="3 trials")
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).error_name == "KeyboardInterrupt"
    assert kernel.value("_job.statuses()") == ["cancelled"] * 3


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--sweep rat=1,2", "Did you mean `rate`"),
        ("--sweep rate=1,,2", "has an empty value"),
        ("--sweep rate=", "no values for `rate`"),
        ("--sweep rate=1,2 --pull", "--pull does not go with a sweep"),
        ("--sweep rate=1,2 --session s", "--session does not go with a sweep"),
        ("--sweep rate=1,2 --track comet", "Metrics go to tensorboard:FOLDER"),
    ],
)
def test_a_cell_is_refused_before_anything_starts(kernel, line, said):
    before = kernel.value("len(jt.jobs())")
    assert said in kernel.run(f"%%jaxtrain {line}\ndef train(rate=1): pass", fails=True).error
    assert kernel.value("len(jt.jobs())") == before


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3,0.1", [0.001, 0.1]),
        ("adam, sgd,", ["adam", "sgd"]),
        ("(64,64),(8,)", [(64, 64), (8,)]),
        ("[0.1, 0.2]", [0.1, 0.2]),
        ("None,relu,(1,2)", [None, "relu", (1, 2)]),
        ("'a,b','c'", ["a,b", "c"]),
    ],
)
def test_the_values_of_the_option(text, values):
    assert grids.from_option({"x": text}) == [{"x": value} for value in values]


@pytest.mark.parametrize(
    ("grid", "said"),
    [
        ({}, "The grid is empty"),
        ({"n": 3}, "a list of values for `n`, not int"),
        ({"n": "abc"}, "a list of values for `n`, not str"),
        ([1, 2], "a list of dicts"),
        ({"n": itertools.count()}, "more than 10,000 trials"),
        ({"n": range(1000), "m": range(1000)}, "more than 10,000 trials"),
        ([{"n": 1}, {}], "needs a value for `n`"),
    ],
)
def test_a_bad_grid_is_refused(grid, said):
    with pytest.raises(jt.SubmitError, match=said):
        jt.sweep(lambda n, m=0: None, grid)


def test_values_that_read_alike_are_told_apart_and_a_dry_run_starts_nothing():
    sweep = jt.sweep(lambda f, n: f(n), {"f": [lambda n: n, lambda n: -n], "n": np.array([2.0])})
    assert [(row["f"], row["n"]) for row in sweep.table()] == [("<lambda> #1", 2), ("<lambda> #2", 2)]
    assert [job.result() for job in sweep.wait().jobs] == [2, -2]
    before = len(jt.jobs())
    assert "each of 9 trials, 3 at a time" in repr(jt.sweep(lambda n: n, {"n": range(9)}, 3, dry_run=True))
    assert len(jt.jobs()) == before


def places(size=0, **options):
    options = Options(**options)
    return capacity.places(options, open_backend(options), 100, size)


def test_the_default_fits_the_cores_and_the_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr("jaxtrain_nb.node.control_groups.ROOT", tmp_path)
    monkeypatch.setattr(capacity.psutil, "virtual_memory", lambda: SimpleNamespace(available=16 << 30))
    assert [len(places()), len(places(nodes=4)), len(places(nodes=32)), len(places(2 << 30))] == [16, 4, 1, 3]
    assert len(places(2 << 30, parallel=7)) == 7
    # A limit on the user's own group, as JupyterHub and Slurm set it, counts too.
    for name, text in {"proc/self/cgroup": "0::/user/kernel", "sys/fs/cgroup/user/memory.max": "1"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text + "\n")
    assert len(places()) == 1


def test_one_trial_at_a_time_has_this_machines_tpus():
    assert len(places(env={"JAX_PLATFORMS": "tpu,cpu"})) == 1
    with pytest.raises(jt.SubmitError, match="One process at a time"):
        places(env={"JAX_PLATFORMS": "tpu,cpu"}, parallel=2)


def test_trials_get_gpus_of_their_own(machine):  # noqa: F811
    machine([1000, 1000, 100, 1000, 1000, 1000])
    assert [each["CUDA_VISIBLE_DEVICES"] for each in places(gpu=1, nodes=2)] == [
        "GPU-000,GPU-111",
        "GPU-333,GPU-444",
    ]
    with pytest.raises(jt.SubmitError, match="enough for --parallel 2"):
        places(gpu=2, parallel=3)
