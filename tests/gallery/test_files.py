"""The gallery as files: what is committed, what `jaxtrain examples` copies, and nbmake."""

import re
import shutil
import subprocess
import sys

import nbformat
import pytest

from jaxtrain_nb.cli.examples import GalleryError, copy_gallery

from .running import NOTEBOOKS

NAMES = sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))


def tagged(name, tag):
    cells = nbformat.read(NOTEBOOKS / name, as_version=4).cells
    (source,) = (cell.source for cell in cells if tag in cell.metadata.get("tags", ()))
    return source


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_valid_and_has_no_outputs_or_dead_links(name):
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    nbformat.validate(notebook)
    assert [
        cell.source for cell in notebook.cells if cell.get("outputs") or cell.get("execution_count")
    ] == []
    links = {link for cell in notebook.cells for link in re.findall(r"\]\((\w+\.ipynb)\)", cell.source)}
    assert links <= set(NAMES)
    if name == "index.ipynb":
        assert links == set(NAMES) - {name}


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"index.ipynb", "cluster.ipynb", "ray_data.ipynb"}))
def test_a_notebook_moves_to_a_cluster_by_the_same_parameters(name):
    parameters = set(re.findall(r"(?m)^(\w+) =", tagged(name, "parameters")))
    assert {"backend", "nodes", "options", "data_dir", "output_dir"} <= parameters


def test_the_gpt2_notebooks_show_the_same_model():
    assert len({tagged(f"{name}.ipynb", "gpt-model") for name in ("gpt2", "gpt2_finetune", "session")}) == 1


def test_copying_again_restores_what_is_missing(tmp_path):
    folder = tmp_path / "new" / "gallery"
    copied = copy_gallery(folder)
    assert {*NAMES, "downloads.py"} <= {path.name for path in copied}
    assert not (folder / "conftest.py").exists()

    (folder / "mnist.ipynb").unlink()
    assert copy_gallery(folder) == copied
    assert all(path.read_bytes() == (NOTEBOOKS / path.name).read_bytes() for path in copied)


@pytest.mark.parametrize(
    "occupy",
    [lambda path: path.write_text("mine"), lambda path: path.mkdir(), lambda path: path.symlink_to("gone")],
)
def test_nothing_is_copied_over_a_users_file(tmp_path, occupy):
    occupy(tmp_path / "mnist.ipynb")
    before = (tmp_path / "mnist.ipynb").lstat()
    with pytest.raises(GalleryError, match=r"its own mnist\.ipynb, so nothing was copied"):
        copy_gallery(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mnist.ipynb"]
    assert (tmp_path / "mnist.ipynb").lstat() == before


def test_a_file_is_no_folder_to_copy_to(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(GalleryError, match="Choose a folder"):
        copy_gallery(tmp_path / "file")


def test_nbmake_skips_only_what_is_out_of_reach(tmp_path):
    for name in ("conftest.py", "downloads.py"):
        shutil.copy(NOTEBOOKS / name, tmp_path)
    fetch = "import downloads, pathlib\ndownloads.fetch({!r}, pathlib.Path('data', 'file'), '')"
    sources = {
        "cluster": "1 / 0",
        "unreachable": fetch.format((tmp_path / "missing").as_uri()),
        "corrupt": fetch.format((tmp_path / "conftest.py").as_uri()),
    }
    for name, source in sources.items():
        cells = [nbformat.v4.new_code_cell(source)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / f"{name}.ipynb")

    command = [sys.executable, "-m", "pytest", "--nbmake", "-ra", "."]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 2 skipped" in said
    assert "FAILED corrupt.ipynb" in said
    assert re.search(r"SKIPPED .* cannot be downloaded", said)
