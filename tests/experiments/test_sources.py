"""`job.source` and `job.arguments`."""

import argparse
import dataclasses
import math
import subprocess

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.capture import describing, source_text
from jaxtrain_nb.cli import main

from ..history.test_stored import format_1  # noqa: F401

NOTEBOOK = """
import numpy as np, layers
SCALE, DATA, UNUSED = 2, np.zeros((3, 2)), "not mine"
HF_TOKEN, typed, phrase = "first" + "-secret", "9f86d081884c7d659a2feaa0c55ad015", "third" + "-secret"
def helper(x):
    return SCALE * layers.double(x) + DATA.sum() + len(HF_TOKEN + typed + phrase)
print("not mine either")
"""
CELL = """%%jaxtrain --arg n=4 --env PHRASE=$phrase --out {}
def train(n, label="a", api_key="second-secret"):
    return helper(n)
"""


def test_a_job_remembers_its_code_and_none_of_its_secrets(kernel):
    (kernel.folder / "layers.py").write_text("def double(x):\n    return 2 * x\n")
    git = ["git", "-C", kernel.folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "start"]):
        subprocess.run([*git, *words], check=True)
    kernel.run(NOTEBOOK)
    kernel.run(CELL.format("first"))
    kernel.run(NOTEBOOK.replace("SCALE *", "SCALE /").replace("= 2,", "= 3,"))
    kernel.run(CELL.format("second"))
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "next"], check=True)
    assert commit not in kernel.value("str(jt.submit(print).wait().source)")

    source = kernel.value("str(jt.attach(first.name).source)")
    wanted = [commit, f"numpy {np.__version__}", "return helper(n)", "SCALE * layers", "SCALE = 2"]
    assert [text for text in [*wanted, "return 2 * x", "float64[3,2]"] if text not in source] == []
    assert [text for text in ("-secret", "9f86d0", "not mine") if text in source] == []
    assert kernel.value("first.arguments") == {"n": 4, "label": "a", "api_key": "<redacted>"}
    changes = kernel.run("first.source.diff(second.source)").text.splitlines()
    assert [line[:18] for line in changes if line[:1] in ("+", "-")] == [
        "-    return SCALE ",
        "+    return SCALE ",
        "-SCALE = 2",
        "+SCALE = 3",
    ]
    assert "+SCALE = 3" in kernel.run("%jaxtrain source {first.name} {second.name}").text


def test_a_job_of_the_first_release_says_that_it_has_none(format_1, capsys):  # noqa: F811
    assert jt.attach("stored").source is None
    assert main(["source", "stored"]) == 1
    assert "has no source on record" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        'token = "S3CRET"',
        "login(token='S3CRET', user='kept')",
        'os.environ["WANDB_API_KEY"] = "S3CRET"',
        'os.environ.setdefault("HF_TOKEN", "S3CRET")',
        '{"apiKey": "S3\\"CRET", "kept": 1}',
        'def f(password: str | None = "S3CRET"): pass',
        'self.private_key = """\nS3\nCRET"""',
        'url = "https://me:S3CRET@host/kept"',
        'login("hf_S3CRETaaaaaaaaaaaaaaaaaaaa")',
    ],
)
def test_secrets_in_code_are_masked(line):
    masked = source_text.masked(line)
    assert "CRET" not in masked
    assert masked.count("kept") == line.count("kept")
    compile(masked, "masked", "exec")


def test_ordinary_code_is_not_masked():
    code = 'pad_token = "[PAD]"\nif token == "a": tokens = "b"\nhf_hub_download_with_retries("sk-learn")'
    assert source_text.masked(code) == code


def test_files_past_the_limit_still_show_a_change(tmp_path):
    texts = []
    for ending in ("1", "22"):
        (tmp_path / "large.py").write_text("x = 0\n" * 50_000 + ending)
        texts.append(source_text.with_files([], {"large.py": tmp_path / "large.py"}, [], {}))
    assert texts[0] != texts[1]
    assert len(texts[0]) < 200


def test_arguments_come_back_as_values_only_if_they_are_whole():
    def back(value):
        return describing.value_of(describing.show("x", value))

    for value in (1e-5, "it's", (1, [2]), None, {"a": {"b": True}}, math.inf, "..."):
        assert back(value) == value
    assert back(np.float32(0.5)) == 0.5
    assert back(np.zeros(3)) == "float64[3]"
    assert [type(back(each)) for each in (list(range(100)), [[[[[1]]]]], "x" * 200)] == [str] * 3


def test_a_settings_object_is_given_whole():
    settings = dataclasses.make_dataclass("Settings", [f"field_{n}" for n in range(30)])
    inner = argparse.Namespace(rate=0.1, password="hidden")
    shown = describing.show("x", settings(*range(29), inner))
    assert shown.endswith("field_28=28, field_29=Namespace(rate=0.1, password=<redacted>))")
