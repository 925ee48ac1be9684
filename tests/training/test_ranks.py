"""Batches, training and checkpoints in real jobs of one to four processes."""

import random
import shutil

import numpy as np
import pytest

import jaxtrain_nb as jt

from . import programs


def draw_cases(count):
    draw = random.Random(0)
    for _ in range(count):
        size, remainder = 12 * draw.randint(1, 3), draw.choice(["drop", "pad"])
        options = {
            "batch_size": size,
            "remainder": remainder,
            "epochs": draw.randint(1, 3),
            "shuffle": draw.random() < 0.5,
            "seed": draw.randrange(100),
            "start_step": draw.choice([0, draw.randrange(8)]),
        }
        yield draw.randint(size if remainder == "drop" else 1, 100), options


CASES = list(draw_cases(40))
STEPS = 30


def results(job, nodes):
    return [job.result(rank) for rank in range(nodes)]


def joined(parts):
    """One batch from each rank's part of it. Ranks that hold the same position must agree."""
    whole = {}
    for part in parts:
        for position, value in part.items():
            assert whole.setdefault(position, value) == value
    return [whole[position] for position in range(len(whole))]


def global_batches(outcomes):
    """For each case, its batches, from every rank's `batch_cases`."""
    return [
        [joined(step) for step in zip(*(parts for parts, _ in case), strict=True)]
        for case in zip(*outcomes, strict=True)
    ]


def check_streams(streams):
    nodes = len(streams)
    ids = [list(range(100 * rank + 1, 100 * rank + 10 + 5 * rank)) for rank in range(nodes)]
    dropped = [joined(step) for step in zip(*(stream["drop"] for stream in streams), strict=True)]
    assert dropped == [[id for own in ids for id in own[start : start + 4]] for start in (0, 4)]
    for name, expected in [("shard", ids * 2), ("sparse", ids[1:])]:
        counted = []
        for step in zip(*(stream[name] for stream in streams), strict=True):
            values, mask = map(joined, zip(*step, strict=True))
            assert any(mask)
            counted += np.compress(mask, values).tolist()
        assert sorted(counted) == sorted(id for own in expected for id in own)


@pytest.fixture(scope="module")
def tours(submit, tmp_path_factory):
    """The same work on 1, 2 and 4 processes, and on 3 that take over from 2."""
    storage = str(tmp_path_factory.mktemp("storage"))
    found = {nodes: results(submit(programs.tour, CASES, STEPS, nodes=nodes), nodes) for nodes in (1, 4)}
    found[2] = results(submit(programs.tour, CASES, STEPS, 20, nodes=2, storage=storage), 2)
    shutil.rmtree(f"{storage}/jt-step-{STEPS:08d}")  # As if that job had been cut short.
    found[3] = results(submit(programs.tour, CASES, STEPS, 20, nodes=3, storage=storage), 3)
    return found


@pytest.mark.parametrize("nodes", [2, 3, 4])
def test_any_number_of_processes_trains_the_same_weights(tours, nodes):
    first, *others = (rank["trained"]["weights"] for rank in tours[nodes])
    np.testing.assert_allclose(first, tours[1][0]["trained"]["weights"], rtol=1e-4, atol=1e-5)
    for weights in others:
        np.testing.assert_array_equal(weights, first)
    assert np.abs(first - programs.train(0)["weights"]).max() > 0.1


def test_a_run_saved_on_two_processes_finishes_on_three(tours):
    assert [rank["trained"]["start"] for rank in tours[2] + tours[3]] == [0, 0, 20, 20, 20]


@pytest.mark.parametrize("nodes", [2, 3, 4])
def test_the_order_does_not_depend_on_the_number_of_processes(tours, nodes):
    alone = global_batches([tours[1][0]["batches"]])
    assert sum(map(len, alone)) > 100
    assert global_batches([rank["batches"] for rank in tours[nodes]]) == alone


def test_each_process_reads_only_its_share(tours):
    for rank in tours[4]:
        for (rows, options), (parts, read) in zip(CASES, rank["batches"], strict=True):
            compared = min(rows, 4)
            assert len(read) == compared + len(parts) * options["batch_size"] // 4


@pytest.mark.parametrize("nodes", [2, 3, 4])
def test_iterators_of_unequal_length_end_together(tours, nodes):
    check_streams([rank["streams"] for rank in tours[nodes]])


@pytest.fixture(scope="module")
def model_job(submit, tmp_path_factory):
    return submit(programs.model_axes, CASES, str(tmp_path_factory.mktemp("disks")), nodes=2, devices=2)


@pytest.mark.parametrize(("layout", "rows_held"), [("within", 4), ("across", 8)])
def test_a_model_axis_repeats_rows(tours, model_job, layout, rows_held):
    batches, streams = zip(*(rank[layout] for rank in results(model_job, 2)), strict=True)
    assert global_batches(batches) == global_batches([tours[1][0]["batches"]])
    assert len(streams[1]["drop"][0]) == rows_held
    check_streams(streams)


def test_a_model_split_across_processes_resumes_exactly(model_job):
    found = model_job.result()
    assert found["kernel"] == (None, "model")
    assert found["resumed losses"] == found["eager losses"] == found["losses"]
    step, (model, _) = jt.load_checkpoint(model_job)
    assert step == 4
    np.testing.assert_array_equal(model["layers"][0]["kernel"], found["whole kernel"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("size", "batch_size is 6, which does not divide among the 4 devices"),
        ("rows", "different rows (rank 0: 20; rank 1: 21)"),
        ("seed", "different seed (rank 0: 0; rank 1: 1)"),
        ("steps", "different steps (rank 0: 10; rank 1: 11)"),
        ("calls", "out of step: rank 0: jt.save; rank 1: jt.batches"),
        ("unshared early", "rank 1 cannot see a file that rank 0 wrote"),
        ("unshared", "rank 1 cannot see a file that rank 0 wrote"),
    ],
)
def test_every_rank_gets_an_error_instead_of_a_hang(model_job, mistake, message):
    for rank in results(model_job, 2):
        assert message in rank["refusals"][mistake]
