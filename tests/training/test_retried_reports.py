"""Reports that give no step, after a retry that `jt.restore` knows nothing of."""

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.training import context

from ..views.streams import Stream


def test_a_retry_from_the_users_own_checkpoint_goes_on_where_that_was(submit, tmp_path):
    def train():
        own = tmp_path / "step"
        jt.report(parameters=3)
        for step in range(int(own.read_text()) if own.exists() else 0, 9):
            jt.report(loss=1 / (step + 1), rate=0.1, attempt=context.current().attempt)
            if step == 3:
                own.write_text(str(step + 1))
            assert (step, context.current().attempt) != (6, 1)

    job = submit(train, nodes=1, retries=1).wait()
    losses = [(row["step"], row["loss"]) for row in job.metrics() if "loss" in row]
    assert losses == [(step, 1 / step) for step in range(1, 10)]
    state = job.state()
    assert (state.step, state.series("loss")[0].overall().count, state.warnings) == (9, 9, [])


@pytest.mark.parametrize(
    ("attempts", "expected", "is_unsure"),
    [
        ([[1, 2, 3], [1, 2, 3, 4]], [1, 2, 3, 4], False),
        ([[1, 2, 3], [3, 4, 5], [4, 5, 6]], [1, 2, 3, 4, 5, 6], False),
        ([[1, 2, 3], [4, 5]], [1, 2, 3, 4, 5], True),
        ([[1, 1, 1], [1, 2]], [1, 1, 1, 1, 2], True),
        ([[1], [2, 3]], [1, 2, 3], True),
    ],
)
def test_no_report_is_lost_and_doubt_is_told(empty_home, attempts, expected, is_unsure):
    stream = Stream("counting", nodes=1)
    for attempt, losses in enumerate(attempts, 1):
        rows = [(step, 10.0 * attempt + step, {"loss": loss}) for step, loss in enumerate(losses)]
        stream.begin(attempt).add(0, "metrics", attempt, rows=rows, counted=True)
    stream.end(attempt=len(attempts))
    job = jt.attach("counting")
    assert [(row["step"], row["loss"]) for row in job.metrics()] == list(enumerate(expected))
    assert any("Give jt.report the step" in warning for warning in job.state().warnings) == is_unsure
