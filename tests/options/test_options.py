"""Options, from a line, a call, variables and jaxtrain.toml."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.utils.text import DollarFormatter

import jaxtrain_nb as jt
from jaxtrain_nb.options import config, option_line, words


@pytest.fixture
def settings(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.setattr(config, "notebook_defaults", {})
    return tmp_path / "jaxtrain.toml"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--nodes=4 --timeout 1h30m --detach", {"nodes": 4, "timeout": 5400, "detach": True}),
        ("--pull a,b --nodes 2", {"pull": ("a", "b"), "nodes": 2}),
        ("--pull a, b ,c", {"pull": ("a", "b", "c")}),
        ("--pull --nodes 2", {"pull": True, "nodes": 2}),
        ("--keep_warm 90 --no-detach", {"keep_warm": 90, "detach": False}),
        (
            "--arg lr=1e-3 --arg tag=a=b --arg 'shape=(1, 2)'",
            {"arg": {"lr": 0.001, "tag": "a=b", "shape": (1, 2)}},
        ),
        ("–nodes 2 —retries\u00a01 –-detach", {"nodes": 2, "retries": 1, "detach": True}),
        (
            "--name “my job” --env A=‘b c’ --image it’s",
            {"name": "my job", "env": {"A": "b c"}, "image": "it’s"},
        ),
        ("--name '“kept”' --arg a=-1 --arg b=64,128", {"name": "“kept”", "arg": {"a": -1, "b": (64, 128)}}),
        ("--pip 'optax>=0.2' --pip tqdm", {"pip": ("optax>=0.2", "tqdm")}),
        ("--storage None --image '' --name a#b # it's a comment", {"name": "a#b"}),
    ],
)
def test_lines_are_read(line, expected):
    assert option_line.parse(line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--retry 2", "Did you mean --retries"),
        ("--num-workers 2", "Did you mean --nodes"),
        ("--nodes", "needs a value"),
        ("--nodes --detach", "needs a value"),
        ("--nodes 2.5", "a whole number"),
        ("--pip a b", "'b' belongs to no option"),
        ("--name 'open", "no closing quotation"),
        ("--backend k8s", "one of local, kubernetes, kubeflow, ray"),
        ("--timeout soon", "such as 90s"),
        ("--memory 16", "such as 512Mi"),
        ("--out 1x", "a Python name"),
        ("--env hunter2", r"--env must be NAME=VALUE\.$"),
        ("--gpu 1 --devices 2", "Keep one of them"),
        ("--tpu v6e", "go together"),
        ("--epochs 3", r"no option --epochs.*`--arg epochs=3`"),
        ("--learning-rate=0.1", "`--arg learning_rate=0.1`"),
        ("--hf-token hunter2", r"`--arg hf_token=\.\.\.`"),
        ("--arg n=1,000", "no commas, such as 1_000"),
        ("--devices 100000", "at most 1,024"),
    ],
)
def test_mistakes_name_their_fix(settings, line, expected):
    with pytest.raises(jt.SubmitError, match=expected):
        config.resolve(option_line.parse(line))


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1).filter(
    lambda text: text != "None" and not text.startswith("--")
)


@given(texts, st.lists(texts, min_size=1), st.integers() | st.text() | st.lists(st.booleans()))
def test_a_rendered_line_reads_back(image, include, argument):
    options = {"image": image, "include": tuple(include), "arg": {"x": argument}, "timeout": 1.5}
    assert option_line.parse(option_line.render(options)) == options


def expanded(line):
    variables = {"token": "hunter2 hunter2", "n": 2, "more": "--retries 3 --name 'a b'", "flag": "--hunter2"}
    return option_line.parse(words.split(line, lambda word: DollarFormatter().format(word, **variables)))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--nodes $n # was $old, and it's {gone}", {"nodes": 2}),
        ("--nodes {len('a b') + n} $more", {"nodes": 5, "retries": 3, "name": "a b"}),
        ("""--name '$n' --image "$n $$n 5$$ {{n}}\"""", {"name": "$n", "image": "2 $n 5$ {n}"}),
        ("--arg 'a={{1: 2}}' --name {'#1'}", {"arg": {"a": {1: 2}}, "name": "#1"}),
    ],
)
def test_variables_are_expanded(line, expected):
    options = expanded(line)
    assert options == expected
    assert words.Word not in map(type, options.values())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--env HF_TOKEN $token", r"'\$token' belongs to no option.*NAME=VALUE"),
        ("--env HF_TOKEN hunter2", "--env NAME=VALUE"),
        ('--secret "HF_TOKEN=$token"', "name of a Kubernetes Secret.*use --env"),
        ('--nodes "$token"', r"whole number, 1 or more, not .*\$token"),
        ('--nodes="$token"', r"whole number, 1 or more, not .*\$token"),
        ('--arg "$token"', r"NAME=VALUE, not .*\$token"),
        ("$flag", r"\$flag holds something that is not an option"),
        ("--name 'a$$b'", "one dollar or two"),
    ],
)
def test_errors_quote_what_was_typed(line, expected):
    with pytest.raises(jt.SubmitError, match=expected) as refused:
        expanded(line)
    assert "hunter2" not in str(refused.value)


