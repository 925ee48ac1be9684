"""Every use of JAX's private names. Importing this does not import JAX."""

import atexit
import gc
import inspect
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from . import find, report_missing

_JIT_OPTIONS = (
    "static_argnums",
    "static_argnames",
    "donate_argnums",
    "donate_argnames",
    "keep_unused",
    "backend",
)
_CACHE_WRITE = ("cache_key", "compile_time_secs", "module_name", "backend", "executable")
UNREGISTERED = "your classes travel without their pytree registration"
_NO_CACHE = "compiled programs are not cached"
_ANY_ADDRESS = "CPU collectives listen on the host name's address"
# What is lost if JAX never calls a wrapper, for each that it has not called yet.
uncalled: dict[str, str] = {}


def weakly_typed(array: Any) -> Any:
    convert = find("jax._src.lax.lax:_convert_element_type", "weakly typed arrays arrive strongly typed")
    return convert(array, array.dtype, weak_type=True) if convert else array


def key_implementation(dtype: Any) -> str:
    """`jax.random.key_impl` needs a real array, and a checkpoint's template may be only the shape of one."""
    if not hasattr(dtype, "_impl"):
        raise TypeError("This JAX does not name a key's kind. Save jax.random.key_data(key) instead.")
    return str(dtype._impl.name)


def jit_arguments(function: Any) -> tuple[Any, dict[str, Any]] | None:
    """The function and the keywords that `jax.jit` was given; None if this is not its work."""
    import jax

    info = getattr(function, "_jit_info", None)
    if info is None or not hasattr(function, "_fun"):
        if hasattr(function, "__wrapped__"):  # JAX also makes some for itself, which wrap nothing.
            report_missing("PjitFunction._jit_info", "jitted functions travel only to the same JAX")
        return None
    options = {name: value for name in _JIT_OPTIONS if (value := getattr(info, name, None))}
    if compiler_options := getattr(info, "compiler_options_kvs", None):
        options["compiler_options"] = dict(compiler_options)
    for name in "in_shardings", "out_shardings":
        leaves = getattr(info, f"{name}_leaves")
        leaves = [None if type(leaf).__name__ == "UnspecifiedValue" else leaf for leaf in leaves]
        if any(leaf is not None for leaf in leaves):
            options[name] = jax.tree.unflatten(getattr(info, f"{name}_treedef"), leaves)
    return function._fun, options


def pytree_registry() -> dict[type, Any]:
    if "jax" not in sys.modules:
        return {}
    listed = getattr(sys.modules.get("jax._src.tree_util"), "_registry", None)
    return _native_registry() if listed is None else listed


def _native_registry() -> dict[type, Any]:
    """From 0.12.2 it is in native code, and shows the collector each class twice and then what it has."""
    registry = find("jax._src.tree_util:default_registry", UNREGISTERED)
    held = gc.get_referents(registry)
    starts = [at for at, (one, other) in enumerate(pairwise(held)) if one is other and isinstance(one, type)]
    if registry is not None and not starts:
        report_missing("a readable pytree registry", UNREGISTERED)
    return {held[at]: held[at + 2 : end] for at, end in pairwise([*starts, len(held)])}


def _native_functions(cls: type, held: list[Any]) -> tuple[Any, ...]:
    if held and callable(held[0]):
        return "node", *held[:2], None
    # A dataclass has its data fields and then the others, with no mark between them.
    sample: Any = object.__new__(cls)
    for name in held:
        object.__setattr__(sample, name, 0)
    count = len(sys.modules["jax"].tree.leaves(sample))
    return "dataclass", held[:count], held[count:]


def pytree_functions(cls: type) -> tuple[Any, ...]:
    """How a registered class is flattened: by its dataclass fields, or by functions."""
    entry = pytree_registry()[cls]
    if isinstance(entry, list):
        return _native_functions(cls, entry)
    closure = getattr(entry.to_iter, "__closure__", None) or ()
    held = dict(
        zip(getattr(getattr(entry.to_iter, "__code__", None), "co_freevars", ()), closure, strict=True)
    )
    if {"data_fields", "meta_fields"} <= set(held):
        return "dataclass", held["data_fields"].cell_contents, held["meta_fields"].cell_contents
    return "node", entry.to_iter, entry.from_iter, None


