"""The global random generators of Python, NumPy and PyTorch, and their states as JSON."""

import importlib
import inspect
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_PYTHONS: random.Random = random.random.__self__  # type: ignore[attr-defined]


def aliases() -> dict[int, tuple[str, str]]:
    """Their public names, by `id`. `randrange` is a method of one, and a copy would ignore `random.seed`."""
    found = {id(_PYTHONS): ("random", "seed.__self__")}
    if numpy := sys.modules.get("numpy.random"):
        found[id(numpy.rand.__self__)] = "numpy.random", "rand.__self__"
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        found[id(generator)] = "torch", "default_generator"
    return found


@contextmanager
def unmoved_by_imports() -> Iterator[None]:
    """Around a load. Importing `rich`, say, draws a number, which the sender has drawn already."""
    state, modules = _PYTHONS.getstate(), len(sys.modules)
    try:
        yield
    finally:
        if len(sys.modules) != modules:
            _PYTHONS.setstate(state)


def states(modules: Iterable[str]) -> dict[str, Any]:
    return {name: _state(name, importlib.import_module(name)) for name in modules}


def _state(name: str, module: Any) -> Any:
    if name == "random":
        version, words, gauss = module.getstate()
        return [version, list(words), gauss]
    if name == "torch":
        return module.get_rng_state().numpy().tobytes().hex()
    kind, words, *rest = module.get_state()
    return [kind, words.tolist(), *rest]


def restore(saved: dict[str, Any]) -> None:
    """Put back what `states` gave. That is not a seeding, so it goes past the wrappers that count those."""
    for name, state in saved.items():
        module = importlib.import_module(name)
        if name == "random":
            inspect.unwrap(module.setstate)((state[0], tuple(state[1]), state[2]))
        elif name == "torch":
            words = module.tensor(list(bytes.fromhex(state)), dtype=module.uint8)
            inspect.unwrap(module.set_rng_state)(words)
        else:
            inspect.unwrap(module.set_state)(tuple(state))
