"""What import-linter cannot check."""

import re
from collections import Counter

from jaxtrain_nb import compat
from jaxtrain_nb.backends.runtime import TRAVELLING, runtime_files

from .manual import ROOT

PACKAGE = ROOT / "jaxtrain_nb"
MODULES = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]


def test_no_folder_is_crowded():
    counts = Counter(str(path.parent) for path in MODULES if path.name != "__init__.py")
    assert counts["."] <= 8
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_folders_decide_what_travels():
    sent = {
        name.removeprefix("jaxtrain_nb/") for name in runtime_files("pod") if name.startswith("jaxtrain_nb/")
    }
    others = ("ray", "machine")
    wanted = {str(path) for path in MODULES if path.parts[0] in TRAVELLING and path.parent.name not in others}
    assert sent == {"__init__.py", *wanted}


def test_private_modules_of_libraries_are_named_in_compat_alone():
    private = re.compile(r"\b(jax\._src|jaxlib\._|ray\._private|ray\.experimental\.internal)")
    assert {path.parts[0] for path in MODULES if private.search((PACKAGE / path).read_text())} == {"compat"}


def test_a_missing_private_name_says_once_what_is_lost(caplog):
    assert [compat.find("json:_gone", "nothing is parsed") for _ in range(2)] == [None, None]
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "lack json:_gone, so nothing is parsed" in caplog.text
