"""The small files of a job: what the released versions wrote opens, and a later format is refused."""

import json

import pytest

from jaxtrain_nb.backends.local.backend import Exited
from jaxtrain_nb.backends.machines.pipe import FolderCursor
from jaxtrain_nb.backends.pods.watching.reconciler import StopRequest
from jaxtrain_nb.backends.ray.following import RayCursor
from jaxtrain_nb.history.job_files import Closed, Found, Summary
from jaxtrain_nb.history.journal import Journal
from jaxtrain_nb.history.numbering import node_of
from jaxtrain_nb.history.record import JobRecord
from jaxtrain_nb.protocol.errors import JaxtrainError
from jaxtrain_nb.protocol.records import Status

_TIMES = {"started": 1.5, "ended": 2.5, "step": 3}
RELEASED = [
    ("exited.json", True, Exited()),
    ("closed.json", True, Closed()),
    ("known-as.json", "theirs", Found("theirs")),
    ("stop.json", {"time": 7.0, "deleted": True}, StopRequest(7.0, deleted=True)),
    ("ray-cursor.json", {"node": "ab", "segment": 1, "offset": 9, "state": None}, RayCursor("ab", 1, 9)),
    ("cursor.json", {"format": 1, "offsets": {"a": 4}, "attempt": 2}, FolderCursor({"a": 4}, attempt=2)),
    (
        "outcome.json",
        {"status": "succeeded", **_TIMES, "metrics": {"loss": 0.5}},
        Summary(Status.SUCCEEDED, **_TIMES, metrics={"loss": 0.5}),
    ),
    (
        "outcome.json",
        {"status": "failed", **_TIMES, "metrics": {}, "means": {}, "paused": True},
        Summary(Status.FAILED, **_TIMES, means={}, paused=""),
    ),
]


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path, JobRecord("small", "small-1", "local", 3, 0.0))


@pytest.mark.parametrize(("name", "written", "value"), RELEASED, ids=[each[0] for each in RELEASED])
def test_a_released_file_opens_and_a_later_one_is_refused(journal, name, written, value):
    path = journal.folder / name
    path.write_text(json.dumps(written))
    assert value.of(journal) == value
    value.save(journal)
    assert value.of(journal) == value
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"format": saved["format"] + 1}))
    with pytest.raises(JaxtrainError, match=f"{name} has format 2.*Upgrade jaxtrain-nb"):
        value.of(journal)


def test_a_released_numbering_of_the_nodes_opens(journal):
    (journal.folder / "ranks-1.json").write_text("[2,0,1]")
    assert [node_of(journal, rank) for rank in range(3)] == [1, 2, 0]


@pytest.mark.parametrize("text", ["", "{", "null", '{"status": "odd"}', '{"status": "failed", "step": "1"}'])
def test_a_damaged_summary_is_not_believed(journal, text):
    (journal.folder / Summary.FILE).write_text(text)
    assert Summary.of(journal) is None
