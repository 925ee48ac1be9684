"""What stands above every backend's pipe, and the backend of CONTRIBUTING.md."""

import subprocess
import sys
import types
from dataclasses import replace

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.base import Pipe
from jaxtrain_nb.backends.sessions import format_1
from jaxtrain_nb.history import cells
from jaxtrain_nb.history.journal import Journal, Reader
from jaxtrain_nb.history.record import JobRecord, new_id
from jaxtrain_nb.node.messages import Hello, Located, Message
from jaxtrain_nb.protocol import blobs
from jaxtrain_nb.protocol.events import Event, decode
from jaxtrain_nb.protocol.records import InCell, Output, Stack, Submitted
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


def journal_of(name, **facts):
    with Journal.create(JobRecord(name, new_id(name), "local", 1, 0, **facts)) as journal:
        return journal


def said_by(job, *records):
    return [Event("r0", seq, 0, 0, 1, each, job) for seq, each in enumerate(records)]


def test_records_are_sorted_into_their_jobs_journals_and_those_of_unknown_jobs_dropped(empty_home):
    session = journal_of("lm", idle_timeout=1)
    cell, deleted = (journal_of(name, session=session.record.id) for name in ("cell", "deleted"))
    for each in (cell, deleted):
        cells.register(session, each)
    deleted.remove()
    namesake = journal_of("deleted")
    jobs = [None, cell.record.id, deleted.record.id, "a-strangers", "../../outside"]
    lines = [event.encode() for job in jobs for event in said_by(job, Output("stdout", str(job)))]
    assert cells.sort_out(session, map(decode, lines * 2)) == said_by(None, Output("stdout", "None")) * 2
    assert list(Reader(cell).read()) == said_by(None, Output("stdout", cell.record.id))
    assert not list(Reader(namesake).read())


def test_a_job_on_warm_nodes_is_found_by_its_first_record_and_cannot_choose_its_backend(empty_home):
    nodes = journal_of("warm", idle_timeout=1, is_warm=True)
    theirs = JobRecord("theirs", new_id("theirs"), "ssh", 1, 0, location={"hosts": "elsewhere"})
    events = said_by(theirs.id, Submitted(theirs.encode().decode()), Output("stdout", "hello"))
    cells.sort_out(nodes, events)
    found = Journal.find("theirs")
    assert (found.record.backend, found.record.location, found.was_found) == ("local", {}, True)
    assert len(list(Reader(found).read())) == 2
    found.remove()
    cells.sort_out(nodes, events)
    assert not Journal.find("theirs"), "a job that was deleted stays so"


def test_a_cell_of_format_1_gets_every_record_that_is_written_while_it_reads(empty_home, tmp_path):
    session, cell = journal_of("lm", idle_timeout=1), journal_of("cell")
    said = [Output("stdout", f"{number}\n") for number in range(1500)]
    inner = [InCell(cell.record.id, event.encode().decode()) for event in said_by(None, *said)]
    (tmp_path / "records").write_bytes(b"".join(event.encode() for event in said_by(None, *inner)))
    session.stream("r0").touch()
    reader = Reader(session)
    with subprocess.Popen(["dd", f"if={tmp_path}/records", f"of={session.stream('r0')}", "bs=3"]) as writer:
        while writer.poll() is None:
            format_1.copy_records(reader, cell)
    format_1.copy_records(reader, cell)
    assert [event.data for event in Reader(cell).read()] == said


def test_messages_come_back_as_they_were():
    for message in (Hello("token", 3, attempt=2), Located(Stack("here", "é", "compiling"))):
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
