"""What stands above every backend's pipe, and the backend of CONTRIBUTING.md."""

import subprocess
import sys
import types
from dataclasses import replace

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.base import Pipe
from jaxtrain_nb.backends.sessions.cell_pipe import CellPipe
from jaxtrain_nb.history.journal import Journal, Reader
from jaxtrain_nb.history.record import JobRecord, new_id
from jaxtrain_nb.history.state import JobState
from jaxtrain_nb.node.messages import Hello, Located, Message
from jaxtrain_nb.protocol import blobs
from jaxtrain_nb.protocol.events import Event, decode
from jaxtrain_nb.protocol.records import InCell, Output, Stack
from jaxtrain_nb.protocol.requests import Cancel

from .. import contract
from ..manual import ROOT, blocks
from ..waiting import wait_for_line

CONTENT = b"0123456789"
BLOB = blobs.describe([CONTENT], "result")


class Flaky(Pipe):
    transmit = put = read = None

    def __init__(self, *downloads):
        with Journal.create(JobRecord("flaky", new_id("flaky"), "local", 2, 0)) as self.journal:
            self.downloads = list(downloads)

    def get(self, rank, blob):
        if isinstance(download := self.downloads.pop(0), Exception):
            yield CONTENT[:3]
            raise download
        yield download


@pytest.mark.parametrize("bad", [CONTENT[:-1], b"", b"0123456780", jt.BackendError("The line was cut.")])
def test_a_bad_download_is_fetched_again_and_never_kept(empty_home, bad):
    pipe = Flaky(bad, bad, bad, bad, CONTENT)
    with pytest.raises(
        jt.BackendError, match=r"Rank 0's result of job flaky could not be fetched: .*(arrived|cut)"
    ):
        pipe.fetch(0, BLOB)
    assert pipe.fetch(0, BLOB).read_bytes() == CONTENT
    assert pipe.fetch(1, BLOB).read_bytes() == CONTENT, "the same bytes are fetched once"


def test_a_name_from_a_node_stays_inside_the_jobs_folder(empty_home):
    pipe = Flaky(CONTENT)
    assert pipe.fetch(0, replace(BLOB, name="../../../x", digest=None)).parent == pipe.journal.rank_folder(0)


def test_a_cell_gets_every_record_that_is_written_while_it_reads(empty_home, tmp_path):
    with Journal.create(JobRecord("lm", new_id("lm"), "local", 1, 0)) as session:
        pass
    with Journal.create(JobRecord("cell", new_id("cell"), "local", 1, 0)) as cell:
        pass
    said = [Output("stdout", f"{number}\n") for number in range(1500)]
    inner = [Event("rank-0", seq, 0, 0, 1, each).encode().decode() for seq, each in enumerate(said)]
    outer = [Event("r0", seq, 0, 0, 1, InCell(cell.record.id, line)) for seq, line in enumerate(inner)]
    (tmp_path / "records").write_bytes(b"".join(event.encode() for event in outer))
    session.stream("r0").touch()
    running = types.SimpleNamespace(journal=session, refresh=lambda: JobState(session.record), problem=None)
    pipe = CellPipe(cell, running)
    pipe.deliver = lambda ready: True

    with subprocess.Popen(["dd", f"if={tmp_path}/records", f"of={session.stream('r0')}", "bs=3"]) as writer:
        while writer.poll() is None:
            pipe.read(1)
    pipe.read(1)
    assert [event.data for event in Reader(cell).read()] == said


def test_messages_come_back_as_they_were():
    for message in (Hello("token", 3, attempt=2), Located(Stack("here", "é", True))):
        assert Message.decode(message.encode()) == message


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"[]",
        b"{}",
        b'{"op":"eval"}',
        b'{"op":"hello","token":1,"rank":0}',
        b"[" * 9999,
        Cancel(id="1").encode(),
    ],
)
def test_anything_else_is_not_a_message(line):
    with pytest.raises(ValueError):
        Message.decode(line)


@pytest.mark.parametrize("said", ['"kind":"later","data":{"a":1}', '"kind":"output","data":{"text":5}'])
def test_a_record_that_cannot_be_understood_keeps_its_place(said):
    event = decode(f'{{"jaxtrain":1,"source":"a","seq":4,"time":0,"rank":0,"attempt":1,{said}}}'.encode())
    assert (type(event.data).__name__, event.next_seq, decode(event.encode())) == ("Unknown", 5, event)


def test_the_backend_of_the_contributing_page_works(monkeypatch, empty_home):
    module = types.ModuleType("jaxtrain_nb.backends.local")
    module.__package__ = "jaxtrain_nb.backends"
    exec(blocks(ROOT / "CONTRIBUTING.md", "py")[0], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    summing, hanging = (
        jt.submit(each, nodes=2) for each in (contract.sum_of_ranks, contract.one_rank_sleeps)
    )
    try:
        assert summing.result(1) == 3
        assert summing.state().ranks[1].blobs["result"].digest
        wait_for_line(hanging, "going to wait", ranks=2)
        assert "time.sleep(600)" in hanging.stacks()[1]
    finally:
        hanging.cancel()
    assert hanging.status == "cancelled"
