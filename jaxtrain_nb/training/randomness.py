"""Random generators in checkpoints: the global ones, and those that are leaves of a state."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..compat import generators_private, keras_private
from ..shipping import generators

# By the name of each global generator's module.
States = dict[str, Any]
_KINDS = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)


def is_generator(value: Any) -> bool:
    kind = type(value)  # A proxy's `__class__` may run code.
    if issubclass(kind, _KINDS):
        return not issubclass(kind, random.SystemRandom)
    return issubclass(kind, getattr(sys.modules.get("torch"), "Generator", ()))


def describe(generator: Any) -> dict[str, Any]:
    """Its kind and its state, as JSON."""
    return dict(as_json(copy_state(generator)))


def copy_state(generator: Any) -> dict[str, Any]:
    """What `put_state` takes."""
    if isinstance(generator, random.Random):
        return {"kind": "random.Random", "state": generator.getstate()}
    if isinstance(generator, np.random.RandomState):
        state: Any = generator.get_state(legacy=False)
        return {"kind": f"RandomState({state['bit_generator']})", "state": state}
    if not isinstance(generator, _KINDS):
        return {"kind": "torch.Generator", "state": generator.get_state().numpy()}
    bits: Any = getattr(generator, "bit_generator", generator)
    seed = getattr(bits, "seed_seq", None)  # `spawn` draws on this.
    seed = seed.state if isinstance(seed, np.random.SeedSequence) else None
    return {"kind": f"Generator({type(bits).__name__})", "state": bits.state, "seed": seed}


def put_state(generator: Any, saved: dict[str, Any]) -> None:
    state = saved["state"]
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(_with_arrays(state))
    elif not isinstance(generator, _KINDS):
        torch = sys.modules["torch"]
        generator.set_state(torch.tensor(state, dtype=torch.uint8))
    else:
        bits: Any = getattr(generator, "bit_generator", generator)
        bits.state = _with_arrays(state)
        if saved["seed"]:
            bits.__setstate__((bits.state, np.random.SeedSequence(**saved["seed"])))


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [as_json(item) for item in value] if isinstance(value, tuple | list) else value


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    return np.array(value, np.uint64) if isinstance(value, list) else value


def copy_globals() -> Callable[[], States]:
    """Copy the global generators' states, quickly. The result gives them as JSON."""
    python, numpy = generators_private.copy_pythons(), generators_private.copy_numpys()
    torch = sys.modules["torch"].get_rng_state() if "torch" in sys.modules else None
    keras = _copy_keras() if "keras" in sys.modules else None

    def states() -> States:
        found = {"random": as_json(python()), "numpy.random": as_json(numpy())}
        if torch is not None:
            found["torch"] = torch.numpy().tobytes().hex()
        if keras is not None:
            found["keras"] = {"seed": keras[0], "words": np.asarray(keras[1]).tolist()}
        return found

    return states


def _copy_keras() -> tuple[Any, Any] | None:
    generator = keras_private.get_global("global_seed_generator")
    return generator and (keras_private.get_global("global_random_seed"), generator.state.value)


def put_globals(states: States) -> None:
    others = dict(states)
    if keras := others.pop("keras", None):
        with generators.unmoved_by_imports():
            keras_private.set_generator_state(keras)
    if numpy := others.pop("numpy.random", None):
        module: Any = np.random
        if type(module.get_bit_generator()).__name__ != numpy["bit_generator"]:
            module.set_bit_generator(getattr(module, numpy["bit_generator"])())
        module.rand.__self__.set_state(_with_arrays(numpy))
    if "torch" not in sys.modules:  # This program has no use for it.
        others.pop("torch", None)
    generators.restore(others)


@dataclass
class _Run:
    """A run that began with `jt.restore`.

    Attributes:
        before: The global generators as the restore found them, until data has been replayed.
        restored: What it made of them.
        has_replay_drawn: Whether replayed data drew from them.
    """

    before: States = field(default_factory=dict)
    restored: States = field(default_factory=dict)
    has_replay_drawn: bool = False


_run: _Run | None = None


def begin_run() -> None:
    global _run
    _run = _Run()


def end_run() -> None:
    global _run
    _run = None


def resume_globals(states: States) -> None:
    before = copy_globals()()
    put_globals(states)
    if _run:
        _run.before, _run.restored = before, states


def watch_draws() -> Callable[[], bool]:
    """The result says whether a run with checkpoints has drawn from a global generator since this call."""
    run, before = _run, copy_globals()
    return lambda: run is not None and (run.has_replay_drawn or copy_globals()() != before())


@contextmanager
def unmoved() -> Iterator[None]:
    """Around a look at the user's data, which a resumed run takes at another step than the first did."""
    before = copy_globals() if _run else None
    try:
        yield
    finally:
        if before:
            put_globals(before())


@contextmanager
def replaying() -> Iterator[None]:
    """Around the reading of data that a resumed run has used already, so that it draws what it drew then.

    A generator that the program has seeded again since the restore is left alone.
    """
    run, now = _run or _Run(), copy_globals()()
    earlier = {name: state for name, state in run.before.items() if now[name] == run.restored.get(name)}
    run.before = {}
    put_globals(earlier)
    has_drawn = watch_draws()
    try:
        yield
    finally:
        run.has_replay_drawn = has_drawn()
        put_globals({name: now[name] for name in earlier})
