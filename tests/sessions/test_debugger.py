import os
import subprocess
import sys

import jaxtrain_nb as jt

STOPS = """
x, mine = jt.shard(np.arange(8.0)), 10 + jax.process_index()
float(x.sum())
def look(scale):
    breakpoint()
    whole = float(x.sum())
    return whole * scale
look(mine)"""


def both_stop(kernel, cell, lines):
    """Switches to the other rank once that has stopped too."""
    kernel.has_stdin = True
    request = kernel.start(cell)

    def prompt():
        return kernel.client.get_stdin_msg(timeout=240)["content"]["prompt"]

    for rank in (0, 1):
        while prompt() != f"(rank {rank}) ":
            kernel.client.input(f"rank {rank}")
        kernel.client.input(lines[rank])
    for line in lines[2:]:
        prompt()
        kernel.client.input(line)
    return kernel.finish(request)


def test_one_prompt_serves_all_ranks_and_steps_them_together(kernel, ranks):
    lines = [
        "p scale * 100",
        "p scale * 100",
        "p x.sum()",
        "p x.addressable_data(0)",
        "n",
        "p whole + 0.5",
        "l",
        "c",
    ]
    cell = both_stop(kernel, f"%%jaxtrain --session {kernel.session}{STOPS}", lines)
    assert cell.error_name is None, cell.error
    for shown in (
        "1000\n",
        "1100\n",
        "That needs the other ranks",
        "[4., 5., 6., 7.]",
        "28.5",
        "def look(scale):",
    ):
        assert shown in cell.text
    assert kernel.value("[_job.result(0), _job.result(1)]") == [280, 308]


def test_a_peer_waits_for_a_rank_that_is_debugged_alone(kernel, ranks):
    ranks("import pdb\nx = jt.shard(np.ones(2))\nfloat(x.sum())")
    cell = "if jax.process_index():\n    pdb.set_trace()\nfloat(x.sum())"
    shown = ranks(cell, "--stall-timeout 2s", typing=["time.sleep(3)", "rank 0", "rank 7", "w", "c"])
    assert set(shown.prompts) == {"(rank 1) "}
    assert "Rank 0 has not stopped" in shown.text
    assert "jaxtrain_nb" not in shown.text
    assert kernel.value("_job.result()") == 2


def test_with_nobody_to_answer_it_warns_and_carries_on(kernel, ranks):
    cell = ranks("for n in range(3):\n    breakpoint()\nn")
    assert cell.text.count("was passed, since nobody was there to answer") == 1
    assert kernel.value("_job.result()") == 2
    ranks("1 / 0", fails=True)
    assert "The debugger was not opened" in kernel.run("%jaxtrain debug").text


def test_a_detached_job_passes_its_breakpoint():
    job = jt.submit(lambda: breakpoint() or "passed")
    for _ in job.updates(attend=False):
        pass
    assert (job.result(), "nobody was there" in job.state().warnings[0]) == ("passed", True)


def test_debug_opens_the_rank_that_is_asked_for(kernel, ranks):
    ranks("1")
    assert "nothing to debug" in kernel.run("%jaxtrain debug", fails=True).error
    ranks("def f(v):\n    return jnp.ones(2) + jnp.ones(v)\nf(3 + jax.process_index())", fails=True)
    cell = kernel.run("%jaxtrain debug --rank 1", typing=["p v * 11", "q"])
    assert (cell.prompts, "44\n" in cell.text) == (["(rank 1) "] * 2, True)


def test_pdb_opens_a_plain_jobs_failure(kernel):
    cell = kernel.run(
        "%%jaxtrain --pdb\ndef main(n=6):\n    1 / (n - 6)", typing=["p n * 7", "c"], fails=True
    )
    assert "-> 1 / (n - 6)" in cell.text
    assert "42\n" in cell.text
    assert "ZeroDivisionError" in cell.error


def test_it_prompts_in_a_terminal(tmp_path):
    (tmp_path / "train.py").write_text(
        "import gc\ngc.set_threshold(1)\nn = 6\nbreakpoint()\nprint('n is', n)\n"
    )
    command = [sys.executable, "-m", "jaxtrain_nb", "run", "train.py"]
    shown = subprocess.run(
        command, cwd=tmp_path, input="n = 7\nc\n", capture_output=True, text=True, env=os.environ
    )
    assert (shown.returncode, "(rank 0) " in shown.stdout, "n is 7" in shown.stdout) == (0, True, True)