def test_a_backslash_continues_the_line_and_the_cell_keeps_its_numbers():
    line, cell = words.continued("--nodes 2 \\", "  --retries 1 \\ \n--detach\nx = 1 + \\\n2")
    assert (option_line.parse(line), cell) == (
        {"nodes": 2, "retries": 1, "detach": True},
        "\n\nx = 1 + \\\n2",
    )
    assert words.continued("--name a\\\\", "x") == ("--name a\\\\", "x")


def test_precedence(settings, monkeypatch):
    settings.write_text("""
[profiles.big]
nodes = 1
retries = 1
name = "profile"
keep-warm = "1m"
gpu = 8
env = { A = 1, B = true }
""")
    for name, value in {"PROFILE": "big", "NODES": "2", "RETRIES": "2", "NAME": "variable"}.items():
        monkeypatch.setenv(f"JAXTRAIN_{name}", value)
    config.set_notebook_defaults({"nodes": 3, "retries": 3})
    options = config.resolve(option_line.parse("--nodes 4 --env A=4 --devices 2"))
    assert (options.nodes, options.retries, options.name, options.keep_warm) == (4, 3, "variable", 60)
    assert (options.env, options.gpu, options.devices) == ({"A": "4", "B": "true"}, 0, 2)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-8", "\r\n")])
def test_the_file_is_read_as_editors_save_it(settings, encoding, newline):
    settings.write_text('format = "1"\n[profiles.default]\nname = "é"\n', encoding, newline=newline)
    assert config.resolve({}).name == "é"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[profiles.a]".encode("utf-16"), "is not UTF-8.*Save it as UTF-8"),
        (b"nodes = 2", r"Put options under \[profiles.default\]"),
        (b"[profiles.a]\nnode = 2", r"no option node in \[profiles.a\] of .*Did you mean nodes"),
        (b"[profiles.default]\nnodes = 'many'", "--nodes in .* must be a whole number"),
        (b"[profiles.default\n", "cannot be read as TOML.*line 1"),
        (b"# caf\xe9", "Save it as UTF-8"),
        (b"format = 2", "Upgrade jaxtrain-nb"),
    ],
)
def test_a_bad_file_is_named(settings, text, expected):
    settings.write_bytes(text)
    with pytest.raises(jt.SubmitError, match=expected) as refused:
        config.resolve({})
    assert str(settings) in str(refused.value)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: jt.submit(None), r"Pass `train`, not `train\(\)`"),
        (lambda: jt.submit(print, 5), r"args=\(x,\)"),
        (lambda: jt.submit(print, node=2), "Did you mean nodes"),
        (lambda: jt.submit(print, nodes=True), "a whole number"),
        (lambda: jt.submit(print, storage="s3://me:hunter2@bucket"), "holds credentials"),
    ],
)
def test_submit_refuses_slips(call, expected):
    with pytest.raises(jt.SubmitError, match=expected):
        call()


def test_an_option_that_the_backend_ignores_draws_a_warning():
    assert "The local backend ignores --image." in str(jt.submit(print, image="x", dry_run=True))
