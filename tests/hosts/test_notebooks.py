"""The manual and the gallery on the hosts, with nothing changed but settings."""

import shlex

import pytest

from .. import bare_python
from ..gallery.running import run_notebook
from ..manual import ROOT, run_page


def line(options):
    return " ".join(
        f"--{name.replace('_', '-')} {shlex.quote(str(value))}" for name, value in options.items()
    )


def test_the_page_on_ssh_runs(site, tmp_path):
    config = site.folder() / "config"
    config.write_text(f"{site.config.read_text()}Host gpu1\nHostName node1\nHost gpu2\nHostName node2\n")
    settings = line({"ssh_config": config, "python": site.python})
    assert "['node1', 'node2']" in run_page(ROOT / "docs/ssh.md", tmp_path, f"%jaxtrain config {settings}")


def test_the_page_on_slurm_runs(site, tmp_path):
    printed = run_page(ROOT / "docs/slurm.md", tmp_path, f"%jaxtrain config {line(site.slurm)}")
    assert "['node1', 'node2']" in printed
    assert "--account=lab" in printed


@pytest.fixture(scope="module")
def only_jax(site):
    return bare_python.make(site.folder())


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("backend", ["ssh", "slurm"])
def test_mnist_learns_on_nodes_that_have_only_jax(site, only_jax, backend, tmp_path):
    read = ["accuracy", "job.record.backend", "[rank.host for rank in job.state().ranks]"]
    options = line({**getattr(site, backend), "python": only_jax})
    run = run_notebook("mnist", tmp_path, backend=backend, options=options, read=read, epochs=2, sweep=[])
    assert [run[each] for each in read[1:]] == [backend, ["node1", "node2"]]
    assert run["accuracy"] > 0.88
