import os

import pytest

from ..kernel import Kernel

IMPORTS = """
%load_ext jaxtrain_nb
import os, time, weakref
from types import SimpleNamespace
import jax, jax.numpy as jnp, numpy as np
import jaxtrain_nb as jt
"""
ENVIRONMENT = {
    "JAXTRAIN_VIEW": "text",
    "KERAS_BACKEND": "jax",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
}


class Cells:
    """Runs cells at each place: in the kernel, in a job, and in the session that `session` is there."""

    def __init__(self, kernel, name=None, nodes=2):
        self.kernel = kernel
        self.name = name or f"cases-{os.urandom(3).hex()}"
        self.nodes = nodes
        self.plain = kernel.run
        self.value = kernel.value
        kernel.run(f"{IMPORTS}session = jt.session({self.name!r}, nodes={nodes})")
        self._own_names = set(self._names())

    def job(self, source, options="", **how):
        return self.plain(f"%%jaxtrain {options}\n{source}", **how)

    def pull(self, source, options="", **how):
        return self.job(source, f"{options} --pull", **how)

    def session(self, source, options="", **how):
        return self.job(source, f"--session {self.name} {options}", **how)

    def results(self):
        """What the last cell of the session gave on each rank."""
        return self.value(f"[_job.result(rank) for rank in range({self.nodes})]")

    def in_job(self, source):
        self.job(source)
        return self.value("_job.result()")

    def in_session(self, source):
        """The value of the cell, which must be the same on all ranks."""
        self.session(source)
        first, *others = self.results()
        assert all(other == first for other in others), (first, others)
        return first

    def clear(self):
        self.plain("session.pull();")
        self.plain("\n".join(f"del {name}" for name in self._names() if name not in self._own_names))

    def _names(self):
        return self.value("[name for name in globals() if not name.startswith('_')]")


def names(cell, variable):
    """Whether a message under the cell names the variable. A traceback's source has no backquotes."""
    return f"`{variable}" in cell.text + cell.error


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("notebook"), **ENVIRONMENT) as running:
        running.run("%load_ext jaxtrain_nb")
        yield running


@pytest.fixture(scope="module")
def shared_cells(kernel):
    cells = Cells(kernel)
    yield cells
    cells.plain("session.close()")


@pytest.fixture
def cells(shared_cells):
    """The module's kernel and its session of two ranks, with no variables of earlier tests."""
    yield shared_cells
    shared_cells.clear()
