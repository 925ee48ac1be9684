"""Tries each hook into JAX on a known program, and warns of those that see nothing.

A release of JAX can keep a private name and stop using it. A pass is remembered in the node's cache,
so only the first job with a version of JAX spends time on this.
"""

import dataclasses
import hashlib
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ....compat import jax_collectives, jax_compiles, jax_layouts, jax_private, jax_programs
from ....protocol import records
from ....protocol.settings import Placement, Settings
from ....protocol.version import VERSION

_log = logging.getLogger(__name__)
_GLOO = "make_gloo_tcp_collectives"


def check(settings: Settings, placement: Placement, emit: Callable[[records.Record], None]) -> None:
    """Call it once JAX is connected, and before any other hook is set or the user's code runs."""
    import jax

    if placement.rank or jax.config.values["jax_disable_jit"]:
        return
    on_cpu_ranks = settings.nodes > 1 and jax.default_backend() == "cpu"
    tried = (VERSION, jax.__version__, jax.lib.__version__, jax.default_backend(), settings.nodes > 1)
    digest = hashlib.sha256(repr((tried, sorted(jax_private.uncalled))).encode()).hexdigest()[:16]
    passed = Path(placement.cache, "checked-hooks", digest)
    if passed.exists():
        return
    probes = _FOR_ALL | (_FOR_PEERS if settings.nodes > 1 else {})
    if on_cpu_ranks and jax_collectives.is_reduce_scatter_faulty():
        probes[_avoids_reduce_scatter] = jax_collectives.LOSS
    with _caching(False):
        losses = blind(probes)
    with _caching(jax.config.values["jax_enable_compilation_cache"]):
        losses += _unused_wrappers(on_cpu_ranks)
    for loss in dict.fromkeys(losses):
        emit(
            records.Warning(
                f"jaxtrain cannot see into JAX {jax.__version__}, so {loss}. Try a newer jaxtrain-nb."
            )
        )
    if not losses:
        with suppress(OSError):  # The next job then checks again.
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()


def blind(probes: dict[Callable[[], bool], str]) -> list[str]:
    """What is lost, for each of these probes that fails."""
    losses = []
    for probe, loss in probes.items():
        try:
            sees = probe()
        except Exception:  # That is one way of failing.
            _log.debug("%s raised.", probe.__name__, exc_info=True)
            sees = False
        if not sees:
            losses.append(loss)
    return losses


