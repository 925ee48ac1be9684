"""Thinning, and text in static views."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxtrain_nb.history.record import JobRecord
from jaxtrain_nb.history.state import JobState
from jaxtrain_nb.views import chart_html, curves, markup

from ..records import event_of


def reported(*ranks, names=("loss",), stride=1):
    """The state of a job whose ranks reported these values."""
    state = JobState(JobRecord("job", "job", "local", len(ranks), 0.0))
    for rank, values in enumerate(ranks):
        rows = [[step * stride, step, dict.fromkeys(names, value)] for step, value in enumerate(values)]
        state.apply(event_of(f"rank-{rank}", 0, "metrics", 0.0, rank, 1, {"rows": rows}))
    return state


@given(st.lists(st.floats(), min_size=1, max_size=20), st.integers(1, 60), st.sampled_from([1, 7, 10**9]))
def test_any_values_keep_their_extremes_and_nans_and_can_be_drawn(values, repeats, stride):
    values = [value for value in values for _ in range(repeats)]
    charts = curves.job_charts(reported(values, stride=stride))
    points = json.loads(json.dumps(charts, allow_nan=False))[0]["lines"][0]["points"]
    finite = [min(max(value, -1e300), 1e300) for value in values if math.isfinite(value)]
    drawn = [value for point in points for value in (point[2:5] or point[1:]) if value is not None]
    assert len(points) <= curves.FINEST
    assert sum(point[5] for point in points if len(point) > 2) == len(values) - len(finite)
    for extreme in (min, max):
        assert math.isclose(extreme(drawn, default=0), extreme(finite, default=0), rel_tol=1e-5)
    assert "<img" in chart_html.render(charts, 60_000)


def test_ranks_that_agree_are_not_sent_apart_even_if_one_is_ahead():
    values = [math.sin(step) for step in range(600)]
    assert curves.job_charts(reported(values, values[:500]))[0]["apart"] == []
    assert len(curves.job_charts(reported(values, [*values[:499], 9.0]))[0]["apart"]) == 2


def test_among_many_ranks_the_unusual_ones_get_lines():
    ranks = [[1.0 + rank / 1000] * 4 for rank in range(100)]
    ranks[41][2], ranks[57][1] = math.nan, 50.0
    labels = [line["label"] for line in curves.job_charts(reported(*ranks))[0]["apart"]]
    assert len(labels) == 16 and {"rank 41", "rank 57"} <= set(labels)


def test_many_metrics_share_one_budget_of_points():
    ranks = [[rank + step for step in range(300)] for rank in range(3)]
    charts = curves.job_charts(reported(*ranks, names=[f"m{n}" for n in range(64)]))
    assert sum(len(line["points"]) for c in charts for line in c["lines"] + c["apart"]) <= curves.MOST_POINTS


@pytest.mark.parametrize(
    ("values", "kind"), [([math.inf], "inf"), ([-math.inf], "-inf"), ([math.nan, math.inf], "NaN or inf")]
)
def test_what_is_not_finite_is_called_by_its_name(values, kind):
    (point,) = curves.job_charts(reported(*([value] for value in values)))[0]["lines"][0]["points"]
    assert point[5:] == [len(values), kind]


@given(st.text(st.characters() | st.sampled_from('<>&"\n\x1b'), max_size=300), st.integers(20, 300))
def test_text_is_escaped_and_fits(text, most):
    html = markup.text(text, most)
    assert markup.weight(html) <= most
    assert not set(html) & set('<>"\x1b')
