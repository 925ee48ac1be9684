"""JAX's private names for seeing programs run. Importing this does not import JAX."""

import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from . import find, report_missing

UNWATCHED = "ranks that do not work together may go unnoticed"
_RUNNER = "jax._src.interpreters.pxla:ExecuteReplicated"
_PARTS = ("name", "xla_executable", "in_handler", "out_handler", "kept_var_idx", "__weakref__")
_LOOPS = "jax._src.lax.control_flow.loops"
_GROUPS = re.compile(r"(?:replica_groups|source_target_pairs)=(.*?)(?:, [a-z_]+=|$)")
_ORIGIN = re.compile(r'op_name="(.*?)"')
_call_watchers: set[Callable[..., None]] = set()


@dataclass(frozen=True)
class Collective:
    """An exchange between devices in a compiled program.

    Attributes:
        groups: The devices that take part, as HLO writes them.
        origin: The JAX operation that it serves, such as `jit(step)/gather`. Empty if XLA does not say.
    """

    groups: str
    origin: str


class ProgramLaunch:
    """A compiled program that is about to run. Use it at once: it reads the caller's stack."""

    def __init__(self, program: Any, arguments: tuple[Any, ...]) -> None:
        self.program, self._arguments = program, arguments

    @property
    def name(self) -> str:
        return re.sub(r"^\w+\((.*)\)$", r"\1", self.program.name)

    @property
    def signature(self) -> str:
        return f"{self.name} {list(self.program.out_handler.out_avals)}"

    @property
    def shardings(self) -> list[Any]:
        return [*self.program.in_handler.in_shardings, *self.program.out_handler.out_shardings]

    @property
    def devices(self) -> list[Any]:
        sharding = self.shardings[0]
        mesh = getattr(sharding, "mesh", None)
        return list(mesh.devices.flat) if mesh else sorted(sharding.device_set, key=lambda each: each.id)

    @property
    def spans_processes(self) -> bool:
        # An older JAX describes only this process's part of a pmap.
        return any(
            not each.is_fully_addressable or type(each).__name__ == "PmapSharding" for each in self.shardings
        )

    @property
    def inputs(self) -> list[tuple[Any, bool]]:
        """Each argument that is used, and whether the program takes every device to have all of it."""
        kept = [value for i, value in enumerate(self._arguments) if i in self.program.kept_var_idx]
        shardings = self.program.in_handler.in_shardings
        return [(value, each.is_fully_replicated) for value, each in zip(kept, shardings, strict=False)]

    @functools.cached_property
    def in_pmap(self) -> bool:
        return self.program.name.startswith("parallel") or any(
            frame.f_code.co_filename.endswith("_src/pmap.py") for frame in _frames_of_jax()
        )

    @property
    def function(self) -> Any:
        """What `jax.jit` was given, if this is its work."""
        callers = (frame for frame in _frames_of_jax() if frame.f_code.co_name == "cache_miss")
        return next((frame.f_locals.get("fun") for frame in callers), None)

    @property
    def caller(self) -> FrameType | None:
        """The frame that called the compiled function. Later calls from there leave no frame above it."""
        misses = (frame for frame in _frames_of_jax() if frame.f_code.co_name.endswith("cache_miss"))
        frame = next(misses, None)
        while frame and frame.f_code.co_name.endswith(("cache_miss", "reraise_with_filtered_traceback")):
            frame = frame.f_back
        return frame

    @property
    def returns_replicas_only(self) -> bool:
        return all(each.is_fully_replicated for each in self.program.out_handler.out_shardings)

    @functools.cached_property
    def collectives(self) -> list[Collective]:
        found = []
        for line in self._text.splitlines():
            if groups := _GROUPS.search(line):
                origin = _ORIGIN.search(line)
                found.append(Collective(groups[1], origin[1] if origin else ""))
        return found

    @property
    def takes_gradient(self) -> bool:
        return "jvp(" in self._text

    @functools.cached_property
    def _text(self) -> str:
        """The optimized HLO."""
        return "\n".join(module.to_string() for module in self.program.xla_executable.hlo_modules())


def launch_at(frame: FrameType) -> ProgramLaunch | None:
    """The program that a thread is running through Python, if this is its innermost frame."""
    is_runner = frame.f_code.co_qualname == "ExecuteReplicated.__call__"
    program = frame.f_locals.get("self") if is_runner else None
    return ProgramLaunch(program, ()) if all(hasattr(program, name) for name in _PARTS) else None


def _frames_of_jax() -> Iterator[FrameType]:
    """From the innermost, to where other code called it."""
    frame: FrameType | None = sys._getframe()
    while frame and not _in_jax(frame):
        frame = frame.f_back
    while frame and _in_jax(frame):
        yield frame
        frame = frame.f_back


def _in_jax(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("jax.")


def watch_launches(
    before: Callable[[ProgramLaunch], Callable[[Any], None] | None],
) -> Callable[[], None] | None:
    """Have `before` see each run that goes through Python, and what it returns see the results.

    Returns the call that ends the watch, or None if this JAX cannot be watched.
    """
    runner = find(_RUNNER, UNWATCHED)
    if runner is None:
        return None
    if not all(hasattr(runner, name) for name in _PARTS):
        report_missing(f"the attributes of {_RUNNER}", UNWATCHED)
        return None
    run = runner.__call__

    def watched(program: Any, *arguments: Any) -> Any:
        _uncover_call_hook()
        after = before(ProgramLaunch(program, arguments))
        results = run(program, *arguments)
        if after:
            after(results)
        return results

    runner.__call__ = watched
    return functools.partial(setattr, runner, "__call__", run)


def watch_gradients(note: Callable[[bool], None]) -> Callable[[], None] | None:
    """Have `note(in_loop)` called whenever a function is traced for its gradient.

    `in_loop` is true inside `scan`, `fori_loop` and `while_loop`. Returns the call that ends the watch.
    """
    linearize = find("jax._src.interpreters.ad:linearize", UNWATCHED)
    if linearize is None:
        return None

    @functools.wraps(linearize)
    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            return linearize(*args, **kwargs)
        finally:
            note(any(frame.f_globals.get("__name__") == _LOOPS for frame, _ in traceback.walk_stack(None)))

    module = sys.modules["jax._src.interpreters.ad"]
    vars(module)["linearize"] = watched
    return functools.partial(setattr, module, "linearize", linearize)


def watch_calls(after: Callable[[Any, Any, Any, Any], None]) -> bool:
    """Have `after(jitted, args, kwargs, results)` see the runs that skip Python.

    JAX has one place for that, so it is left alone while `jax_debug_nans` has it.
    """
    hook = _call_hook()
    if hook is None or hook.get_global() not in (None, after):
        return False
    hook.set_global(after)
    _call_watchers.add(after)
    return True


def stop_watching_calls(after: Callable[[Any, Any, Any, Any], None]) -> None:
    if (hook := _call_hook()) is not None and hook.get_global() == after:
        hook.set_global(None)


def _uncover_call_hook() -> None:
    """Tracing `jnp.var` and others leaves this thread with a hook of its own, None, which hides ours."""
    hook = _call_hook() if _call_watchers else None
    if hook is None or hook.get_local() is not None or hook.get_global() not in _call_watchers:
        return
    if settings := find("jax._src.config:config_ext", UNWATCHED):
        hook.set_local(settings.unset)


def _call_hook() -> Any:
    return find("jax._src.api:_post_hook_state", UNWATCHED)


def function_of(jitted: Any) -> Any:
    return getattr(jitted, "_fun", jitted)
