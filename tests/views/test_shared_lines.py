"""The text view shows once what several ranks print alike."""

import io
import math

from hypothesis import given
from hypothesis import strategies as st

from jaxtrain_nb.views.shared_lines import SharedLines
from jaxtrain_nb.views.text_view import TextView

from .streams import Stream


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc"), st.integers(0, 9)), max_size=40))
def test_every_rank_keeps_all_its_lines_in_their_order(printed):
    shared, shown = SharedLines(3), []
    for now, (rank, text, patience) in enumerate(printed):
        shared.add(rank, text, now)
        shown += shared.release(now - patience)
    shown += shared.release(math.inf)
    for rank in range(3):
        its_own = [text for printer, text, _ in printed if printer == rank]
        assert [text for ranks, text in shown if rank in ranks] == its_own


def test_a_line_waits_for_the_other_ranks_only_until_it_is_due():
    shared = SharedLines(2)
    shared.add(0, "same", now=5)
    shared.add(0, "alone", now=5)
    assert list(shared.release(before=5)) == []
    shared.add(1, "same", now=6)
    assert list(shared.release(before=5)) == [([0, 1], "same")]
    assert list(shared.release(before=6)) == [([0], "alone")]


def test_the_text_view_names_the_ranks_of_each_line():
    stream = Stream("alike", nodes=3).begin()
    for rank in range(3):
        stream.print(rank, ["start", f"I am {rank % 2}", "tick", "tick"])
    job, out = stream.end().job.wait(), io.StringIO()
    TextView(job, out, saved=False).update()
    lines = ["[0-2] start", "[0, 2] I am 0", "[1] I am 1", "[0-2] tick", "[0-2] tick"]
    assert out.getvalue().splitlines()[1:-1] == lines
