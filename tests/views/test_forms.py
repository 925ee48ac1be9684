"""`jt.launcher` and `jt.compare`, away from a browser."""

import enum
import math
from types import SimpleNamespace
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtrain_nb as jt
from jaxtrain_nb.notebook.launch_line import launch_text
from jaxtrain_nb.notebook.magics import JaxtrainMagics
from jaxtrain_nb.options import config, option_line, words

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


def read_back(line, **variables):
    expand = JaxtrainMagics._expanded.__get__(SimpleNamespace(_namespace=variables))
    return option_line.parse(words.split(line.removeprefix("%%jaxtrain"), expand))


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
    assert read_back(form.line, API_TOKEN="not-for-show") == {
        "arg": {
            "data": "123",
            "lr": 3e-4,
            "epochs": 1000,
            "decay": 0.1,
            "augment": True,
            "widths": (8, "a b"),
        },
        "env": {"API_TOKEN": "not-for-show"},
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
    assert filled(form, nodes=1, data="$a{b}").line == '%%jaxtrain --arg "data=$$a{{b}}" --nodes 1'


@given(st.text("$ab{}'\"\\ #=“1,0", min_size=1, max_size=8).filter(str.strip))
def test_any_text_reads_back_as_the_same_job(text):
    line = launch_text(train, [], {"data": text}, {"env": {"MODE": text}})
    if line.startswith("%%"):
        assert read_back(line) == {"arg": {"data": text}, "env": {"MODE": text}}
    else:
        assert submitted(line) == {"kwargs": {"data": text}, "env": {"MODE": text}}


def submitted(call):
    return eval(call, {"jt": SimpleNamespace(submit=lambda fn, **given: given), "train": train, "Size": Size})


def test_what_no_line_can_say_is_shown_as_a_call():
    form = filled(jt.launcher(train), data="x", lr="inf", size=Size.LARGE, nodes=2)
    assert submitted(form.line) == {"kwargs": {"data": "x", "lr": math.inf, "size": Size.LARGE}, "nodes": 2}


def test_a_default_argument_from_the_settings_fills_its_field(monkeypatch):
    monkeypatch.setitem(config.notebook_defaults, "arg", {"lr": 0.5})
    form = filled(jt.launcher(train), data="x")
    assert (form.arguments["lr"].value, form.line) == ("0.5", "%%jaxtrain --arg data=x")
    assert read_back(filled(form, lr="1e-3").line)["arg"] == {"data": "x", "lr": 1e-3}


def typed(widths: list[int] = (), limit: int | None = None, tag: str | None = None, shape=(2, 2)):
    pass


@pytest.mark.parametrize(
    ("name", "text", "outcome"),
    [
        ("widths", "[8, 16", "must be a list such as"),
        ("widths", "[8, 'x']", "each item is a number"),
        ("widths", "8, 16", [8, 16]),
        ("limit", "many", "must be a number or None"),
        ("limit", "1e3", 1000),
        ("tag", "123", "123"),
        ("shape", "big", "must be a tuple"),
    ],
)
def test_lists_and_optional_fields_are_checked_at_the_field(name, text, outcome):
    form = filled(jt.launcher(typed), **{name: text})
    (box,) = (field.box for field in form._fields if field.parameter.name == name)
    if problem := box.children[1].value:
        assert outcome in problem
    else:
        assert repr(read_back(form.line)["arg"][name]) == repr(outcome)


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


def test_run_submits_the_arguments_once_for_a_double_click(lab):
    lab.run(
        "def add(a, /, b=2, *, scale=1.0): return (a + b) * scale\n"
        "form = jt.launcher(add)\n"
        "form.arguments['a'].value, form.arguments['scale'].value = '5', '2'\n"
        "form.run_button.click(); form.run_button.click()"
    )
    assert lab.value("len(form.jobs)") == 1
    assert repr(lab.value("form.job.result()")) == "14.0"


def test_what_is_not_a_function_or_a_job_is_refused():
    with pytest.raises(jt.SubmitError, match="Pass `train`, not `train\\(\\)`"):
        jt.launcher(3)
    with pytest.raises(TypeError, match="takes jobs or their names, and got float"):
        jt.compare(0.5)
    with pytest.raises(ValueError, match="takes 1 to 40 jobs, and got 0"):
        jt.compare([])


def test_a_comparison_shows_only_the_arguments_that_differ(empty_home):
    slow, quick = (
        Stream(name, arguments={"lr": lr, "epochs": "5"}).begin().report(0, range(3), loss=loss).end()
        for name, lr, loss in (("slow", "0.01", float), ("quick", "0.1", lambda step: step / 4))
    )
    assert [line.split() for line in repr(jt.compare([slow.job], quick.name)).splitlines()] == [
        ["Job", "Status", "lr", "step", "loss"],
        ["slow", "succeeded", "0.01", "2", "2"],
        ["quick", "succeeded", "0.1", "2", "0.5"],
    ]


def compared(*streams):
    heads, *rows = (line.split() for line in repr(jt.compare(each.job for each in streams)).splitlines())
    return dict(zip(heads, zip(*rows, strict=True), strict=True))


def test_a_comparison_has_every_metric_as_its_mean_and_tells_close_values_apart():
    streams = [Stream("means", nodes=2).begin(), Stream("means", nodes=2).begin()]
    for stream, values in zip(streams, [(1.0, 9.0), (2.0, 8.00002)], strict=True):
        for rank, value in enumerate(values):
            stream.report(rank, [0], **{f"m{n}": lambda _, value=value: value for n in range(9)})
    columns = compared(*(each.end() for each in streams))
    assert [columns[f"m{n}"] for n in range(9)] == [("5", "5.00001")] * 9


def test_a_config_object_is_compared_field_by_field():
    text = "Config(model=<Net>, path='{0}{1}', opt={{'b1': 0.9, 'lr': {1}}})"
    streams = (Stream("set", arguments={"cfg": text.format("x" * 99, n)}).report(0, [0]) for n in (1, 2))
    columns = compared(*(each.end() for each in streams))
    assert list(columns)[2:4] == ["cfg.path", "cfg.opt.lr"]
    assert [cell[-3:] for cell in columns["cfg.path"]] == ["x1'", "x2'"]
