"""Run by test_colab.py in the environment that it makes. Cells are sent as Colab does, with no metadata."""

import json

import pytest

from tests.kernel import Kernel

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Colab(Kernel):
    def send(self, source):
        return self.client.execute(source, allow_stdin=True, stop_on_error=False)


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    with Colab(tmp_path_factory.mktemp("content")) as kernel:
        kernel.run("%load_ext jaxtrain_nb\nimport IPython, jaxtrain_nb as jt")
        assert kernel.value("IPython.__version__") == "7.34.0"
        yield kernel


def shown(cell):
    return [message["content"]["data"] for message in cell.messages if "display_data" in message["msg_type"]]


def test_a_cell_uses_the_notebook_shows_a_widget_and_brings_changes_back(colab):
    colab.run("import time\nhistory = []\nclass Scale:\n    def of(self, x): return 2 * x")
    cell = colab.run(
        "%%jaxtrain --nodes 2 --pull --name first\n"
        "for step in range(3):\n"
        "    history.append(Scale().of(step))\n"
        "    jt.report(step=step, loss=1.0)\n"
        "    time.sleep(0.3)"
    )
    first, *_, last = shown(cell)
    assert WIDGET_VIEW in first and "Succeeded" in last["text/html"]
    assert colab.value("history") == [0, 2, 4]
    assert "1 job compared" in json.dumps([m["content"] for m in colab.run("jt.compare(_job)").messages])
    assert colab.client.complete("%jaxtrain attach fi", reply=True, timeout=120)["content"]["matches"] == [
        "first"
    ]


def test_a_failure_names_its_cell_and_line(colab):
    defined = colab.run("def broken():\n    raise ValueError('bad shape')")
    failed = colab.run("%%jaxtrain\nbroken()\n0", fails=True)
    assert failed.error_name == "JobFailed"
    assert f"Cell {defined.number}" in failed.error and "raise ValueError('bad shape')" in failed.error


def test_a_session_keeps_its_variables(colab):
    colab.run("%%jaxtrain --session kept\nanswer = 41")
    colab.run("%%jaxtrain --session kept\nanswer + 1")
    assert colab.value("_job.result()") == 42
    colab.run("jt.session('kept').close()")


def test_the_launcher_and_the_table_are_widgets(colab):
    form = colab.run("def train(lr=0.1): return lr\nform = jt.launcher(train)\ndisplay(form)")
    assert WIDGET_VIEW in shown(form)[0]
    colab.run("form.arguments['lr'].value = '0.5'\nform.run_button.click()")
    assert colab.value("form.job.result()") == 0.5
    assert any(WIDGET_VIEW in each for each in shown(colab.run("%jaxtrain jobs")))
