"""A new run is new, and a job that goes on from another's checkpoint says so. In a real kernel."""

import os
import subprocess
import sys
import threading

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.views import snapshot

from ..waiting import wait_until

SETUP = """
import numpy as np, optax
RATE, DATA, STEPS = 0.001, np.zeros(3), 25
optimizer = optax.sgd(0.5)
api_key = "first-secret-value"
"""
TRAIN = """%%jaxtrain --storage ck {}
start, weight = jt.restore(0.0)
for step in range(start + 1, STEPS + 1):
    weight += RATE + DATA.sum() * len(optimizer) * len(api_key)
    jt.report(step, total_steps=STEPS, weight=weight)
    jt.save(step, weight, every=10)
float(round(weight, 3))
"""
SESSION = """%%jaxtrain --session runs --nodes 2
import os, jax
def train(rate):
    start, total = jt.restore(0)
    for step in range(start + 1, 6):
        total += rate
        jt.save(step, total, every=2, wait=True)
        if step == 3 and os.path.exists("trap"):
            raise ValueError("planted")
    return start, total
"""


def test_an_edited_cell_says_whose_checkpoint_it_found_and_fresh_trains_it(kernel):
    kernel.run(SETUP)
    assert "Resumed" not in kernel.run(TRAIN.format("--name slow")).text
    assert kernel.value("jt.load_checkpoint(_job)[0]") == 25

    kernel.run(
        "RATE, DATA, optimizer, api_key = 0.2, np.array([1, -1, 0.0]), optax.sgd(0.6), 'second-secret'"
    )
    text = kernel.run(TRAIN.format("--name stood-still").replace("weight, 3", "weight, 4")).text
    for part in [
        "Trained no step: jt.save got none after 25. Resumed from step 25, which job slow saved in",
        "add --fresh",
        "RATE: 0.001 → 0.2",
        "DATA has changed",
        "optimizer has changed",
        "- float(round(weight, 3))\n    + float(round(weight, 4))",
        ", but trained no step.",
    ]:
        assert part in text
    head = snapshot.head(jt.attach("stood-still").state())
    assert head["pace"] == ["no step trained", "resumed from step 25"]
    stored = [file.read_bytes() for file in (kernel.folder / "ck").rglob("*") if file.is_file()]
    assert not any(b"-secret" in content for content in stored)

    text = kernel.run(TRAIN.format("--fresh --name quick")).text
    assert "--fresh moved 3 checkpoints to" in text
    assert "Resumed" not in text
    assert kernel.value("(_job.result(), jt.load_checkpoint(f'ck/jt-before-{_job.id}')[0])") == (5, 25)

    kernel.run("STEPS = 30")
    text = kernel.run(TRAIN.format("--view none")).text
    assert "Resumed from step 25, which job quick saved" in text
    assert text.endswith("Changed since then:\n    STEPS: 25 → 30\n")
    assert "no step" not in text


def test_in_a_session_only_a_cell_that_was_cut_short_is_resumed(kernel):
    def run(source, fails=False):
        text = kernel.run(f"%%jaxtrain --session runs\n{source}", fails=fails).text
        return text, None if fails else kernel.value("_job.result()")

    kernel.run(SESSION)
    try:
        assert run("train(1)")[1] == (0, 5)
        text, result = run("train(10)")
        assert (result, "began a new run" in text) == ((0, 50), True)
        assert run("train(10)")[1] == (0, 50)
        assert kernel.value("(jt.load_checkpoint(_job), jt.load_checkpoint(_job.storage))") == ((5, 50),) * 2

        run("scale = 2")
        for change, expected in (None, (2, 10)), ("scale = 3", (0, 15)):
            (kernel.folder / "trap").touch()
            run("train(scale)", fails=True)
            (kernel.folder / "trap").unlink()
            if change:
                run(change)
            text, result = run("train(scale)")
            assert (result, "No change was found" in text) == (expected, not change)

        # The other rank must not wait for this one, to save the last step.
        run("train(7); assert jax.process_index() == 0", fails=True)
        assert run("jt.load_checkpoint(jt.training.context.current().storage)")[1] == (4, 28)
    finally:
        kernel.run("jt.session('runs').close()")


def holds_the_storage():
    jt.save(1, jt.restore(0)[1], wait=True)
    threading.Event().wait()


def test_a_colleagues_job_is_kept_out_until_ours_has_gone(tmp_path):
    script = tmp_path / "theirs.py"
    script.write_text("import jaxtrain_nb as jt\nprint('found', jt.restore(0))")

    def colleague(*options):
        command = [sys.executable, "-m", "jaxtrain_nb", "run", script, "--storage", tmp_path / "ck", *options]
        home = {"JAXTRAIN_HOME": str(tmp_path / "home"), "JAXTRAIN_WARM_IDLE": "5s"}
        return subprocess.run(command, env={**os.environ, **home}, capture_output=True, text=True)

    ours = jt.submit(holds_the_storage, storage=tmp_path / "ck", name="holder")
    try:
        wait_until(lambda: ours.state().checkpoint)
        refused = colleague("--fresh")
        assert refused.returncode == 1
        assert "Job holder (" in refused.stderr
        with pytest.raises(OSError, match="is still using"):
            jt.save(2, 0, storage=tmp_path / "ck")
    finally:
        ours.delete()
    resumed = colleague().stdout
    assert "found (1, 0)" in resumed
    assert "which job holder saved" in resumed