def active_meshes() -> list[Any]:
    """Those of `jax.set_mesh` and of `with mesh`. No public call finds both on every supported JAX."""
    concrete = find("jax._src.mesh:get_concrete_mesh", "the mesh of jax.set_mesh is not noticed")
    legacy = getattr(sys.modules.get("jax._src.mesh"), "thread_resources", None)
    return [concrete and concrete(), legacy and legacy.env.physical_mesh]


def is_tracing() -> bool:
    """Whether this thread is inside `jit`, `grad`, `scan` or another transformation."""
    is_clean = find("jax._src.core:trace_state_clean", "jt.shard takes only traced arrays inside jit")
    return is_clean is not None and not is_clean()


def coordinator() -> Any:
    """The client of the coordinator's key-value store."""
    state = find("jax._src.distributed:global_state", "ranks cannot compare notes")
    if state is None:
        raise RuntimeError(
            "On this JAX, jaxtrain's helpers work on one rank only. Add --pip with an older JAX."
        )
    return state.client


def may_have_started_a_backend() -> bool:
    started = find("jax._src.xla_bridge:backends_are_initialized", "workers start cold")
    return started is None or bool(started())


def skip_exit_barrier() -> None:
    """JAX's exit handler waits for every rank."""
    if handler := find("jax._src.api:clean_up", "a rank that has finished may wait for the others"):
        atexit.unregister(handler)


def keep_collectives_on(host: str) -> None:
    """Gloo would listen on whatever address the host name has, and JAX has no setting for it."""
    name = "make_gloo_tcp_collectives"
    if find(f"jaxlib._jax:{name}", _ANY_ADDRESS):
        _wrap("jaxlib._jax", name, lambda own, *a, **k: own(*a, **{"hostname": host, **k}), _ANY_ADDRESS)


def can_steer_cache() -> bool:
    """Whether `wrap_cache_store`, `write_cache_on_every_rank` and `wrap_compiling` will work."""
    needed = ["compilation_cache:get_file_cache", "compilation_cache:put_executable_and_time"]
    needed += ["compiler:compile_or_get_cached", "compiler:_cache_write"]
    found = [find(f"jax._src.{name}", _NO_CACHE) for name in needed]
    if all(found) and tuple(inspect.signature(found[-1]).parameters)[:5] != _CACHE_WRITE:
        report_missing("the parameters of jax._src.compiler._cache_write", _NO_CACHE)
        return False
    return all(found)


def wrap_cache_store(choose: Callable[[str, Callable[[], Any]], Any]) -> None:
    """`choose(path, theirs)` gives the store for a cache folder; `theirs()` opens JAX's own."""

    def open_store(own: Callable[[str], Any], path: str) -> tuple[Any, str]:
        return choose(path, lambda: own(path)[0]), path

    _wrap("jax._src.compilation_cache", "get_file_cache", open_store, _NO_CACHE)


def write_cache_on_every_rank(on_error: Callable[[Exception], None]) -> None:
    from jax._src import compilation_cache

    def write(
        _: Any, key: str, seconds: float, name: str, backend: Any, program: Any, *callbacks: Any
    ) -> None:
        if not any(callbacks):  # A JAX that passes them cannot load a program that has some.
            try:
                compilation_cache.put_executable_and_time(key, name, program, backend, int(seconds))
            except Exception as error:
                on_error(error)

    _wrap("jax._src.compiler", "_cache_write", write, "only rank 0 caches its compiled programs")


def wrap_compiling(around: Callable[[Callable[[], Any]], Any]) -> None:
    """`around(compile)` gives each program, where `compile()` loads it from the cache or compiles it."""
    loss = "a rank that has a program in its cache may hang with one that does not"
    _wrap(
        "jax._src.compiler", "compile_or_get_cached", lambda own, *a, **k: around(lambda: own(*a, **k)), loss
    )


def _wrap(module: str, name: str, wrapper: Callable[..., Any], loss: str) -> None:
    names = vars(sys.modules[module])
    own = names[name]

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        uncalled.pop(name, None)
        return wrapper(own, *args, **kwargs)

    names[name], uncalled[name] = wrapped, loss
