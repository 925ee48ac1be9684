"""`%jaxtrain on`."""

import pytest

import jaxtrain_nb as jt

from ..cluster.wheels import write_wheel
from ..kernel import Kernel
from .outputs import final_outputs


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
    assert on("word = 'of'\n!echo rank $word $$JAX_PROCESS_ID").text == "rank of 0\n[1] rank of 1\n"
    assert on("lines = !echo {1 + 1}\nlines").text == "['2']"
    assert on("%time whole = float(jt.shard(np.ones(2)).sum())\nwhole").text.endswith("s\n2.0")
    assert on("%%time\nwhole + 1").text.count("Wall time") == 1
    assert on("%timeit -r 2 time.sleep(0.03 * jax.process_index())").text.count("2 runs, 10 loops each") == 1
    on(f"%pip install -q {write_wheel(tmp_path)}")
    assert on("import tinylib as installed\ninstalled.ANSWER").text == "42"
    assert "%%html" not in on("%%html\n<b>here</b>").text


def test_completion_and_help_see_the_ranks_names(kernel, on):
    on("def only_on_ranks(size):\n    'Lives there.'\nfar_away = {'a': 1}")

    def complete(text):
        return kernel.client.complete(text, reply=True, timeout=240)["content"]["matches"]

    assert "only_on_ranks" in complete("only_on")
    assert any(match.endswith("setdefault") for match in complete("far_away.setd"))
    found = kernel.client.inspect("only_on_ranks", reply=True, timeout=240)["content"]["data"]
    assert "Lives there." in found["text/plain"]
    shown = on("only_on_ranks?").text
    assert (shown.count("only_on_ranks(size)"), "Lives there." in shown) == (1, True)


def test_a_front_ends_hidden_request_stays_in_the_kernel(kernel, on):
    kernel.client.execute("hidden = os.getpid()", store_history=False, reply=True, timeout=240)
    on("%jaxtrain off")
    assert kernel.value("hidden") == kernel.pid


def test_nested_bars_are_two_outputs(on):
    loops = "for _ in tqdm(range(3), 'outer'):\n"
    loops += "    for _ in tqdm(range(5), 'inner', leave=False): time.sleep(0.03)"
    for module in ("tqdm", "tqdm.auto", "tqdm.notebook"):
        cell = on(f"from {module} import tqdm\n{loops}")
        assert kinds(cell).count("display_data") == 2
        ((kind, bar),) = final_outputs([cell])[0]
        assert (kind, bar["text/plain"][:11], "3/3" in bar["text/plain"]) == (
            "display_data",
            "outer: 100%",
            True,
        )


def test_input_gives_all_ranks_the_same_line(on):
    cell = on("print(repr(input('Name? ')), input())", typing=[" Ada ", "n"])
    assert (cell.prompts, cell.text) == (["Name? ", ""], "' Ada ' n\n")


def stopped(kernel, cell, *at):
    """Press Stop once each of those texts is printed."""
    request = kernel.start(cell)
    for text in at:
        kernel.finish(request, until_text=text)
        kernel.manager.interrupt_kernel()
    return kernel.finish(request)


HANDLES = """
rows, sums = jt.shard(np.ones(2)), []
try:
    while True:
        sums.append(rows.sum())
        if len(sums) == 3: print('begun')
except KeyboardInterrupt:
    {handler}
print('later', float(rows.sum()))
"""


def test_a_handler_of_the_interrupt_is_heard(kernel, on):
    cell = "try:\n    print('begun')\n    time.sleep(600)\nexcept KeyboardInterrupt:\n    print('handled')"
    cell = stopped(kernel, cell, "begun")
    assert (cell.text, cell.error_name) == ("begun\nhandled\n", None)


def test_a_cell_that_handles_the_interrupt_goes_on(kernel, on):
    handler = "time.sleep(2 * (jax.process_index() == 0)); print('saved')"
    cell = stopped(kernel, HANDLES.format(handler=handler) + "float(sum(sums)) / len(sums)", "begun")
    assert (cell.text, cell.error_name) == ("begun\nsaved\nlater 2.0\n2.0", None)


