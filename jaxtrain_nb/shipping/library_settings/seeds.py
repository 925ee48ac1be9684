"""Which global random generators have been seeded, and how often.

One that has not must stay behind, or every rank would draw the same "random" numbers. The same seed
given twice leaves the same state, so the functions that seed are wrapped, and their calls counted.
"""

import functools
import importlib
import os
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...compat import keras_private
from .. import generators
from . import earlier_seeds
from .imports import imported


@dataclass
class _Generator:
    """What is known of one library's generator."""

    module: str
    # The module's functions that seed it if they are given a value, and those that never do.
    seeders: tuple[str, ...]
    unseeders: tuple[str, ...]
    was_seeded: Callable[[Any], bool]
    watched: Any = None
    # The number of the seeding that the state descends from, or None. No number is used twice.
    seeding: int | None = None
    highest: int = 0

    def note(self, seeded: bool) -> None:
        self.highest += 1
        self.seeding = self.highest if seeded else None


_GENERATORS = {
    "random": _Generator("random", ("seed", "setstate"), (), earlier_seeds.in_python),
    "numpy": _Generator(
        "numpy.random", ("seed", "set_state"), ("set_bit_generator",), earlier_seeds.in_numpy
    ),
    "torch": _Generator("torch", ("manual_seed", "set_rng_state"), ("seed",), earlier_seeds.in_torch),
    "keras": _Generator("keras.utils", ("set_random_seed",), (), earlier_seeds.in_keras),
}
# Python gives a forked child a seed from the system.
os.register_at_fork(after_in_child=lambda: _GENERATORS["random"].note(False))


def watch_seeds() -> None:
    """Note all later seeding in the libraries that are imported by now. It may be called again."""
    for library, generator in _GENERATORS.items():
        module = imported(library) and imported(generator.module)
        if not module or module is generator.watched:
            continue
        generator.watched = module
        generator.seeding = None
        if generator.was_seeded(module):
            generator.note(True)
        for name in generator.seeders + generator.unseeders:
            if original := getattr(module, name, None):
                _replace(name, original, _noting(generator, name, original))


def _noting(generator: _Generator, name: str, original: Any) -> Any:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        seed = args[0] if args else next((kwargs[key] for key in kwargs if key != "version"), None)
        generator.note(name in generator.seeders and seed is not None)
        return result

    # Pickles find it under the original's public name.
    wrapper.__module__ = generator.module
    wrapper.__name__ = wrapper.__qualname__ = name
    if hasattr(original, "__self__"):
        vars(wrapper)["__self__"] = original.__self__
    return wrapper


def _replace(name: str, original: Any, wrapper: Any) -> None:
    """Put the wrapper in the library, and wherever `from library import name` has put the original."""
    for module in list(sys.modules.values()):
        if type(module) is types.ModuleType and vars(module).get(name) is original:
            setattr(module, name, wrapper)
    setattr(sys.modules[wrapper.__module__], name, wrapper)
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    main.update({alias: wrapper for alias, value in list(main.items()) if value is original})


def read() -> dict[str, Any]:
    """The seeded generators, by library."""
    watch_seeds()
    found = {}
    for library, generator in _GENERATORS.items():
        seeding = generator.seeding
        if library == "keras" and seeding is None and "random" in found:
            seeding = 0  # Keras takes its generator's seed from Python's.
        if seeding is None or not imported(library) or not generator.watched:
            continue
        if library == "numpy" and type(generator.watched.get_bit_generator()).__name__ != "MT19937":
            continue  # `staying_behind` says so.
        if library == "keras":
            state = keras_private.generator_state()
        else:
            state = generators.states([generator.module])[generator.module]
        found[library] = {"seeding": seeding, "state": state}
    return found


def apply(changes: dict[str, Any]) -> None:
    for library, value in changes.items():
        if value is not None:
            importlib.import_module(_GENERATORS[library].module)
    watch_seeds()
    for library, value in changes.items():
        generator = _GENERATORS[library]
        if value is None:
            _unseed(library, generator)
            continue
        if library == "keras":
            keras_private.set_generator_state(value["state"])
        else:
            generators.restore({generator.module: value["state"]})
        generator.seeding = value["seeding"] or None
        generator.highest = max(generator.highest, value["seeding"])


def _unseed(library: str, generator: _Generator) -> None:
    if not generator.watched:
        return
    if library == "keras":
        keras_private.set_generator_state({"seed": None, "words": None})
    else:
        generator.watched.seed()
    generator.seeding = None
