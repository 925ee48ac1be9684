"""The process-wide settings of JAX, NumPy, Keras and MLflow, and the seeded global generators.

The notebook and the ranks run the same code. A setting's name is its library's top-level module, a
colon and a word, as in `jax:jax_enable_x64`. Some libraries keep their settings for each thread, so
call `read` and `apply` on the thread that runs the cells.
"""

from collections.abc import Mapping
from typing import Any

from . import jax_options, keras_options, mlflow_tracking, numpy_options, seeds
from .imports import imported
from .jax_options import JAX_DEFAULTS
from .left_behind import staying_behind
from .seeds import watch_seeds

__all__ = ["JAX_DEFAULTS", "apply", "is_deliberate", "label", "read", "staying_behind", "watch_seeds"]

# In the order in which they are applied: Keras asks JAX whether 64 bits are on.
_LIBRARIES: dict[str, Any] = {
    "jax": jax_options,
    "numpy": numpy_options,
    "keras": keras_options,
    "mlflow": mlflow_tracking,
}
_TITLES = {"numpy": "NumPy", "keras": "Keras", "mlflow": "MLflow", "random": "Python", "torch": "PyTorch"}
_WORDS = {
    "errstate": "handling of floating-point errors",
    "printoptions": "print options",
    "generator": "global random generator",
    "dtype_policy": "dtype policy",
    "tracking_uri": "tracking URI",
    "run": "active run",
    "experiment": "experiment",
    "backend": "backend",
}


def read() -> dict[str, Any]:
    """The settings of imported libraries that differ from their defaults, as JSON."""
    found = {f"{library}:generator": value for library, value in seeds.read().items()}
    for library, options in _LIBRARIES.items():
        if module := imported(library):
            found.update({f"{library}:{name}": value for name, value in options.read(module).items()})
    return found


def apply(changes: Mapping[str, Any]) -> None:
    """Take on values that `read` gave. None puts a setting back to its default.

    This imports the libraries that are given a value. Call it before anything else imports Keras,
    whose backend cannot change afterwards.
    """
    by_library: dict[str, dict[str, Any]] = {}
    generators = {}
    for key, value in changes.items():
        library, _, name = key.partition(":")
        if name == "generator":
            generators[library] = value
        elif value is not None or imported(library):
            by_library.setdefault(library, {})[name] = value
    for library, options in _LIBRARIES.items():
        if library in by_library:
            options.apply(by_library[library])
    seeds.apply(generators)  # Last, since importing a library may draw numbers.


def is_deliberate(name: str, old: Any, new: Any) -> bool:
    """False if all that lies between two values of `read` is that a generator was drawn from."""
    if name.endswith(":generator") and old is not None and new is not None:
        return bool(old["seeding"] != new["seeding"])
    return True


def label(name: str) -> str:
    """What a message calls a setting."""
    library, _, setting = name.partition(":")
    if library == "jax":
        return f"JAX's `{setting}`"
    return f"{_TITLES.get(library, library)}'s {_WORDS.get(setting, f'`{setting}`')}"
