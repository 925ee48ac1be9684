"""Makes the pictures in docs/images from a real run of notebooks/mnist.ipynb in JupyterLab.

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
from tests.widgets.streams import replay

ROOT = Path(__file__).parents[1]
WIDE, NARROW = 1060, 470
STYLE = """
:root { --jp-ui-font-family: Inter, system-ui, sans-serif !important; }
.jp-cell-toolbar, .jp-Collapser { visibility: hidden; }
.jp-Notebook .jp-Cell { outline: none !important; box-shadow: none !important; }
"""
# The pictures that the docs show, by scene and theme.
PUBLISHED = {
    ("running", "light"): "dashboard.png",
    ("failed", "dark"): "dashboard-failed.png",
    ("compare", "light"): "dashboard-compare.png",
}
TRAIN = "%%jaxtrain --nodes 4 --name mnist --out job\ntrain(learning_rate=1e-3, epochs=12)"
FAIL = """%%jaxtrain --nodes 2 --name wrong-shape
def train():
    model = CNN(nnx.Rngs(0))
    return model(train_set["image"][:8, :20, :20])"""
SWEEP = """sweep = [jt.submit(train, (rate, 3), name="sweep", nodes=1).wait() for rate in (1e-4, 1e-3, 1e-2)]
jt.compare(sweep)"""


class Camera:
    def __init__(self, notebook: Notebook, review: Path | None) -> None:
        self._notebook, self._review = notebook, review
        notebook.page.add_style_tag(content=STYLE)
        self.resize(WIDE)

    def resize(self, width: int) -> None:
        self._notebook.page.set_viewport_size({"width": width, "height": 1600})

    def take(self, scene: str, theme: str, subject: Locator) -> None:
        paths = [ROOT / "docs" / "images" / PUBLISHED[scene, theme]] if (scene, theme) in PUBLISHED else []
        paths += [self._review / f"{scene}-{theme}.png"] if self._review else []
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            image = Image.open(io.BytesIO(subject.screenshot())).convert("RGB")
            image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
                path, optimize=True
            )


def first_cells() -> list[str]:
    """The notebook's code, up to its first job."""
    cells = nbformat.read(ROOT / "notebooks" / "mnist.ipynb", 4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    return sources[: next(index for index, source in enumerate(sources) if source.startswith("%%jaxtrain"))]


def photograph(notebook: Notebook, review: Path | None) -> None:
    camera = Camera(notebook, review)
    for source in [f"import sys; sys.path.insert(0, {str(ROOT / 'notebooks')!r})", *first_cells()]:
        notebook.run(source)

    training = notebook.start(TRAIN)
    expect(training.get_by_role("progressbar")).to_have_attribute(
        "aria-valuenow", re.compile(r"^[6-9]\d$"), timeout=900_000
    )
    camera.take("running", "light", training)
    notebook.finish(training)
    scenes = {"finished": training}
    scenes["failed"] = notebook.start(FAIL).locator(".card")
    expect(scenes["failed"].locator(".cause")).to_be_visible()
    scenes["compare"] = notebook.start(SWEEP).locator(".card")
    expect(scenes["compare"].locator(".chart").first).to_be_visible(timeout=900_000)
    if review:
        replay(jt.attach("mnist"), "mnist-replayed", 256)
        scenes["many"] = notebook.start("jt.attach('mnist-replayed')").locator(".card")
        scenes["jobs"] = notebook.start("%jaxtrain jobs").locator(".card")
        scenes["launcher"] = notebook.start("jt.launcher(train)").locator(".widget-vbox").first

    for theme in ("light", "dark"):
        notebook.set_theme(theme.capitalize())
        for scene, subject in scenes.items():
            camera.take(scene, theme, subject)
    camera.resize(NARROW)
    for scene, subject in scenes.items():
        camera.take(f"narrow-{scene}", "dark", subject)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--review", type=Path, help="also put every scene here, in both themes and narrow")
    review = parser.parse_args().review
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXTRAIN_HOME"] = f"{folder}/home"
        with running_lab(Path(folder), scale=1.5) as lab:
            photograph(lab.open("mnist.ipynb"), review)


if __name__ == "__main__":
    main()
