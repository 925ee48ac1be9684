"""Deleting one cell of a session."""

import os
from pathlib import Path

from jaxtrain_nb.history.journal import Journal, Reader


def files_with(text):
    files = (path for path in Path(os.environ["JAXTRAIN_HOME"]).rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


def test_a_deleted_cell_leaves_no_output_and_the_session_goes_on(kernel, ranks):
    ranks("kept = 5\nprint('stays'.upper() * 2)")
    ranks("print('\"é', 'goes'.upper() * 2)", "--out deleted")
    ranks("print('later')", "--out later")
    session = Journal.find(kernel.session)
    assert files_with("GOESGOES")
    kernel.run("deleted.delete()")
    assert files_with("GOESGOES") == []
    assert {session.folder in path.parents for path in files_with("STAYSSTAYS")} == {False}
    assert "gap" not in {event.kind for event in Reader(session).read()}
    assert kernel.value("list(later.logs(0))") == ["later"]
    assert ranks.value("kept") == 5
