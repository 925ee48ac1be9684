"""What import-linter cannot check."""

import ast
import re
import subprocess
import sys

import pytest

from jaxtrain_nb import compat
from jaxtrain_nb.backends.runtime import runtime_files

from .manual import ROOT

PACKAGE = ROOT / "jaxtrain_nb"
MODULES = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
# Names that begin with an underscore, and are documented all the same.
DOCUMENTED = {"_exit", "_getframe", "_current_frames", "_asdict", "_fields", "_make", "_replace"}
PRIVATE_MODULE = re.compile(r"\b(jax\._src|jaxlib\._|ray\._private|ray\.experimental\.internal)")
# The second takes Keras's models apart, and so is about nothing else.
MAY_USE_PRIVATE_NAMES = ("compat/", "shipping/keras_models/")


def defined_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name("self"), attr=name, ctx=ast.Store()):
                yield name


def private_names_of_libraries(sources):
    """For each module, the private modules and attributes that it uses, and that none of them defines."""
    trees = {name: ast.parse(text) for name, text in sources.items()}
    ours = {name for tree in trees.values() for name in defined_names(tree)}
    found = {}
    for name, tree in trees.items():
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        private = {each for each in attributes if re.match(r"_[a-z]", each)} - ours - DOCUMENTED
        if used := private | set(PRIVATE_MODULE.findall(sources[name])):
            found[name] = used
    return found


def test_private_names_of_libraries_are_used_in_compat_alone():
    sources = {str(path): (PACKAGE / path).read_text() for path in MODULES}
    sources["offender.py"] = "import atexit, jax._src.api\natexit._ncallbacks()"
    found = private_names_of_libraries(sources)
    outside = {name: used for name, used in found.items() if not name.startswith(MAY_USE_PRIVATE_NAMES)}
    assert outside == {"offender.py": {"_ncallbacks", "jax._src"}}


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        ("", "hosts.local"),
        ("pod", "hosts.pod.first_process"),
        ("pod", "relay"),
        ("machine", "hosts.machine.relay"),
    ],
)
def test_a_runner_starts_with_the_standard_library_alone(tmp_path, host, entry):
    for name, content in runtime_files(host).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-S", "-E", "-c", f"import jaxtrain_nb.node.{entry}"]
    started = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert started.returncode == 0, started.stderr


def test_a_missing_private_name_says_once_what_is_lost(caplog):
    assert [compat.find("json:_gone", "nothing is parsed") for _ in range(2)] == [None, None]
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "lack json:_gone, so nothing is parsed" in caplog.text
