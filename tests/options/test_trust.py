"""A `jaxtrain.toml` that another user owns."""

import os
import re

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.local.backend import LocalBackend
from jaxtrain_nb.notebook import warming
from jaxtrain_nb.options import config


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """Only root can give a file away, so another user pretends to be a third."""
    path = tmp_path / "jaxtrain.toml"
    path.write_text(f'[profiles.default]\nnodes = 3\nenv = {{JAXTRAIN_TRUSTED_FILES = "{path}"}}')
    if os.geteuid() == 0:
        os.chown(path, 54321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "config" / "jaxtrain").mkdir(parents=True)
    return path


def test_it_is_refused_by_name_and_nothing_is_warmed_up(theirs, monkeypatch):
    warmed = []
    monkeypatch.setattr(LocalBackend, "warm_up", warmed.append)
    warming._warm_up()
    assert not warmed
    monkeypatch.setenv("JAXTRAIN_TRUSTED_FILES", "../jaxtrain.toml")
    with pytest.raises(jt.SubmitError, match=re.escape(f"{theirs} belongs to")):
        jt.submit(int)


@pytest.mark.parametrize("how", ["variable", "command", "config folder"])
def test_it_can_be_trusted_on_purpose(theirs, monkeypatch, how):
    if how == "variable":
        monkeypatch.setenv("JAXTRAIN_TRUSTED_FILES", f"/elsewhere{os.pathsep}{theirs}")
    elif how == "command":
        with pytest.raises(jt.SubmitError) as refused:
            config.resolve({})
        assert os.system(str(refused.value).split("`")[1]) == 0
    else:
        theirs.rename(theirs.parent / "config" / "jaxtrain" / theirs.name)
    assert config.resolve({}).nodes == 3


def test_a_link_of_ones_own_does_not_hide_the_owner(theirs):
    (theirs.parent / "work" / theirs.name).symlink_to(theirs)
    with pytest.raises(jt.SubmitError, match="belongs to"):
        config.resolve({})
