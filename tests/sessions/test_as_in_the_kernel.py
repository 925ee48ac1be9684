"""A tutorial's cells show the same under `%jaxtrain on` as in the kernel."""

import pytest

from .. import bare_python
from ..kernel import Kernel
from .outputs import comparable, final_outputs

TUTORIAL = {
    "imports": "import jax, jax.numpy as jnp, numpy as np, pandas as pd, matplotlib.pyplot as plt\n"
    "from IPython.display import HTML, JSON, SVG, Latex, Markdown, clear_output, display",
    "a wide table": "table = pd.DataFrame(np.arange(36).reshape(3, 12) / 7).add_prefix('column ')\ntable",
    "the last value": "_.shape",
    "a styler": "table.style.highlight_max()",
    "markdown": "Markdown('# A *title*')",
    "html": "HTML('<b>bold</b>')",
    "a long list": "{'weights': list(range(40)), 'name': 'é'}",
    "a semicolon": "table;",
    "among lines": "for n in range(3):\n    print(n)\n    display(Latex(f'$x^{n}$'), JSON({'n': n}))",
    "a drawing": "SVG('<svg><circle r=\"4\"/></svg>')",
    "clearing": "for n in range(3):\n    clear_output(wait=True)\n    print('epoch', n)",
    "a handle": "handle = display('first', display_id=True)",
    "an update from a later cell": "handle.update(HTML('<i>second</i>'))",
    "a plot": "plt.plot([1, 2])\nplt.show()\nprint('drawn')\nplt.hist([1, 2]);",
    "time": "%%time\nweights = jnp.arange(4.0)\nweights.sum()",
    "time of a line": "%time total = float(weights.sum())",
    "timeit": "%%timeit -r 2\nweights.sum()",
    "capture": "%%capture caught\nprint('hidden')\ndisplay(HTML('<p>too</p>'))\ninside = 5",
    "what was captured": "caught.stdout, inside, caught.outputs[0].data['text/html']",
    "whos": "%whos DataFrame float",
    "who": "%who_ls int",
    "commands": "lines = !echo {inside} $total\nlines",
    "a file": "%%writefile note.txt\nhello",
    "env": "%env GREETING=hello",
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    def run(*first, last="pass"):
        with Kernel(tmp_path_factory.mktemp("tutorial"), JAX_PLATFORMS="cpu") as kernel:
            for cell in first:
                kernel.run(cell)
            outputs = final_outputs([kernel.run(cell) for cell in TUTORIAL.values()])
            kernel.run(last)
        return {name: list(map(comparable, each)) for name, each in zip(TUTORIAL, outputs, strict=True)}

    # The nodes lack IPython, pandas and matplotlib.
    python = bare_python.make(tmp_path_factory.mktemp("only-jax"))
    on = f"%jaxtrain on --session as-in-the-kernel --python {python}"
    return run(), run("%load_ext jaxtrain_nb", on, last="%jaxtrain delete as-in-the-kernel")


@pytest.mark.parametrize("name", TUTORIAL)
def test_the_outputs_are_equal(shown, name):
    in_the_kernel, on_the_ranks = shown
    assert on_the_ranks[name] == in_the_kernel[name]
    assert in_the_kernel[name] or name in ("imports", "a semicolon", "an update from a later cell", "capture")


def test_a_jobs_html_is_under_its_own_cell_and_in_no_other_view(kernel):
    body = "from IPython.display import HTML, clear_output\nfor n in range(3):\n"
    body += "    clear_output()\n    display(HTML(f'<marquee>{n}</marquee>'))"
    cell = kernel.run(f"%%jaxtrain --nodes 2 --view text --name with-html\n{body}")
    assert [data["text/html"] for kind, data in final_outputs([cell])[0] if kind != "stdout"] == [
        "<marquee>2</marquee>"
    ]
    for view in ("auto", "text"):
        assert "<marquee>" not in str(kernel.run(f"%jaxtrain attach with-html --view {view}").messages)


def test_a_job_is_timed_and_does_not_import_ipython_for_that(kernel, tmp_path):
    python = bare_python.make(tmp_path)
    cell = kernel.run(
        f"%%jaxtrain --view text --python {python}\n%%time\nimport sys\n'IPython' in sys.modules"
    )
    assert (cell.text.count("Wall time: "), kernel.value("_job.result()")) == (1, False)
