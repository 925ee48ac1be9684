"""`jt.report` in one process."""

import math
import threading
import time
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxtrain_nb as jt
from jaxtrain_nb.training import reporting


@pytest.fixture
def written():
    """Makes this process a job. Calling it gives the rows written so far, and the last record."""
    records = []
    reporter = reporting.Reporter(lambda record: records.append(vars(record)))

    def read(wait=True):
        reporter.flush(wait)
        return [(step, values) for record in records for step, _, values in record.get("rows", ())], records

    reporting.activate(reporter)
    yield read
    reporting.activate(None)


@pytest.mark.parametrize(
    "make",
    [
        int,
        float,
        Fraction,
        np.float16,
        np.uint8,
        np.array,
        jnp.asarray,
        jnp.bfloat16,
        lambda n: nnx.Param(jnp.int32(n)),
    ],
)
def test_every_kind_of_scalar(written, make):
    for step in range(2):  # The second call takes the quick path.
        jt.report(step, value=make(3))
    rows, _ = written()
    assert rows == [(0, {"value": 3}), (1, {"value": 3})]
    assert type(rows[0][1]["value"]) in (int, float)


def test_nan_and_infinity_are_kept_and_none_is_left_out(written):
    jt.report(a=jnp.nan * jnp.ones(()), b=np.inf, c=-math.inf, d=None, e=np.True_)
    ((_, values),), _ = written()
    assert math.isnan(values.pop("a"))
    assert values == {"b": math.inf, "c": -math.inf, "e": 1}


def test_steps_count_on_and_long_runs_keep_their_order(written):
    jt.report(10, total_steps=jnp.int32(600))
    for number in range(500):
        jt.report(n=number)
    rows, records = written()
    assert rows[1:] == [(11 + number, {"n": number}) for number in range(500)]
    assert records[-1]["total_steps"] == 600


def test_a_value_is_taken_as_it_was_at_the_call(written):
    total = np.zeros(())
    for _ in range(2):
        total += 1
        jt.report(total=total)
    assert written()[0] == [(0, {"total": 1}), (1, {"total": 2})]


def test_neither_the_call_nor_the_flush_waits_for_the_device(written):
    @jax.jit
    def slow(x):
        return jax.lax.fori_loop(0, 40, lambda _, x: jnp.tanh(x @ x), x).sum()

    x = jnp.ones((500, 500))
    slow(x).block_until_ready()
    for _ in range(20):  # Again if this process was held up until the device had finished.
        done = len(written()[0])
        jt.report(loss=(loss := slow(x)))
        jt.report(loss=2.5)
        rows = written(wait=False)[0]
        if not loss.is_ready():
            break
    else:
        pytest.fail("every report waited for the device")
    assert len(rows) == done
    assert [values for _, values in written()[0][done:]] == [{"loss": 250_000}, {"loss": 2.5}]


def test_a_row_is_timed_when_its_value_is_computed(written):
    release = threading.Event()

    class Unfinished(float):
        is_ready = staticmethod(release.is_set)

    jt.report(loss=Unfinished(1))
    time.sleep(0.01)
    called = time.time()
    assert written(wait=False)[0] == []
    release.set()
    ((_, when, _),) = written()[1][0]["rows"]
    assert when >= round(called, 4)


def test_a_donated_value_costs_only_itself(written):
    count = jnp.zeros(()) + 1
    jt.report(count=count, loss=1.0)
    jax.jit(lambda x: x + 1, donate_argnums=0)(count)
    rows, records = written()
    assert rows == [(0, {"loss": 1.0})]
    assert "report float(count)" in records[0]["message"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.report(loss=jnp.ones(3)), r"loss has shape \(3,\)"),
        (lambda: jt.report(loss="low"), "loss is str"),
        (lambda: jt.report(loss=jnp.asarray(1j)), "loss is complex64"),
        (lambda: jt.report(rank=1), "another name"),
        (lambda: jt.report(0.5, loss=1), "whole number for step"),
        (lambda: jt.report(10**400, loss=1), "step that fits in 64 bits"),
        (lambda: jt.report(total_steps=1e300), "total_steps that fits in 64 bits"),
        (lambda: jt.report({"loss": 1}), r"\*\*metrics"),
        (lambda: jax.jit(lambda x: jt.report(loss=x))(1.0), "inside jit"),
    ],
)
def test_bad_input_is_explained_at_the_call(written, call, message):
    jt.report(loss=jnp.ones(()))
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert len(written()[0]) == 1


def test_in_the_notebook_it_prints(capsys, monkeypatch):
    monkeypatch.setattr(reporting, "_last_printed", -math.inf)
    jt.report(jnp.int32(3), loss=jnp.float32(0.25), later=None)
    assert capsys.readouterr().out == "step 3  loss 0.25\n"


def test_a_number_too_large_for_a_float_is_infinite_and_says_so(written):
    jt.report(n=10**400, low=-Fraction(10**400), large=10**30)
    rows, records = written()
    assert rows == [(0, {"n": math.inf, "low": -math.inf, "large": 1e30})]
    assert "n is too large" in records[0]["message"]


NAN = math.nan


@pytest.mark.parametrize(
    ("curves", "when"),
    [
        ({"loss": [2, 1] + [NAN] * 40}, "early"),
        ({"train_loss": [math.inf] * 40, "accuracy": [0.1] * 40}, "early"),
        ({"loss": [2, NAN, NAN]}, "at the end"),
        ({"loss": [NAN]}, "at the end"),
        ({"loss": [1] * 41, "valLoss": [1] + [NAN] * 40}, "at the end"),
        ({"loss": [2] + [NAN] * 10 + [1, NAN, 1]}, None),
        ({"loss": [1] * 90, "val_loss": ([1] + [NAN] * 29) * 3}, None),
        ({"loss": [1] * 40, "val_loss": [NAN] * 40}, None),
        ({"best_loss": [math.inf] * 40, "loss_scale": [math.inf] * 40, "precision": [NAN] * 40}, None),
    ],
)
def test_a_loss_that_stays_nan_draws_one_warning_and_nothing_else_does(written, curves, when):
    def warnings():
        return [record["message"] for record in written()[1] if "message" in record]

    for values in zip(*curves.values(), strict=True):
        jt.report(**dict(zip(curves, values, strict=True)))
        warnings()
    assert len(warnings()) == (when == "early")
    reporting._reporter.finish()
    assert ["and stayed so" in message for message in warnings()] == [True] * bool(when)
