"""A pod's log."""

import io

from jaxtrain_nb.node.hosts.pod.pod_log import PodLog
from jaxtrain_nb.node.writer import RecordWriter
from jaxtrain_nb.protocol.events import decode
from jaxtrain_nb.protocol.records import Output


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
