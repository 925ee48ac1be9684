"""`jt.launcher` and `jt.compare`, away from a browser."""

import enum
from typing import Literal

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.options import config, option_line

from .streams import Stream


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


def train(
    data: str,
    lr=1e-3,
    epochs: int = 5,
    decay=0,
    augment=False,
    optimiser: Literal["adam", "sgd"] = "adam",
    size: Size = Size.SMALL,
    widths=(64, 64),
    activation=abs,
    **others,
):
    return locals()


def filled(form, **values):
    for name, value in values.items():
        {**form.resources, **form.arguments}[name].value = value
    return form


def test_each_parameter_gets_a_fitting_field():
    kinds = {name: type(widget).__name__ for name, widget in jt.launcher(train).arguments.items()}
    assert kinds == {
        **dict.fromkeys(["data", "lr", "epochs", "decay", "widths", "activation"], "Text"),
        "augment": "Checkbox",
        "optimiser": "Dropdown",
        "size": "Dropdown",
    }


def test_the_line_reads_back_as_what_was_entered():
    form = jt.launcher(train, retries=2, env={"API_TOKEN": "not-for-show"})
    filled(form, data="123", lr="3e-4", epochs="1e3", decay="0.1", augment=True, widths="(8, 'a b')")
    filled(form, nodes=4, backend="kubernetes", memory="16Gi")
    assert "not-for-show" not in form.line
    assert option_line.parse(form.line.removeprefix("%%jaxtrain")) == {
        "arg": {
            "data": "123",
            "lr": 3e-4,
            "epochs": 1000,
            "decay": 0.1,
            "augment": True,
            "widths": (8, "a b"),
        },
        "env": {"API_TOKEN": "***"},
        "nodes": 4,
        "backend": "kubernetes",
        "memory": "16Gi",
        "retries": 2,
    }
    assert "--memory" not in filled(form, backend="local").line


def test_the_line_takes_back_a_setting_and_survives_expansion(monkeypatch):
    monkeypatch.setitem(config.notebook_defaults, "nodes", 4)
    form = jt.launcher(train)
    assert form.resources["nodes"].value == 4
    assert filled(form, nodes=1, data="$a{b}").line == "%%jaxtrain --nodes 1 --arg 'data=$$a{{b}}'"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "data has no default"),
        ({"data": "x", "lr": "<b>fast</b>"}, "lr must be a number, not &#x27;&lt;b&gt;fast"),
        ({"data": "x", "epochs": "2.5"}, "epochs must be a whole number"),
        ({"data": "x", "backend": "ray", "memory": "lots"}, "--memory must be a size"),
    ],
)
def test_a_bad_field_starts_nothing_and_says_why(values, message):
    form = filled(jt.launcher(train), **values)
    form.run_button.click()
    assert form.jobs == [] and not form.run_button.disabled
    assert message in form._error.value


def test_run_submits_the_arguments(lab):
    lab.run(
        "def add(a, /, b=2, *, scale=1.0): return (a + b) * scale\n"
        "form = jt.launcher(add)\n"
        "form.arguments['a'].value, form.arguments['scale'].value = '5', '2'\n"
        "form.run_button.click()"
    )
    assert repr(lab.value("form.job.result()")) == "14.0"


def test_what_is_not_a_function_or_a_job_is_refused():
    with pytest.raises(jt.SubmitError, match="Pass `train`, not `train\\(\\)`"):
        jt.launcher(3)
    with pytest.raises(TypeError, match="takes jobs or their names, and got float"):
        jt.compare(0.5)
    with pytest.raises(ValueError, match="takes 1 to 40 jobs, and got 0"):
        jt.compare([])


def test_a_comparison_shows_only_the_arguments_that_differ():
    slow, quick = (
        Stream(name, arguments={"lr": lr, "epochs": "5"}).begin().report(0, range(3), loss=loss).end()
        for name, lr, loss in (("slow", "0.01", float), ("quick", "0.1", lambda step: step / 4))
    )
    assert [line.split() for line in repr(jt.compare([slow.job], quick.name)).splitlines()] == [
        ["Job", "Status", "lr", "step", "loss"],
        ["slow", "succeeded", "0.01", "2", "2"],
        ["quick", "succeeded", "0.1", "2", "0.5"],
    ]
