from importlib import import_module
from types import SimpleNamespace

import pytest

from .running import NOTEBOOKS


@pytest.fixture
def gallery(monkeypatch, tmp_path):
    """The modules beside the notebooks, with an empty data folder."""
    monkeypatch.syspath_prepend(NOTEBOOKS)
    monkeypatch.setenv("GALLERY_DATA", str(tmp_path / "data"))
    names = ("corpora", "downloads", "image_sets", "recordings", "squad", "token_files")
    return SimpleNamespace(**{name: import_module(name) for name in names})
