"""Which things the other side can import for itself, and which must be sent."""

import importlib
import sys
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

# Stored results name what they use by its module. Where a release had it elsewhere, this finds it.
MOVED = {
    "jaxtrain_nb.errors": "jaxtrain_nb.protocol.errors",
    "jaxtrain_nb.events": "jaxtrain_nb.protocol.records",
    "jaxtrain_nb.worker.display": "jaxtrain_nb.node.rank.display",
}


def is_importable(module: ModuleType | None) -> bool:
    """False for notebooks, scripts, pytest's modules and modules made at run time."""
    if module is None or module.__name__ in ("__main__", "__mp_main__"):
        return False
    namespace = vars(module)
    if sys.modules.get(module.__name__) is not module:
        return False
    last = module.__name__.rpartition(".")[2]
    if "@pytest_ar" in namespace or ("pytest" in sys.modules and last.startswith("test_")):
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
    module_name = getattr(obj, "__module__", None)
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    if module is None or not is_importable(module):
        return None
    for attribute in "__qualname__", "__name__":
        name = getattr(obj, attribute, None)
        if isinstance(name, str) and lookup(module, name) is obj:
            return module.__name__, name
    return None


def exported_name(obj: Any) -> tuple[str, str] | None:
    """The name of a library's callable object, such as `jax.nn.relu`."""
    try:
        return None if isinstance(obj, BuiltinFunctionType) else name_of(obj)
    except Exception:  # its own __getattr__ may raise anything
        return None


def is_imported(obj: Any) -> bool:
    """Whether a variable holds what an import statement gives."""
    if isinstance(obj, MethodType):  # Such as `randrange`.
        return getattr(sys.modules.get(type(obj.__self__).__module__), obj.__name__, None) == obj
    return isinstance(obj, ModuleType | BuiltinFunctionType) or (callable(obj) and bool(exported_name(obj)))


def alias_of(obj: Any, module: ModuleType) -> tuple[str, str] | None:
    """Like `name_of`, for an object that a module holds under a name that is not its own."""
    return next(((module.__name__, name) for name, value in list(vars(module).items()) if value is obj), None)


def resolve(module: str, qualname: str) -> Any:
    """Import what `name_of` named."""
    found: Any = importlib.import_module(MOVED.get(module, module))
    for part in qualname.split("."):
        try:
            found = getattr(found, part)
        except AttributeError:
            raise ImportError(f"{module} has no {qualname}", name=module) from None
    return found
