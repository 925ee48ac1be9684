"""The pod's end of the live pipe, and its log."""

import io
import os
import random
import threading

from jaxtrain_nb.node.hosts.pod import exec_server, record_copy
from jaxtrain_nb.node.hosts.pod.pod_log import PodLog
from jaxtrain_nb.node.writer import RecordWriter
from jaxtrain_nb.protocol import blobs
from jaxtrain_nb.protocol.events import decode
from jaxtrain_nb.protocol.records import Output
from jaxtrain_nb.protocol.settings import Placement

from .test_pieces import store_at


def test_a_request_of_any_kind_is_left_once_and_after_its_blob(tmp_path):
    pod = store_at(tmp_path / "pod")
    placement = Placement(0, "", str(pod.jobs / "one"), "", "")
    placement.inbox.mkdir(parents=True)
    blob, request = blobs.describe([b"value"]), b'{"op":"from-the-future","id":"a1","text":"\\u00e9"}\n'
    said = exec_server.Put(blob.size, blob.digest).encode() + b"value" + request
    exec_server.serve(pod, "one", io.BytesIO(said), io.BytesIO())
    assert blobs.BlobFolder(placement.received).path(blob.digest).read_bytes() == b"value"
    (left,) = placement.inbox.iterdir()
    assert left.read_bytes() == request
    left.unlink()
    exec_server.serve(pod, "one", io.BytesIO(request), answer := io.BytesIO())
    assert exec_server.Receipt.decode(answer.getvalue()).heard
    assert not list(placement.inbox.iterdir())


def test_a_follower_gets_every_record_once_while_the_files_change(tmp_path, monkeypatch):
    monkeypatch.setattr(record_copy, "_FILE_BYTES", 3000)
    copy, chance = record_copy.RecordCopy(tmp_path), random.Random(0)
    (stop, stopper), (source, sink) = os.pipe(), os.pipe()
    with open(stop, "rb") as incoming, open(sink, "wb") as outgoing, open(source, "rb") as received:
        copy.write(b"first\n")
        follower = threading.Thread(target=record_copy.follow, args=(tmp_path, 0, incoming, outgoing))
        follower.start()
        lines = filter(bytes.strip, received)
        try:
            assert next(lines) == b"first\n"
            for turn in range(60):
                batch = [
                    b"%d %s\n" % (turn, b"x" * chance.randrange(2000)) for _ in range(chance.randrange(8))
                ]
                for line in batch:
                    copy.write(line)
                assert [next(lines) for _ in batch] == batch
        finally:
            os.close(stopper)
            follower.join()
    assert len(list(tmp_path.iterdir())) == 16


def test_printed_text_is_shown_in_whole_lines_and_never_read_as_a_record():
    writer = RecordWriter(PodLog(log := io.BytesIO()), 0, source="job.0.a")
    writer.emit(Output("stdout", "one"))
    lookalike = log.getvalue().decode()
    for piece in (" line\r\n", "1%\r", "2%\r", "\n", lookalike):
        writer.emit(Output("stdout", piece))
    lines = log.getvalue().split(b"\n")[:-1]
    assert [event.seq for event in filter(None, map(decode, lines))] == list(range(6))
    assert [line.decode() for line in lines if not decode(line)] == [
        "one line",
        "2%",
        f" {lookalike.strip()}",
    ]
