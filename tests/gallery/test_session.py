"""session.ipynb."""

import pytest

from .running import run_notebook

pytestmark = pytest.mark.timeout(1500)


def test_session(gallery, tmp_path):
    try:
        gallery.corpora.BytePairs()
    except gallery.downloads.DataError as error:
        pytest.skip(str(error))
    read = ["before", "after", "reached", "sample", "held['bytes']['weights']", "'weights' in globals()"]
    run = run_notebook("session", tmp_path, read=read, steps=2, context=16, sample_tokens=3)

    assert run["after"] < run["before"]
    assert run["reached"] == 6
    assert "Rank 1 raised KeyError: 'los'" in run.printed
    assert len(run["sample"]) > len("A class definition")
    first, second = run["held['bytes']['weights']"]
    assert first == second > 0
    assert not run["'weights' in globals()"]
