"""Describes variables, and the objects that they share, so that two processes can be compared.

A description is a list of `[path, text]` lines. An object with an identity is described where it is first
met, and is "the same object as" that path afterwards. Numbers, strings, JAX arrays, bound methods and
tuples of those have no identity here, and neither has anything inside a pandas object.

This file is copied beside a notebook and imported on the ranks, so it imports nothing of the tests.
"""

import collections
import functools
import hashlib
import itertools
import random
import sys
import types
from collections.abc import Iterator

import numpy as np

ATOMS = (type(None), bool, int, float, complex, str, bytes, range, np.generic)
METHODS = (types.MethodType, types.BuiltinMethodType)
MAX_LISTED_ELEMENTS = 24


def describe(namespace, names, generators=()):
    """The description of `names`, and of the global `generators`: "random" and "np.random"."""
    lines, paths, arrays = [], {}, []
    met = []  # Keeps temporary objects alive, so that no address is used twice.

    def visit(path, value):
        if has_identity(value):
            if id(value) in paths:
                lines.append([path, f"the same object as {paths[id(value)]}"])
                return
            paths[id(value)] = path
            met.append(value)
        lines.append([path, _text(value)])
        if isinstance(value, np.ndarray):
            arrays.append((path, value))
        if globals_of(value, names) and value.__globals__ is not namespace:
            lines.append([path, "a function whose globals are another namespace"])
        for step, part in parts(value):
            visit(path + step, part)

    for name in sorted(names):
        if name in namespace:
            visit(name, namespace[name])
        else:
            lines.append([name, "undefined"])
    for path, array in arrays:
        sharing = [other for other, each in arrays if other != path and np.shares_memory(array, each)]
        lines.append([f"the memory of {path}", f"shared with {sharing}"])
    return lines + [[f"the next draws of {name}", _next_draws(name)] for name in sorted(generators)]


def first_difference(expected, found):
    """A sentence about the first line on which two descriptions differ, or None."""
    for right, wrong in itertools.zip_longest(expected, found, fillvalue=["the rest", "nothing"]):
        if right[0] != wrong[0]:
            return f"expected {right[0]} ({right[1]}), but found {wrong[0]} ({wrong[1]})"
        if right[1] != wrong[1]:
            return f"{right[0]} should be {right[1]}, but is {wrong[1]}"
    return None


def has_identity(value):
    if type(value) is frozenset or isinstance(value, tuple):
        return any(has_identity(item) for item in value)
    if isinstance(value, type):
        return is_users(value)
    return not (isinstance(value, ATOMS + METHODS) or is_a(value, "jax", "Array"))


def is_users(cls):
    return cls.__module__ == "__main__"


def is_a(value, module, *classes):
    """`isinstance`, without importing the library."""
    library = sys.modules.get(module)
    return bool(library) and isinstance(value, tuple(getattr(library, name) for name in classes))


def globals_of(value, names):
    """Those of `names` that a function's code mentions."""
    if not isinstance(value, types.FunctionType):
        return set()
    return set(value.__code__.co_names) & set(names)


def parts(value):
    """What `value` holds, as pairs of a step in a path and an object."""
    if isinstance(value, ATOMS):
        return []
    if isinstance(value, type):
        return _class_parts(value) if is_users(value) else []
    found = _contents(value)
    if is_users(type(value)):
        found.append((".__class__", type(value)))
    return found


