"""Runs a random notebook through a driver, and compares the outcome with plain Python's."""

import json
import os
import shutil
from typing import Protocol

from . import comparing
from .notebooks import Notebook, Place, execute, own_generators


class Driver(Protocol):
    """A notebook with a session. It is used for one notebook after another."""

    def run(self, source: str, place: Place) -> str | None:
        """Run a cell. If it fails, return the error as text that has the exception's name in it."""

    def pull(self) -> str | None:
        """`session.pull()`. If it fails, return the error."""

    def describe(self, notebook: Notebook) -> list:
        """`comparing.describe` of its names and generators, in the notebook's namespace."""

    def describe_ranks(self, notebook: Notebook, defined: list[str]) -> list[list]:
        """The same on each rank, in a cell that uses all that is `defined`.

        That is a cell of the session if `notebook.has_session`, and otherwise a job.
        """

    def clear(self, notebook: Notebook, differed: bool) -> None:
        """Forget its variables. If it `differed`, nothing of it may spoil the next."""


class DriverError(Exception):
    """A driver could not describe the variables, which counts as a difference."""


def difference(driver: Driver, notebook: Notebook) -> str | None:
    """The first way in which `driver` differs from plain Python, or None."""
    plain = PlainDriver()
    with own_generators():
        assert _run_cells(plain, notebook) is None, f"this notebook does not repeat itself:\n{notebook}"
        expected = plain.describe(notebook)
    defined = [name for name in notebook.names if name in plain.namespace]
    with own_generators():
        try:
            found = _run_cells(driver, notebook) or _compare(driver, notebook, expected, defined)
        except DriverError as error:
            found = str(error)
    driver.clear(notebook, differed=found is not None)
    return found


def _run_cells(driver, notebook):
    for number, cell in enumerate(notebook.cells):
        error = driver.pull() if cell.place is Place.PULL_ALL else driver.run(cell.source, cell.place)
        if error and not (cell.raises and cell.raises in error):
            return f"Cell {number} failed: {error}"
        if cell.raises and not error:
            return f"Cell {number} did not raise {cell.raises}"
    return None


def _compare(driver, notebook, expected, defined):
    if found := comparing.first_difference(expected, driver.describe(notebook)):
        return f"In the notebook, {found}"
    for rank, description in enumerate(driver.describe_ranks(notebook, defined)):
        if found := comparing.first_difference(expected, description):
            return f"On rank {rank}, {found}"
    return None


class PlainDriver:
    """Plain Python: every cell runs in one namespace, wherever it was meant to."""

    def __init__(self):
        self.namespace = {"__name__": "__main__"}

    def run(self, source, place):
        return execute(source, self.namespace)

    def pull(self):
        return None

    def describe(self, notebook):
        return comparing.describe(self.namespace, notebook.names, notebook.generators)

    def describe_ranks(self, notebook, defined):
        return [self.describe(notebook)]

    def clear(self, notebook, differed):
        self.namespace = {"__name__": "__main__"}


class KernelDriver:
    """A real kernel that has loaded the extension, and a session of `nodes` ranks. It is a context."""

    def __init__(self, kernel, nodes):
        self.kernel = kernel
        self.nodes = nodes
        self.name = f"random-{os.urandom(3).hex()}"
        self.session = f"jt.session({self.name!r})"

    def __enter__(self):
        shutil.copy(comparing.__file__, self.kernel.folder)
        self.kernel.run("import comparing, json, jaxtrain_nb as jt")
        self.kernel.run(f"jt.session({self.name!r}, nodes={self.nodes}).variables();")
        return self

    def __exit__(self, *_):
        self.kernel.run(f"{self.session}.close()")

    def run(self, source, place):
        # A job would call a last `def`, and return a last expression.
        return self._error(f"{self._magic(place)}{source}\npass")

    def pull(self):
        return self._error(f"{self.session}.pull();")

    def describe(self, notebook):
        return self._printed(self._describing(notebook))

    def describe_ranks(self, notebook, defined):
        magic = self._magic(Place.SESSION) if notebook.has_session else f"%%jaxtrain --nodes {self.nodes}\n"
        uses = ", ".join([*defined, *notebook.generators])
        if error := self._error(f"{magic}[{uses}]\n{self._describing(notebook)}"):
            raise DriverError(f"The ranks could not be described: {error}")
        return self._printed(f"[_job.result(rank) for rank in range({self.nodes})]")

    def clear(self, notebook, differed):
        defined = self.kernel.value(f"sorted(globals().keys() & {notebook.names})")
        self.kernel.run("\n".join(f"del {name}" for name in defined) or "pass")
        if differed and notebook.has_session:
            self.kernel.run(f"{self.session}.restart()")

    def _magic(self, place):
        return {
            Place.PLAIN: "",
            Place.PULL: f"%%jaxtrain --nodes {self.nodes} --pull\n",
            Place.SESSION: f"%%jaxtrain --session {self.name}\n",
            Place.SESSION_PULL: f"%%jaxtrain --session {self.name} --pull\n",
        }[place]

    def _describing(self, notebook):
        return f"comparing.describe(globals(), {notebook.names}, {notebook.generators})"

    def _error(self, source):
        cell = self.kernel.finish(self.kernel.start(source))
        return f"{cell.error_name}\n{cell.error}" if cell.error_name else None

    def _printed(self, expression):
        cell = self.kernel.finish(self.kernel.start(f"print(json.dumps({expression}))"))
        if cell.error_name:
            raise DriverError(f"The variables could not be described: {cell.error}")
        return json.loads(cell.text.splitlines()[-1])
