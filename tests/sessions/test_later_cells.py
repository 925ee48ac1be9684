"""What a session's earlier cells must not hide, or lose."""

STEP = """
@jax.jit
def step(w, x):
    return w - 0.1 * jax.grad(lambda w: ((x @ w - 1) ** 2).mean())(w)
w = jnp.zeros(3)
"""
LOOP = "for batch in np.ones((5, 8, 3), np.float32):\n    w = step(w, {})"


def test_each_cell_that_forgets_to_shard_is_warned_and_no_other(ranks):
    ranks(STEP)
    batches = ["jt.shard(batch)", "jt.shard(batch)", "batch", "jt.shard(batch)", "batch"]
    warned = ["never exchanged" in ranks(LOOP.format(each)).text for each in batches]
    assert warned == [False, False, True, False, True]
    assert "Warning" not in ranks("show = jax.jit(lambda w: w + 1)\nfor _ in range(5): show(w)").text


def test_batches_keep_their_place_in_new_workers(ranks):
    ranks("add = jax.jit(lambda x: x.sum())\nrows = jt.batches(np.arange(12), 2)\nadd(next(rows))")
    ranks("again = jt.shard(np.arange(2))\nbefore = os.getpid()")
    ranks("def fail():\n    assert jax.process_index() == 0\n    float(add(again))\nfail()", fails=True)
    assert ranks.value("os.getpid() != before, [int(add(each)) for each in rows]") == (
        True,
        [5, 9, 13, 17, 21],
    )


def test_batches_go_on_after_an_interrupt_inside_them(kernel):
    kernel.run(
        """
import numpy as np
class Rows:
    def __len__(self): return 6
    def __getitem__(self, index):
        if index == 2 and Rows.is_armed:
            Rows.is_armed = False
            raise KeyboardInterrupt
        return index
Rows.is_armed = False
rows, seen = jt.batches(Rows(), 1), []
Rows.is_armed = True
for _ in range(2):
    try:
        for each in rows: seen.append(int(each[0]))
    except KeyboardInterrupt:
        seen.append('stop')
"""
    )
    assert kernel.value("seen") == [0, 1, "stop", 2, 3, 4, 5]


def test_a_misspelt_name_gets_a_suggestion(kernel, ranks):
    ranks("weights = 1")
    assert "Did you mean `weights`?" in kernel.run("handle.pull('wieghts')", fails=True).error
