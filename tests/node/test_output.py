"""What a job prints and displays."""

import base64
import ctypes
import os
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

import jaxtrain_nb as jt
from jaxtrain_nb.history.lines import Assembler
from jaxtrain_nb.node.writer import OutputStream, RecordWriter
from jaxtrain_nb.protocol.events import decode
from jaxtrain_nb.protocol.masking import Mask


def test_every_kind_of_output_is_kept_in_order():
    def noisy():
        print("python")
        libc = ctypes.CDLL(None)
        libc.puts(b"native")
        subprocess.run(["echo", "child"], check=True)
        os.write(1, b"bad \xff\xfe bytes\n")
        print("nul \0, tab \t, separator \u2028 and return \r kept")
        print()
        print("é" * 3_000_000)
        sys.stdout.write("no newline")

    job = jt.submit(noisy).wait()
    assert list(job.logs()) == [
        "python",
        "native",
        "child",
        "bad \\xff\\xfe bytes",
        "nul \0, tab \t, separator \u2028 and return \r kept",
        "",
        "é" * 3_000_000,
        "no newline",
    ]


def test_images_and_figures_are_recorded():
    def draws():
        import matplotlib.pyplot as plt
        from IPython.display import HTML, Image, display

        plt.plot([1, 2])
        plt.show()
        display(Image(b"\x89PNG\r\n\x1a\nbytes", format="png"), HTML("<b>markup</b>"))
        plt.imshow([[1]])  # Left open, as at the end of a cell.

    job = jt.submit(draws).wait()
    images = [base64.b64decode(event.data.content) for event in job.state().displays]
    assert [image[:4] for image in images] == [b"\x89PNG"] * 3
    assert images[1].endswith(b"bytes")
    assert "HTML object" in "".join(job.logs())


class Lines(list):
    write = list.append

    def flush(self):
        pass


@given(st.lists(st.text("aé漢\r -", max_size=6) | st.just("key: s3cr3t-v4lue"), min_size=1), st.data())
def test_lines_survive_any_cutting_and_secrets_do_not(lines, data):
    raw = "".join(f"{line}\n" for line in lines).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(raw)))))
    records = Lines()
    writer = RecordWriter(records, 0)
    writer.mask = Mask({"MY_TOKEN": "s3cr3t-v4lue"})
    stream = OutputStream(writer, "stdout")
    for start, end in zip([0, *cuts], [*cuts, len(raw)], strict=True):
        stream.write(raw[start:end])
    stream.close()
    assembled = [line for _, line in Assembler().feed(map(decode, records))]
    assert assembled == [line.replace("s3cr3t-v4lue", "***") for line in lines]