def test_it_can_then_fail_or_be_stopped_again(kernel, on):
    cell = HANDLES.format(handler="pass")
    assert "ZeroDivisionError" in stopped(kernel, cell + "1 / 0", "begun").error
    assert stopped(kernel, cell + "while True: pass", "begun", "later").error_name == "KeyboardInterrupt"


def test_no_rank_goes_on_if_one_has_not_handled_it(kernel, on):
    cell = stopped(kernel, HANDLES.format(handler="if jax.process_index(): raise"), "begun")
    assert (cell.text, cell.error_name) == ("begun\n", "KeyboardInterrupt")
    assert on("float(rows.sum())").text == "2.0"


def test_a_cell_goes_on_under_its_dashboard_too(tmp_path):
    cell = """
try:
    while True:
        jt.report(loss=1)
        time.sleep(0.01)
except KeyboardInterrupt:
    print("handled")
outcome = "went on"
"""
    with Kernel(tmp_path) as kernel:
        kernel.run("%load_ext jaxtrain_nb\nimport time, jaxtrain_nb as jt")
        kernel.run("%jaxtrain on --nodes 2 --session under-a-dashboard")
        try:
            request = kernel.start(cell)
            while kernel.client.get_iopub_msg(timeout=240)["msg_type"] != "display_data":
                pass
            kernel.manager.interrupt_kernel()
            assert kernel.finish(request).error_name is None
            assert kernel.run("outcome").text == "'went on'"
        finally:
            jt.session("under-a-dashboard").close()


def test_a_failed_frame_outlives_tab_though_a_rank_is_stuck(kernel, on):
    on("table = {'a': 1}\nadd = jax.jit(lambda x: x.sum())\nrows = jt.shard(np.ones(2))\nadd(rows);")
    on(
        "def step(size=7):\n    assert jax.process_index() == 0\n    return float(add(rows))\nstep()",
        fails=True,
    )
    assert kernel.client.complete("table.setd", reply=True, timeout=240)["content"]["status"] == "ok"
    assert "42" in on("%debug", typing=["p size * 6", "q"]).text
    cell = on("breakpoint()\nprint('went on')", typing=["q"], fails=True)
    assert ("stopped with `q`" in cell.error, "BdbQuit" in cell.error, "went on" in cell.text) == (
        True,
        False,
        False,
    )


def test_only_one_rank_displays(on):
    cell = on("from IPython.display import HTML\nif jax.process_index(): display(HTML('<i>1</i>'))")
    assert [data["text/html"] for _, data in final_outputs([cell])[0]] == ["<i>1</i>"]


def test_a_restarted_kernel_finds_its_session_and_run_all_can_end_in_close(tmp_path):
    (tmp_path / "below").mkdir()
    with Kernel(tmp_path) as kernel:
        said = []
        for _ in range(2):
            kernel.run("%load_ext jaxtrain_nb")
            said.append(kernel.run("%jaxtrain on").text)
            kernel.run("import os, jaxtrain_nb as jt\nrank = os.getpid()")
            if len(said) == 1:
                kernel.manager.restart_kernel(now=True)
                kernel.client.wait_for_ready(timeout=120)
        assert said[1].startswith(said[0] + "It has the variables from before the restart.")
        name = said[0].split()[5].rstrip(",")
        for _ in range(2):
            for cell in ("%jaxtrain on", "%cd below", "%cd below"):
                kernel.run(cell)
            assert kernel.run("import os\nos.path.basename(os.getcwd())").text == "'below'"
            assert "cells run in the notebook again" in kernel.run(f"jt.session({name!r}).close()").text
            assert kernel.value("__import__('os').getpid()") == kernel.pid


def test_the_advice_for_an_ended_session_works(kernel):
    kernel.run("%jaxtrain on --session ended-under-on")
    kernel.run("1")
    kernel.run("%jaxtrain cancel ended-under-on")
    advice = kernel.run("1", fails=True).error.split("`")[-2]
    kernel.run(advice)
    assert kernel.run("1 + 1").text == "2"
    kernel.run("jt.session('ended-under-on').close()")
