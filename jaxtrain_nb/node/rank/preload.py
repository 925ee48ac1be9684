"""Imports the heavy libraries ahead of the job."""

import importlib
import logging
import os
from collections.abc import Iterable

from ...protocol.errors import SetupError

# Known to start no JAX backend and no thread on import, so safe before connecting and before a fork.
# Anything else that the program imports waits until JAX is connected.
HEAVY = (
    "flax.linen",
    "flax.nnx",
    "IPython.display",
    "jax.experimental.multihost_utils",
    "matplotlib.pyplot",
    "optax",
    "orbax.checkpoint",
)
# Every worker would import these for itself, as it first connects and compiles.
_IMPORTED_LATE = ("encodings.idna", "jaxlib.mlir.dialects.builtin", "jaxlib.mlir.dialects.mhlo")
_OWN = (
    "shipping.program",
    "shipping.results",
    "shipping.sync.pulls",
    "node.rank.checks.watch",
    "node.rank.children",
    "node.rank.timing",
    "node.session.worker.cells",
)
FIGURE_BACKEND = "module://jaxtrain_nb.node.rank.figures"


def wanted(imports: Iterable[str]) -> list[str]:
    used = [f"{name}." for name in imports]
    return [module for module in HEAVY if any(name.startswith(f"{module}.") for name in used)]


def preload(imports: Iterable[str]) -> None:
    os.environ["MPLBACKEND"] = FIGURE_BACKEND
    try:
        importlib.import_module("jax")
    except ModuleNotFoundError as error:
        raise SetupError(
            f"has no JAX ({error}). Add `--pip jax`, or choose an image or Python that has it"
        ) from None
    for module in _OWN:
        importlib.import_module(f"jaxtrain_nb.{module}")
    for module in [*_IMPORTED_LATE, *wanted(imports)]:
        try:
            importlib.import_module(module)
        except Exception as error:  # Whatever needs it meets the same error, and explains it.
            logging.getLogger(__name__).info("%s was not imported ahead: %s", module, error)
