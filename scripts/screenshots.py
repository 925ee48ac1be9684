"""Makes docs/images/dashboard.png from a real run of notebooks/mnist.ipynb in JupyterLab.

    .venv/bin/python -m scripts.screenshots [--review FOLDER]

It needs chromium on PATH, and looks best with the Inter font (Debian: fonts-inter).
"""

import argparse
import io
import os
import re
import tempfile
from pathlib import Path

import nbformat
from PIL import Image
from playwright.sync_api import Locator, expect

import jaxtrain_nb as jt
from tests.browser.lab import Notebook, running_lab
from tests.views.streams import replay

ROOT = Path(__file__).parents[1]
WIDE, NARROW = {"width": 1060, "height": 1600}, {"width": 470, "height": 1600}
TRAINING_MS = 900_000
STYLE = """
:root { --jp-ui-font-family: Inter, system-ui, sans-serif !important; }
.jp-cell-toolbar, .jp-Collapser { visibility: hidden; }
.jp-Notebook .jp-Cell { outline: none !important; box-shadow: none !important; }
"""
TRAIN = "%%jaxtrain --nodes 4 --name mnist --out job\ntrain(learning_rate=1e-3, epochs=20)"
FAIL = """%%jaxtrain --nodes 2 --name wrong-shape
def train():
    model = CNN(nnx.Rngs(0))
    return model(train_set["image"][:8, :20, :20])"""
SWEEP = """sweep = [jt.submit(train, (rate, 3), name="sweep", nodes=1).wait() for rate in (1e-4, 1e-3, 1e-2)]
jt.compare(sweep)"""
# Each scene's cell, and what to photograph in it.
SCENES = {
    "failed": (FAIL, ".card:has(.cause)"),
    "compare": (SWEEP, ".card"),
    "many": ("jt.attach('mnist-replayed')", ".card"),
    "jobs": ("%jaxtrain jobs", ".card"),
    "launcher": ("jt.launcher(train)", ".widget-vbox"),
}


def take(subject: Locator, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.open(io.BytesIO(subject.screenshot())).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(path, optimize=True)


def first_cells() -> list[str]:
    """The notebook's code, up to its first job."""
    cells = nbformat.read(ROOT / "notebooks" / "mnist.ipynb", 4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    return sources[: next(index for index, source in enumerate(sources) if source.startswith("%%jaxtrain"))]


def photograph_training(notebook: Notebook) -> Locator:
    notebook.page.add_style_tag(content=STYLE)
    notebook.page.set_viewport_size(WIDE)
    for source in [f"import sys; sys.path.insert(0, {str(ROOT / 'notebooks')!r})", *first_cells()]:
        notebook.run(source)
    cell = notebook.start(TRAIN)
    well_along = re.compile(r"^[4-9]\d$")
    expect(cell.get_by_role("progressbar")).to_have_attribute(
        "aria-valuenow", well_along, timeout=TRAINING_MS
    )
    take(cell, ROOT / "docs" / "images" / "dashboard.png")
    return cell


def photograph_the_rest(notebook: Notebook, training: Locator, folder: Path) -> None:
    notebook.set_theme("Dark")
    take(training, folder / "running-dark.png")
    replay(jt.attach("mnist").wait(), "mnist-replayed", 256)
    scenes = {"finished": training}
    for scene, (source, selector) in SCENES.items():
        scenes[scene] = notebook.start(source).locator(selector).first
        expect(scenes[scene]).to_be_visible(timeout=TRAINING_MS)
    for theme, size, name in (("Light", WIDE, "light"), ("Dark", WIDE, "dark"), ("Dark", NARROW, "narrow")):
        notebook.set_theme(theme)
        notebook.page.set_viewport_size(size)
        for scene, subject in scenes.items():
            take(subject, folder / f"{scene}-{name}.png")
        take(notebook.sidebar(), folder / f"sidebar-{name}.png")
        notebook.hide_sidebar()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--review", type=Path, help="also put other scenes here, in both themes and narrow")
    review = parser.parse_args().review
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXTRAIN_HOME"] = f"{folder}/home"
        with running_lab(Path(folder), scale=1.5) as lab:
            notebook = lab.open("mnist.ipynb")
            training = photograph_training(notebook)
            if review:
                photograph_the_rest(notebook, training, review)


if __name__ == "__main__":
    main()
