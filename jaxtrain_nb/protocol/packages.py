"""The packages that a job needs. A node says which it `Lacks`, and the notebook answers with a `Supply`."""

from dataclasses import dataclass, field
from pathlib import Path

from .typed import Stored

_FILE = "packages.json"
# They are loaded before any job, and must fit the nodes' devices. So they are never copied or replaced.
OF_JAX = ("jax", "jaxlib", "numpy", "scipy", "ml-dtypes", "opt-einsum")
# The value of `--pip` that stands for whatever cannot be copied.
AUTO = "auto"


@dataclass(frozen=True)
class Needs(Stored):
    """The installed packages that a program imports. It is kept in the bundle.

    Attributes:
        modules: The top-level modules that it imports of each distribution.
        required: The distributions that it is sure to import. It may well do without the others.
        installation: Changes whenever a package is installed in the notebook's Python.
        may_install: Whether pip is to install what cannot be copied.
        obstacle: Why the notebook cannot send packages to these nodes, if that is known.
    """

    modules: dict[str, list[str]] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    installation: str = ""
    may_install: bool = False
    obstacle: str | None = None

    def write(self, bundle: Path) -> None:
        if self.modules:
            (bundle / _FILE).write_bytes(self.encode())

    @classmethod
    def read(cls, bundle: Path) -> "Needs":
        try:
            return cls.decode((bundle / _FILE).read_bytes(), "The job's list of packages")
        except FileNotFoundError:  # A job that needs no packages has no such file.
            return cls()
