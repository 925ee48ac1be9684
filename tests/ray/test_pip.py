"""`--pip` through Ray's runtime environment. The suite has no network, so the package is a local wheel."""

import zipfile

import pytest

import jaxtrain_nb as jt

from .. import copied
from .programs import nothing

pytestmark = pytest.mark.timeout(1500)


def greet():
    import greeting

    raise RuntimeError(greeting.WORDS)


def wheel(folder, requires=""):
    path = folder / "greeting-1.0-py3-none-any.whl"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n{requires}",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("greeting.py", "WORDS = 'from the wheel'")
        for name, text in files.items():
            archive.writestr(f"greeting-1.0.dist-info/{name}", text)
    return str(path)


def test_a_package_is_installed_or_its_failure_is_told(start, tmp_path_factory):
    offline = {"PIP_NO_INDEX": "1"}
    # The error of a dataset function shows what the job can import, without the cost of workers.
    wheel(links := tmp_path_factory.mktemp("links"))
    from_links = offline | {"PIP_FIND_LINKS": str(links), "PATH": "/usr/bin:/bin"}
    good = start(nothing, pip="greeting", dataset={"a": greet}, env=from_links)
    bad = start(nothing, pip=wheel(tmp_path_factory.mktemp("bad"), "Requires-Dist: absent\n"), env=offline)
    with pytest.raises(jt.JobFailed, match="RuntimeError: from the wheel"):
        good.wait()
    with pytest.raises(jt.JobFailed, match=r"(?s)Check --pip.*No matching distribution found for absent"):
        bad.wait()


def test_a_package_that_the_cluster_lacks_is_copied(start):
    copied.check(start(copied.needs_equinox, nodes=2))
