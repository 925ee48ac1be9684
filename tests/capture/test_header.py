"""A header's settings are taken where the cell's text settles them, and are named everywhere else."""

import ast
import os

import pytest

from jaxtrain_nb.capture import header

SET = "os.environ['XLA_A'] = '1'"


def read(text, **notebook):
    return header.read(ast.parse(text), notebook)


@pytest.mark.parametrize(
    "text",
    [
        f"if os.environ.get('USE_IT'): {SET}",
        f"if not os.getenv('USE_IT'): {SET}",
        f"if 'USE_IT' in os.environ: {SET}",
        f"if 'XLA_B' not in os.environ: {SET}",
        f"if os.environ: {SET}",
        f"wanted = os.getenv('USE_IT', '0') == '1'\nif wanted: {SET}",
        f"if os.getenv('USE_IT'): pass\nelse: {SET}",
        "os.environ['XLA_A'] = os.environ.get('SCRATCH', 'x')",
        "os.environ['XLA_A'] = os.getenv('XLA_A', '') + ' --more'",
        "os.environ['XLA_A'] += ' --more'",
        "os.environ['XLA_A'] = '1' if os.getenv('USE_IT') else '0'",
        "os.environ.setdefault('SCRATCH', 'x')\nos.environ['XLA_A'] = os.environ['SCRATCH']",
        "from os import getenv as get\nos.environ['XLA_A'] = get('SCRATCH', 'x')",
        f"try:\n    import cupy\n    {SET}\nexcept ImportError: pass",
        f"with lock: {SET}",
        f"while more(): {SET}",
        f"{SET}\nif pick(): del os.environ['XLA_A']",
        f"{SET}\nos.environ.pop('XLA_A')",
        "for name, value in {'XLA_A': '1'}.items(): os.environ[name] = value",
        "def put(name): os.environ[name] = '1'\nname = 'OTHER'\nput('XLA_A')",
        "name = 'XLA_' + 'A'\nos.environ[name] = pick()",
        "os.environ.update(dict(XLA_A=pick()))",
        "os.environ |= {'XLA_A': pick()}",
        "env = os.environ\nif pick(): env['XLA_A'] = '1'",
        "if pick(): from os import environ as env\nenv['XLA_A'] = '1'",
        "put = os.environ.setdefault\nput('XLA_A', '1')",
        "with mock.patch.dict(os.environ, XLA_A='1'): import jax",
        "flags = ['a']\nsame = flags\nsame.append('b')\nos.environ['XLA_A'] = ' '.join(flags)",
        "def grow():\n    global n\n    n = 2\nn = 1\ngrow()\nos.environ['XLA_A'] = str(n)",
        "n = 1\nfrom settings import n\nos.environ['XLA_A'] = str(n)",
        "n = 1\nfrom settings import *\nos.environ['XLA_A'] = str(n)",
        "from mine import str\nos.environ['XLA_A'] = str(1)",
        "os.environ['XLA_A'] = 'x' * 10_000_000_000",
    ],
)
@pytest.mark.parametrize("kernel_has_them", [False, True])
def test_what_only_running_would_tell_is_named(text, kernel_has_them, monkeypatch):
    for name in ("USE_IT", "SCRATCH", "XLA_A", "XLA_B") if kernel_has_them else ():
        monkeypatch.setenv(name, "1")
    found = read(text)
    assert (found.env, list(found.unknown)) == ({}, ["XLA_A"])


@pytest.mark.parametrize(
    "text",
    [
        "import os as system\nsystem.environ['XLA_A'] = '1'",
        "from os import environ as env\nenv['XLA_A'] = '1'",
        "env = os.environ\nenv.update(XLA_A='1')",
        "os.environ |= {'XLA_A': '1'}",
        "os.putenv('XLA_A', '1')",
        "name = 'XLA_A'\nos.environ[name] = '1'",
        "settings = {'XLA_A': '1'}\nos.environ.update(settings)",
        "os.environ['XLA_A'] = ''\nos.environ['XLA_A'] += '1'",
        "os.environ['N'] = '1'\nos.environ['XLA_A'] = os.getenv('N', '2')",
        f"{SET}\nos.environ.setdefault('XLA_A', '2')",
        f"if __name__ == '__main__':\n    {SET}\n    main()",
        "a, b = 2, 3\nprint(a)\nos.environ['XLA_A'] = '%d' % (a * b - 5)",
        "n: int = 0\nn += 1\nos.environ['XLA_A'] = '{}'.format(n) if 0 < n < 2 and n else ''",
        "parts = []\nsame = parts\nsame += [f'{1.2:.0f}']\nos.environ['XLA_A'] = ''.join(parts)",
    ],
)
def test_what_the_text_settles_is_taken(text):
    assert read(text) == header.Header({"XLA_A": "1"})
    assert "XLA_A" not in os.environ


def test_a_copy_of_the_environment_and_other_variables_are_no_header():
    assert read("env = dict(os.environ)\nenv['XLA_A'] = '1'\nos.environ['HOME'] = pick()") == header.Header()
    assert read("import jax\nos.environ.update(secrets())") == header.Header()


def test_a_default_that_the_notebooks_environment_contradicts_is_named(monkeypatch):
    monkeypatch.setenv("XLA_A", "2")
    assert read("os.environ.setdefault('XLA_A', '1')") == header.Header({}, {"XLA_A": 1})


def test_the_notebooks_names_count():
    assert read("env['XLA_A'] = '1'", env=os.environ).env == {"XLA_A": "1"}
    assert read("os.environ.update(SETTINGS)", SETTINGS={"XLA_A": "1"}).unknown == {"XLA_A": 1}
    assert read("grow()\nos.environ['XLA_A'] = str(n)", n=1, grow=lambda: None).unknown == {"XLA_A": 2}


def test_an_option_is_named_if_jax_may_have_been_imported_before_it():
    assert read("if pick(): import jax\nos.environ['JAX_A'] = '1'") == header.Header({}, {"JAX_A": 2})


def test_the_warning_names_the_option_that_gives_64_bits(notebook, capsys, monkeypatch):
    monkeypatch.setenv("USE_X64", "1")
    cell = (
        "import os\nif os.environ.get('USE_X64'): os.environ['JAX_ENABLE_X64'] = '1'\n"
        "import jax\njax.numpy.ones(1).dtype.name"
    )
    notebook.run("%load_ext jaxtrain_nb", f"%%jaxtrain --dry-run\n{cell}")
    assert "--env JAX_ENABLE_X64=VALUE" in capsys.readouterr().out
    notebook.run(f"%%jaxtrain --view text --env JAX_ENABLE_X64=1\n{cell}")
    assert "too late" not in "".join(capsys.readouterr())
    assert notebook.names["_job"].result() == "float64"


def test_a_header_whose_names_are_computed_draws_a_warning(notebook, capsys):
    cell = "import json, os\nos.environ.update(json.load(open('settings.json')))\nimport jax"
    notebook.run("%load_ext jaxtrain_nb", f"%%jaxtrain --dry-run\n{cell}")
    assert "Line 3 sets a variable whose name is computed" in (said := capsys.readouterr().out)
    assert "--env NAME=VALUE" in said
