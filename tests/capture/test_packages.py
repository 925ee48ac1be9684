"""Packages that a job needs, and its Python lacks."""

import os
import sys
from importlib import metadata
from pathlib import Path

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.options import requirement_files

from .. import bare_python
from ..bare_python import install
from ..cluster.wheels import write_wheel

OTHER_PYTHON = "cp38-cp38-manylinux2014_x86_64"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    made = bare_python.make(folder)
    install(bare_python.packages_of(folder), "elder", "1.0")
    install(bare_python.packages_of(folder), "shared", "3.0")
    return made


@pytest.fixture(scope="module", autouse=True)
def ours(tmp_path_factory):
    """Further packages of the notebook's."""
    folder = tmp_path_factory.mktemp("notebook") / "site-packages"
    wants = ["elder>=2", "shared", "extras[more]", "never; python_version < '3'"]
    install(folder, "top", code="import elder, shared, added", requires=wants)
    install(folder, "elder", "2.0")
    install(folder, "shared", "2.0")
    install(folder, "extras", requires=["added; extra == 'more'", "never; extra == 'other'"])
    install(folder, "added")
    install(folder, "never", tag=OTHER_PYTHON)
    install(folder, "tinylib", tag=OTHER_PYTHON)
    install(folder, "wrapper", code="from tinylib import *", requires=["tinylib"])
    install(folder, "futuristic", requires=["jax>=99"])
    install(folder, "modern", python=">=4")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


def trains():
    import flax.linen as nn
    import jax
    import msgpack._cmsgpack
    import optax

    weights = nn.Dense(2).init(jax.random.key(0), jax.numpy.ones(3))
    updates, _ = optax.sgd(0.5).update(weights, optax.sgd(0.5).init(weights))
    return float(updates["params"]["kernel"].sum()), msgpack._cmsgpack.__file__


def versions():
    import top

    return top.elder.VERSION, top.shared.VERSION, top.added.VERSION


def needs_the_impossible():
    import futuristic, modern, wrapper  # noqa: E401, F401, I001


def may_do_without():
    try:
        import wrapper
    except ImportError:
        return "without"
    return wrapper.ANSWER


def asked(job):
    return "installing" in [event.get("phase") for event in job.events()]


def test_real_libraries_are_copied_with_their_compiled_parts_and_only_once(python):
    first = jt.submit(trains, nodes=2, python=python)
    value, file = first.result(1)
    assert value == trains()[0]
    assert Path(file).is_relative_to(os.environ["JAXTRAIN_HOME"])
    second = jt.submit(trains, python=python).wait()
    assert (asked(first), asked(second)) == (True, False)

    os.remove(file)  # As a scratch disk's purge would.
    assert jt.submit(trains, python=python).result()[0] == value


def test_dependencies_follow_markers_and_extras_and_replace_only_what_does_not_fit(python):
    assert jt.submit(versions, python=python).result() == ("2.0", "3.0", "1.0")


def test_all_that_cannot_be_copied_is_named_in_one_message_with_the_fix(python):
    with pytest.raises(jt.JobFailed) as failed:
        jt.submit(needs_the_impossible, python=python).wait()
    first, *details = str(failed.value).splitlines()
    assert "lacks futuristic, modern, wrapper" in first
    assert f"`--pip jax=={metadata.version('jax')} --pip auto`" in first
    for words in (
        "needs jax>=99",
        "modern==1.0: it needs Python >=4",
        "tinylib==1.0: it is compiled for cp38",
    ):
        assert any(words in line for line in details), words


def test_a_guarded_import_draws_a_warning_and_pip_auto_installs_what_is_left(python, tmp_path):
    job = jt.submit(may_do_without, python=python)
    assert job.result() == "without"
    assert "lacks wrapper" in job.state().warnings[0]
    index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(write_wheel(tmp_path).parent)}
    assert jt.submit(may_do_without, python=python, pip=["auto"], env=index).result() == 42


def test_a_sessions_later_cell_brings_its_packages_and_a_dry_run_lists_them(python):
    with jt.session("supplied", python=python, nodes=2) as session:
        assert session.submit(int).result() == 0
        assert session.submit(versions).result(1) == ("2.0", "3.0", "1.0")
    assert "Needs, besides JAX: flax 0." in str(jt.submit(trains, dry_run=True))


LOCK = """lock-version = "1.0"
[[packages]]
name = "flax"
version = "0.10.2"
[[packages]]
name = "colorama"
version = "0.4.6"
marker = "os_name == 'nt'"
[[packages]]
name = "mine"
directory = { path = "." }
"""
COMPILED = (
    "# by pip-compile\r\n-i https://index.test/simple\r\nflax==0.10.2 \\\r\n  --hash=sha256:00  # via x\r\n"
)
FILES = {
    "plain.txt": (b"flax==0.10.2\n\n-e .\n-r more.txt # too\n", ["flax==0.10.2", "optax>=0.2"]),
    "compiled.txt": (COMPILED.encode("utf-8-sig"), ["flax==0.10.2"]),
    "frozen.txt": ("flax==0.10.2\r\n".encode("utf-16"), ["flax==0.10.2"]),
    "pyproject.toml": (b'[project]\ndependencies = ["flax[all] >=0.10"]', ["flax[all] >=0.10"]),
    "pylock.toml": (LOCK.encode(), ["flax==0.10.2", "colorama==0.4.6 ; os_name == 'nt'"]),
}


@pytest.mark.parametrize("name", FILES)
def test_requirements_are_read_from_files_as_people_save_them(tmp_path, name):
    content, expected = FILES[name]
    (tmp_path / name).write_bytes(content)
    (tmp_path / "more.txt").write_text("optax>=0.2")
    assert requirement_files.read(str(tmp_path / name)).pip == expected


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "-r a.txt", "includes itself"),
        ("a.txt", "-c pins.txt", "pip-compile"),
        ("a.txt", "pip install flax", "no requirement"),
        ("pyproject.toml", "[tool.poetry]", "no `dependencies`"),
        ("pylock.toml", "lock-version =", "not a valid"),
    ],
)
def test_a_bad_requirements_file_is_refused_with_the_cause(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(jt.SubmitError, match=words):
        jt.submit(int, requirements=tmp_path / name)


def test_a_requirements_file_is_installed_with_its_index(tmp_path):
    def answer():
        import tinylib

        return tinylib.ANSWER

    (tmp_path / "requirements.txt").write_text(
        f"--no-index\n-f {write_wheel(tmp_path).parent}\ntinylib==1.0\n"
    )
    assert jt.submit(answer, requirements=tmp_path / "requirements.txt", python=sys.executable).result() == 42