@contextmanager
def _caching(is_on: bool) -> Iterator[None]:
    """JAX reads the cache's settings at the first compile, and the cell may yet change them."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    was_on = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", is_on)
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", was_on)
        compilation_cache.reset_cache()


def _unused_wrappers(on_cpu_ranks: bool) -> list[str]:
    """A program that no cache has passes through all wrappers of the compiler."""
    import jax

    def new_program() -> Any:
        return jax.numpy.int32(uuid.uuid4().int % 2**31)

    options = jax.config.values
    expected = {_GLOO} if on_cpu_ranks and options["jax_cpu_collectives_implementation"] == "gloo" else set()
    if options["jax_enable_compilation_cache"] and options["jax_compilation_cache_dir"]:
        jax.jit(new_program)()
        expected |= jax_private.uncalled.keys() - {_GLOO}
    return [loss for name, loss in jax_private.uncalled.items() if name in expected]


def _one_device() -> Any:
    import jax

    mesh = jax.sharding.Mesh(jax.local_devices()[:1], ("probe",), axis_types=(jax.sharding.AxisType.Auto,))
    return jax.NamedSharding(mesh, jax.P("probe"))


def _input() -> Any:
    import jax
    import numpy as np

    return jax.device_put(np.ones(2, np.float32), _one_device())


def _on_mesh(function: Callable[[Any], Any]) -> Any:
    import jax

    on = _one_device()
    return jax.jit(jax.shard_map(function, mesh=on.mesh, in_specs=on.spec, out_specs=on.spec))


def _sees_programs() -> bool:
    """A step with a gradient in a loop and a sum over devices, which is run twice."""
    import jax

    def descend(_: Any, w: Any) -> Any:
        return w - jax.grad(lambda w: jax.numpy.sin(w).var())(w)

    step = _on_mesh(lambda w: w + jax.lax.psum(jax.lax.fori_loop(0, 2, descend, w), "probe"))
    function, x = jax_programs.function_of(step), _input()
    launches: list[Any] = []
    gradients: list[bool] = []
    calls: list[Any] = []

    def on_launch(launch: jax_programs.ProgramLaunch) -> None:
        origins = [each.origin for each in launch.collectives if each.groups]
        launches.append((launch.function, launch.takes_gradient, ["psum" in each for each in origins]))

    def on_call(jitted: Any, *_: Any) -> None:
        calls.append(jax_programs.function_of(jitted))

    with ExitStack() as hooks:
        for stop in jax_programs.watch_launches(on_launch), jax_programs.watch_gradients(gradients.append):
            if stop:
                hooks.callback(stop)
        is_counting = jax_programs.watch_calls(on_call)
        hooks.callback(jax_programs.stop_watching_calls, on_call)
        step(x)
        step(x)
    sees_reruns = function in calls or not is_counting  # `jax_debug_nans` takes that hook for itself.
    return (function, True, [True]) in launches and any(gradients) and sees_reruns


def _sees_compiles() -> bool:
    import jax

    def scaled(x: Any, factor: int) -> Any:
        return x * factor

    calls: list[Any] = []

    def listen(event: str, *_: Any, **__: Any) -> None:
        if event == jax_compiles.EVENT and not calls:
            calls.append(jax_compiles.call_being_compiled())

    x = _input()
    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(scaled, static_argnums=1)(x, 2)
    call = calls[0] if calls else None
    calls[:] = [None]  # Not every JAX can remove a listener, so this one is switched off.
    return call is not None and call.function is scaled and call.args[1] == 2 and 1 in call.static


def _chooses_layouts() -> bool:
    import jax

    x = _input()
    seen: list[Any] = []

    def choose(arguments: list[jax_layouts.Slot], results: list[jax_layouts.Slot]) -> list[Any]:
        seen.extend(each.sharding for each in arguments)
        return [x.sharding for _ in results]

    stop = jax_layouts.choose_result_shardings(choose)
    if stop is None:
        return False
    try:
        chosen = jax.jit(lambda x: x * 2 + 1)(x).sharding
    finally:
        stop()
    return bool(seen == [x.sharding] and chosen == x.sharding)


def _avoids_reduce_scatter() -> bool:
    import jax

    scatter = _on_mesh(lambda x: jax.lax.psum_scatter(x, "probe", tiled=True))
    return "stablehlo.reduce_scatter" not in scatter.lower(_input()).as_text()


def _reads_registrations() -> bool:
    import jax

    kind = dataclasses.make_dataclass("Probe", ["weight", "name"], frozen=True)
    jax.tree_util.register_dataclass(kind, ["weight"], ["name"])
    way, data, static = jax_private.pytree_functions(kind)
    return (way, list(data), list(static)) == ("dataclass", ["weight"], ["name"])


def _reads_jit_arguments() -> bool:
    import jax

    def first(x: Any, _: Any) -> Any:
        return x

    found = jax_private.jit_arguments(jax.jit(first, static_argnums=1, donate_argnums=0))
    return found is not None and (found[0], found[1]["static_argnums"], found[1]["donate_argnums"]) == (
        first,
        (1,),
        (0,),
    )


def _sees_contexts() -> bool:
    import jax

    mesh, tracing = _one_device().mesh, []
    with jax.set_mesh(mesh):
        sees_mesh = mesh in jax_private.active_meshes()
    jax.eval_shape(lambda: tracing.append(jax_private.is_tracing()))
    return sees_mesh and tracing == [True] and not jax_private.is_tracing()


def _makes_weak_types() -> bool:
    return bool(jax_private.weakly_typed(_input()).weak_type)


_FOR_ALL: dict[Callable[[], bool], str] = {
    _sees_compiles: "a step that compiles again and again goes unnoticed",
    _chooses_layouts: jax_layouts.UNSTEADY,
    _reads_registrations: jax_private.UNREGISTERED,
    _reads_jit_arguments: "jitted functions may travel without their options",
    _sees_contexts: "jt.shard may miss the active mesh, or that it is inside jit",
    _makes_weak_types: "weakly typed arrays arrive strongly typed",
}
_FOR_PEERS: dict[Callable[[], bool], str] = {
    _sees_programs: f"{jax_programs.UNWATCHED}, and the debugger cannot refuse a collective",
}
