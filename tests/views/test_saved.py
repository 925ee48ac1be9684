"""The notebook that papermill leaves, and the page that nbconvert makes of it."""

import base64
import io
import json
import random
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import nbformat
import papermill
import pytest
from nbconvert import HTMLExporter
from PIL import Image

from .streams import Stream

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
CELLS = {
    "setup": "%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt",
    "trained": (
        "%%jaxtrain --nodes 2\n"
        "import PIL.Image\n"
        "for step in range(300):\n"
        "    jt.report(step=step, total_steps=300, loss=1 / (step + 1))\n"
        "    print('line', step)\n"
        "display(PIL.Image.new('RGB', (8, 8), 'red'))"
    ),
    "detached": "%%jaxtrain --detach --out later\nimport time\ntime.sleep(0.5)\nprint('the last words')",
    "waited": "later.wait();",
    "worst": "jt.attach(jt.jobs()[-1].name)",
    "attached": "jt.attach('changed')",
    "compared": "jt.compare(later, jt.jobs()[-1])",
    "listed": "%jaxtrain jobs",
    "form": "def train(lr=0.1): pass\njt.launcher(train, nodes=3)",
    "failed": "%%jaxtrain\nraise ValueError('bad shape')",
}


def worst_case():
    """A job that is as large as can be in every way, and full of markup and of text that JSON inflates."""
    noise = random.Random(0)
    text = HOSTILE + '"&😀\n\ud800' * 3000
    line = text.replace("\n", "")
    stream = Stream(HOSTILE, nodes=8, retries=9, arguments={HOSTILE: HOSTILE}).begin()
    stream.journal.amend(created=1.0)
    stream.report(0, range(600), **{f"{n} {line[:200]}": lambda _: noise.random() for n in range(70)})
    stream.print(0, [line] * 50)
    Image.frombytes("RGB", (500, 500), noise.randbytes(750_000)).save(png := io.BytesIO(), "PNG")
    for _ in range(4):
        stream.add(0, "display", mime="image/png", content=base64.b64encode(png.getvalue()).decode())
    stream.add(0, "display", mime="image/png", content=f'">{HOSTILE}')
    for attempt in range(1, 11):
        stream.add(0, "warning", attempt, message=f"{attempt} {text}")
        stream.add(0, "failure", attempt, cause="exception", message=line, traceback=text)
    stream.add(0, "display", 10, mime="text/plain", content=text)
    stream.add(0, "changed", 10, names=[line[:500]] * 50)
    stream.end("failed", attempt=10)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("papermill")
    cells = [nbformat.v4.new_code_cell(source, id=name) for name, source in CELLS.items()]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / "in.ipynb")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXTRAIN_HOME", str(folder / "home"))
        worst_case()
        stream = Stream("changed", nodes=1).begin()
        stream.add(0, "changed", names=["rate"])
        stream.add(0, "display", mime="text/plain", content="<b>42</b>")
        stream.add(0, "failure", cause="exception", message="raised OSError", traceback="Traceback: disk")
        stream.end("failed")
        with pytest.raises(papermill.PapermillExecutionError, match="bad shape"):
            papermill.execute_notebook(
                folder / "in.ipynb", folder / "out.ipynb", cwd=folder, progress_bar=False
            )
    return nbformat.read(folder / "out.ipynb", 4)


def outputs(notebook, name):
    return next(cell.outputs for cell in notebook.cells if cell.id == name)


class Page(HTMLParser):
    """A cell's first output: its tags, its text, and its images by kind."""

    def __init__(self, notebook, name):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed(outputs(notebook, name)[0].data["text/html"])

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}
        if tag == "img":
            kind, content = re.fullmatch(r"data:image/(.+);base64,(.+)", dict(attributes)["src"]).groups()
            self.images.setdefault(kind, []).append(base64.b64decode(content))

    def handle_data(self, data):
        self.text += data


def test_a_job_leaves_its_final_status_charts_images_and_log_tail(saved):
    page = Page(saved, "trained")
    assert len(outputs(saved, "trained")) == 1
    for words in ("Succeeded", "step 300 of 300", "loss 0.003333", "line 299", "580 earlier lines"):
        assert words in page.text
    (chart,) = page.images["svg+xml"]
    assert "200" in [label.text for label in ElementTree.fromstring(chart).iterfind(".//{*}text")]
    assert Image.open(io.BytesIO(page.images["png"][0])).size == (8, 8)


def test_a_detached_jobs_cell_catches_up_when_a_later_cell_ends(saved):
    page = Page(saved, "detached")
    assert "Succeeded" in page.text and "the last words" in page.text


def test_a_failure_leaves_its_cause_and_traceback(saved):
    page = Page(saved, "failed")
    assert "Rank 0 raised ValueError: bad shape" in page.text
    (error,) = (each for each in outputs(saved, "failed") if each.output_type == "error")
    assert (page.text + "".join(error.traceback)).count("raise ValueError('bad shape')") == 1


def test_a_failure_that_no_cell_raises_has_its_traceback_in_the_view(saved):
    assert "Traceback: disk" in Page(saved, "attached").text


def test_the_view_names_what_the_job_changed_and_shows_the_last_value(saved):
    assert "The job changed rate." in (page := Page(saved, "attached")).text
    for words in ("job.pull()", "<b>42</b>"):
        assert words in page.text
        assert words in outputs(saved, "attached")[0].data["text/plain"]


@pytest.mark.parametrize("name", ["worst", "compared", "listed"])
def test_the_worst_job_adds_under_200_kb_and_its_text_stays_text(saved, name):
    cell = next(cell for cell in saved.cells if cell.id == name)
    assert len(nbformat.writes(nbformat.v4.new_notebook(cells=[cell])).encode()) < 200_000
    page = Page(saved, name)
    assert HOSTILE in page.text
    assert not page.tags & {"script", "onerror", "svg"}


def test_large_images_are_made_smaller(saved):
    assert len(Page(saved, "worst").images["jpeg"]) == 2


def test_the_launcher_leaves_its_line(saved):
    assert "%%jaxtrain --nodes 3" in Page(saved, "form").text


def test_no_output_depends_on_a_widget(saved):
    assert "widget-view" not in json.dumps(saved.cells)
    assert "anywidget" not in json.dumps(saved.metadata)


def test_nbconvert_shows_the_same(saved):
    html, _ = HTMLExporter().from_notebook_node(saved)
    for piece in ("Succeeded", "line 299", "data:image/svg+xml;base64,", "bad shape"):
        assert piece in html
    assert "<script>alert" not in html
