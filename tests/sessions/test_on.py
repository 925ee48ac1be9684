"""`%jaxtrain on`."""

import pytest

from ..cluster.wheels import write_wheel


@pytest.fixture
def on(kernel, ranks):
    kernel.run(f"%jaxtrain on --session {kernel.session}")
    yield kernel.run
    kernel.run("%jaxtrain off")


def kinds(cell):
    return [each["msg_type"] for each in cell.messages if each["msg_type"] not in ("status", "execute_input")]


def test_a_short_cell_looks_like_a_plain_one(kernel, on):
    assert on("def double(v=0):\n    print('called')\n    return 2 * v").text == ""
    cell = on("answer = double(jax.process_count())\nanswer")
    assert (cell.text, kinds(cell)[-1]) == ("called\n4", "execute_result")
    assert on("print('same'); print('I am', jax.process_index())").text == "same\nI am 0\n[1] I am 1\n"
    cell = on("\nnope", fails=True)
    assert f'File "Cell {cell.number}", line 2' in cell.error
    on("%jaxtrain off")
    assert kernel.value("'answer' in dir()") is False


def test_a_plot_shows_once(on):
    cell = on("%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);")
    assert [
        each["content"]["data"].keys() >= {"image/png"} for each in cell.messages if "data" in each["content"]
    ] == [True]


def test_commands_and_magics_run_on_the_ranks(kernel, on, tmp_path):
    assert on("word = 'of'\n!echo rank $word $JAX_PROCESS_ID").text == "rank of 0\n[1] rank of 1\n"
    assert on("lines = !echo {1 + 1}\nlines").text == "['2']"
    assert on("%time whole = float(jt.shard(np.ones(2)).sum())\nwhole").text.endswith("s\n2.0")
    assert on("%%time\nwhole + 1").text.count("Wall time") == 1
    assert "per loop" in on("%timeit -n 3 time.sleep(0.11)").text
    on(f"%pip install -q {write_wheel(tmp_path)}")
    assert on("import tinylib as installed\ninstalled.ANSWER").text == "42"
    assert "%%html" not in on("%%html\n<b>here</b>").text


def test_completion_and_help_see_the_ranks_names(kernel, on):
    on("def only_on_ranks(size):\n    'Lives there.'\nfar_away = {'a': 1}")

    def complete(text):
        return kernel.client.complete(text, reply=True, timeout=240)["content"]["matches"]

    assert "only_on_ranks" in complete("only_on")
    assert any(match.endswith("setdefault") for match in complete("far_away.setd"))
    shown = on("only_on_ranks?").text
    assert (shown.count("only_on_ranks(size)"), "Lives there." in shown) == (1, True)


def test_a_front_ends_hidden_request_stays_in_the_kernel(kernel, on):
    kernel.client.execute("hidden = os.getpid()", store_history=False, reply=True, timeout=240)
    on("%jaxtrain off")
    assert kernel.value("hidden") == kernel.pid