def _contents(value):
    if isinstance(value, dict):
        return _dict_parts(value)
    if isinstance(value, list | tuple | collections.deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return [(f"<member {index}>", item) for index, item in enumerate(sorted(value, key=_member_order))]
    if isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [
            *((f"<cell {name}>", cell) for name, cell in cells),
            *((f"<default {index}>", default) for index, default in enumerate(defaults)),
            *_attributes(vars(value)),
        ]
    if isinstance(value, types.CellType):
        return [(".cell_contents", value.cell_contents)]
    if isinstance(value, METHODS):
        function = getattr(value, "__func__", None)
        has_source = isinstance(function, types.FunctionType) and function.__module__ == "__main__"
        return [(".__self__", value.__self__), *([(".__func__", function)] if has_source else [])]
    if isinstance(value, functools.partial):
        arguments = [(f".args[{index}]", item) for index, item in enumerate(value.args)]
        return [(".func", value.func), *arguments, *_attributes(value.keywords)]
    if isinstance(value, np.random.Generator):
        return [(".bit_generator", value.bit_generator)]
    if isinstance(value, Iterator):
        return _iterator_parts(value)
    if is_a(value, "flax.nnx", "Variable"):
        return [("[...]", value[...])]
    if is_a(value, "flax.nnx", "Pytree"):
        return _attributes({name: part for name, part in vars(value).items() if not name.startswith("_")})
    if isinstance(value, types.SimpleNamespace) or is_users(type(value)):
        slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
        found = _attributes({name: getattr(value, name) for name in slots if hasattr(value, name)})
        return [*found, (".__dict__", vars(value))] if hasattr(value, "__dict__") else found
    return []


def _attributes(mapping):
    return [(f".{name}", part) for name, part in sorted(mapping.items())]


def _dict_parts(mapping):
    found = []
    for index, (key, item) in enumerate(mapping.items()):
        if isinstance(key, ATOMS):
            found.append((f"[{key!r}]", item))
        else:
            found += [(f"<key {index}>", key), (f"<value {index}>", item)]
    if isinstance(mapping, collections.defaultdict):
        found.append((".default_factory", mapping.default_factory))
    return found


def _class_parts(cls):
    """Its bases, and the attributes and methods that its author wrote."""
    found = [(f".__bases__[{index}]", base) for index, base in enumerate(cls.__bases__)]
    for name, part in sorted(vars(cls).items()):
        if isinstance(part, classmethod):
            part = part.__func__
        if not name.startswith("_") and not hasattr(type(part), "__set__"):
            found.append((f".{name}", part))
    return found


def _iterator_parts(iterator):
    _, sources, *position = iterator.__reduce__()
    if position in ([], [0]) and sources in (([],), ((),)):
        return []  # It is exhausted and has let go of its source, or pickle has made it from such a one.
    return [(f"<state {index}>", part) for index, part in enumerate([*sources, *position])]


def _member_order(member):
    """An object that hashes by its address must have a `label` that is unique in its set."""
    return repr(getattr(member, "label", member))


def _text(value):
    """What `value` is, apart from its parts."""
    kind = type(value).__name__
    if isinstance(value, ATOMS):
        return repr(value)
    if isinstance(value, type):
        return f"class {value.__qualname__}"
    if isinstance(value, np.ndarray):
        return f"{'' if value.flags.writeable else 'read-only '}{kind} {_elements(value)}"
    if is_a(value, "jax", "Array"):
        jax = sys.modules["jax"]
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return f"{value.dtype} {_elements(np.asarray(jax.random.key_data(value)))}"
        return f"{'weak ' if value.weak_type else ''}jax.Array {_elements(np.asarray(value))}"
    if is_a(value, "pandas", "DataFrame"):
        return f"{kind} {value.to_dict('split')} of {[str(dtype) for dtype in value.dtypes]}"
    if is_a(value, "pandas", "Series"):
        return f"{kind} {value.name!r} {list(value.items())} of {value.dtype}"
    if isinstance(value, random.Random):
        return f"{kind} in state {_digest(repr(value.getstate()).encode())}"
    if isinstance(value, np.random.BitGenerator):
        return f"{kind} in state {value.state}"
    if isinstance(value, types.FunctionType):
        numbers = [constant for constant in value.__code__.co_consts if type(constant) is int]
        return f"function {value.__qualname__} with the constants {numbers}"
    if isinstance(value, METHODS):
        return f"method {value.__name__}"
    if isinstance(value, collections.deque):
        return f"{kind} of {len(value)}, at most {value.maxlen}"
    if isinstance(value, list | tuple | dict | set | frozenset):
        return f"{kind} of {len(value)}"
    return "iterator" if isinstance(value, Iterator) else kind


def _elements(array):
    elements = array.tolist() if array.size <= MAX_LISTED_ELEMENTS else _digest(array.tobytes())
    return f"{array.dtype}{list(array.shape)} {elements}"


def _digest(data):
    return hashlib.sha1(data).hexdigest()[:12]


def _next_draws(name):
    """From a copy of the generator. A normal draw shows whether a spare one was being kept."""
    if name == "random":
        twin = random.Random()
        twin.setstate(random.getstate())
        return repr([twin.gauss(0, 1), twin.random()])
    twin = np.random.RandomState()
    twin.set_state(np.random.get_state())
    return repr([twin.standard_normal(), twin.random()])
