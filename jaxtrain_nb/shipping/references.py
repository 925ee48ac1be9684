"""Which things the other side can import for itself, and which must be sent."""

import functools
import importlib
import sys
import types
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ..compat.python_private import PYTEST_MARK

# Stored results name what they use by its module. Where a release had it elsewhere, this finds it.
MOVED = {
    "jaxtrain_nb.errors": "jaxtrain_nb.protocol.errors",
    "jaxtrain_nb.events": "jaxtrain_nb.protocol.records",
    "jaxtrain_nb.worker.display": "jaxtrain_nb.node.rank.display",
    "jaxtrain_nb.shipping.changes.reading": "jaxtrain_nb.shipping.kernel_devices",
}
# The same for single functions.
_OLD_RESCUE, _SESSION = "jaxtrain_nb.node.rank.session.rescue", "jaxtrain_nb.node.session.worker"
RENAMED = {
    ("jaxtrain_nb.shipping.objects", "_set_state"): ("jaxtrain_nb.shipping.objects", "set_plain_state"),
    ("jaxtrain_nb.shipping.changes.reading", "assemble"): ("jaxtrain_nb.shipping.sync.pulls", "assemble"),
    ("jaxtrain_nb.shipping.changes.reading", "bind_if_missing"): (
        "jaxtrain_nb.shipping.unpacking",
        "bind_if_missing",
    ),
    (_OLD_RESCUE, "_array"): (f"{_SESSION}.saving", "array_again"),
    (_OLD_RESCUE, "_borrowed"): (f"{_SESSION}.saving", "borrowed"),
    (_OLD_RESCUE, "_device"): (f"{_SESSION}.saving", "device_again"),
    (_OLD_RESCUE, "_mesh"): (f"{_SESSION}.saving", "mesh_again"),
    (_OLD_RESCUE, "_surround"): (f"{_SESSION}.surroundings", "surround"),
}
# The flag of a class that was made at run time, as opposed to one in native code.
HEAP_TYPE = 1 << 9


def is_importable(module: ModuleType | None) -> bool:
    """False for notebooks, scripts, pytest's modules and modules made at run time."""
    if module is None or module.__name__ in ("__main__", "__mp_main__"):
        return False
    namespace = vars(module)
    if sys.modules.get(module.__name__) is not module:
        return False
    # A test's module is like a script: its fixtures set globals that an import on a rank would not.
    if PYTEST_MARK in namespace:
        return "site-packages" in (namespace.get("__file__") or "")
    # Extension modules make submodules that have neither a spec nor a file.
    return bool(namespace.get("__spec__") or namespace.get("__file__")) or "." in module.__name__


def home_of(namespace: dict[str, Any]) -> ModuleType | None:
    """The importable module whose globals these are."""
    module = sys.modules.get(namespace.get("__name__", ""))
    return module if is_importable(module) and vars(module) is namespace else None


def lookup(module: Any, qualname: str) -> Any:
    """The object at a dotted path in a module, or None."""
    for part in qualname.split("."):
        module = getattr(module, part, None)
    return module


def name_of(obj: Any) -> tuple[str, str] | None:
    """The module and name under which a function, class or other callable can be imported."""
    return _declared_name(obj) or _name_in_extension(obj)


def _declared_name(obj: Any) -> tuple[str, str] | None:
    """The name that an object gives for itself, if that leads to it."""
    module_name = getattr(obj, "__module__", None)
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    if module is None or not is_importable(module):
        return None
    for attribute in "__qualname__", "__name__":
        name = getattr(obj, attribute, None)
        if isinstance(name, str) and lookup(module, name) is obj:
            return module.__name__, name
    return None


def _name_in_extension(obj: Any) -> tuple[str, str] | None:
    """The name of a native class or function whose `__module__` is wrong, as PyO3's `builtins` is."""
    if type(obj) in (FunctionType, MethodType) or getattr(obj, "__module__", None) == "__main__":
        return None
    name = getattr(obj, "__name__", None)
    # Cython modules import such classes as `NoneType`, and are not their home.
    if not isinstance(name, str) or vars(types).get(name) is obj:
        return None
    for module, prefix, namespace in _extension_namespaces(len(sys.modules)):
        if namespace.get(name) is obj:
            return _most_public(obj, module, prefix + name)
    return None


def _most_public(obj: Any, module: str, qualname: str) -> tuple[str, str]:
    """The outermost package that exports it. Another version of the library is likeliest to have that."""
    parts = module.split(".")
    for count in range(1, len(parts)):
        package = ".".join(parts[:count])
        if lookup(sys.modules.get(package), qualname) is obj:
            return package, qualname
    return module, qualname


@functools.lru_cache(maxsize=1)
def _extension_namespaces(module_count: int) -> list[tuple[str, str, dict[str, Any]]]:
    """The module, the dotted prefix and the contents of each. An import changes the count, so drops this."""
    found = []
    for name, module in sys.modules.copy().items():
        # Asking a lazy module for anything would import it.
        spec = vars(module).get("__spec__") if type(module) is ModuleType else None
        if (
            isinstance(getattr(spec, "loader", None), ExtensionFileLoader)
            and getattr(spec, "name", "") == name
        ):
            found += [(name, prefix, vars(each)) for prefix, each in _with_submodules(module, "", set())]
    return found


def _with_submodules(module: ModuleType, prefix: str, seen: set[int]) -> Iterator[tuple[str, ModuleType]]:
    """An extension module and those that it has made, which may be reachable only as its attributes."""
    seen.add(id(module))
    yield prefix, module
    for name, value in list(vars(module).items()):
        is_made = type(value) is ModuleType and not vars(value).get("__spec__")
        if is_made and id(value) not in seen and value.__name__ != "__main__":
            yield from _with_submodules(value, f"{prefix}{name}.", seen)


def exported_name(obj: Any) -> tuple[str, str] | None:
    """The name of a library's callable object, such as `jax.nn.relu`."""
    try:
        return None if _pickle_can_name(obj) else name_of(obj)
    except Exception:  # its own __getattr__ may raise anything
        return None


def _pickle_can_name(obj: Any) -> bool:
    """Whether it is an ordinary built-in function. Those of pybind11 look like methods to pickle."""
    if not isinstance(obj, BuiltinFunctionType) or not isinstance(obj.__self__, ModuleType | None):
        return False
    return _declared_name(obj) is not None


def is_imported(obj: Any) -> bool:
    """Whether a variable holds what an import statement gives."""
    if isinstance(obj, MethodType):  # Such as `randrange`.
        return getattr(sys.modules.get(type(obj.__self__).__module__), obj.__name__, None) == obj
    return isinstance(obj, ModuleType | BuiltinFunctionType) or (callable(obj) and bool(exported_name(obj)))


def alias_of(obj: Any, module: ModuleType) -> tuple[str, str] | None:
    """Like `name_of`, for an object that a module holds under a name that is not its own."""
    return next(((module.__name__, name) for name, value in list(vars(module).items()) if value is obj), None)


def resolve_if_possible(module: str, qualname: str) -> Any:
    """A module, or with `qualname` something in it. None if the import fails, as the program's own would."""
    try:
        return resolve(module, qualname) if qualname else importlib.import_module(module)
    except ImportError:
        return None


def resolve(module: str, qualname: str) -> Any:
    """Import what `name_of` named."""
    found: Any = importlib.import_module(MOVED.get(module, module))
    for part in qualname.split("."):
        try:
            found = getattr(found, part)
        except AttributeError:
            raise ImportError(f"{module} has no {qualname}", name=module) from None
    return found
