"""Classes that cannot be imported by name.

An ordinary class is made empty and then given its attributes. One that a library had a hand in is
made by `statements`. Each carries a token, so that it is recognised when it comes back in a result.
"""

import abc
import collections
import contextlib
import dataclasses
import enum
import hashlib
import inspect
import sys
import types
import typing
import uuid
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..compat import jax_private
from . import functions, references, sources, statements, unpacking
from .recipes import Call, Later, Reduction, is_plain

if TYPE_CHECKING:
    from .packing import Packer

_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_by_token: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
# Starts the token of a class that a cell defined there. It is a new one, whatever text the notebook's has.
_OF_THE_RANKS = "ranks-"

# Python, `dataclasses` or this module sets these while making a class.
_AUTOMATIC = {
    *("__dict__", "__weakref__", "__module__", "__slots__", "__slotnames__", "_abc_impl", "__orig_bases__"),
    *(
        "__parameters__",
        "__dataclass_fields__",
        "__dataclass_params__",
        "__annotations__",
        "__annotate_func__",
    ),
    *("__annotations_cache__", statements.ORIGIN),
}
_LOADING_HOOKS = (
    *("__hash__", "__new__", "__setstate__", "__reduce__", "__reduce_ex__"),
    *("__setattr__", "__setitem__", "__getattribute__", "append", "extend"),
)
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")


def reduce_class(packer: "Packer", cls: type) -> Reduction:
    if cls not in _tokens:
        _tokens[cls] = (_OF_THE_RANKS if packer.is_on_ranks() else "") + uuid.uuid4().hex
        _by_token[_tokens[cls]] = cls
    packer.open_class(cls)
    statement = statements.find(cls, packer.finder, packer.main)
    plan = (
        statements.ClassStatement(cls, statement) if statement and not _is_ordinary(cls, statement) else None
    )
    if plan and not plan.lost:
        make, arguments, attributes, contents = _from_statement(packer, plan)
    else:
        make, arguments, attributes = _from_attributes(cls)
        contents = []
    identity = (_tokens[cls], cls.__qualname__, _digest(statement))
    options = vars(cls).get("__dataclass_params__")
    options = options and {name: getattr(options, name) for name in _DATACLASS_OPTIONS}
    state = [
        # An attribute may hold an instance, which is loaded before the class is filled.
        Call(
            _set_hooks,
            cls,
            {name: attributes[name] for name in _LOADING_HOOKS if _is_ours(attributes.get(name))},
        ),
        Call(_fill_class, cls, attributes, contents, options, _pytree_functions(cls)),
        Later(lambda: packer.close_class(cls)),
    ]
    return _make_class, (*identity, make, arguments), state, None, None, unpacking.discard


def own_attributes(cls: type) -> dict[str, Any]:
    """What the user's code has set on a class, without the records that Python and libraries keep there."""
    is_plain_class = type(cls) in (type, abc.ABCMeta)
    found = {}
    for name, value in vars(cls).items():
        if name in _AUTOMATIC or isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType):
            continue
        is_record = name.startswith("__" if is_plain_class else ("_", "model_"))
        if not is_record or _is_ours(value):
            found[name] = value
    return found


def runs_code_on_load(cls: type) -> bool:
    """Whether rebuilding an instance calls a method that was written in the notebook."""
    return any(_is_ours(vars(base).get(name)) for base in cls.__mro__ for name in _LOADING_HOOKS)


def _digest(statement: statements.Statement | None) -> str | None:
    return hashlib.sha256(statement.text.encode()).hexdigest() if statement else None


def _is_ours(member: Any) -> bool:
    """Whether a class attribute holds a function that was written in the notebook."""
    found = statements.functions_in(member)
    return any(not references.home_of(f.__globals__) and not _is_generated(f) for f in found)


def _is_generated(function: types.FunctionType) -> bool:
    code = function.__code__
    return (
        "__create_fn__" in code.co_qualname
        or code.co_filename.startswith("<attrs")
        or function.__globals__.get("__name__", "").startswith("namedtuple_")
    )


def _is_ordinary(cls: type, statement: statements.Statement) -> bool:
    hooked = (
        "__init_subclass__" in vars(base) and not _is_ours(vars(base)["__init_subclass__"])
        for base in cls.__mro__[1:-1]
        if base is not typing.Generic
    )
    return not (
        statement.node.decorator_list
        or (type(cls) not in (type, abc.ABCMeta) and references.name_of(type(cls)))
        or "_fields" in vars(cls)
        or any(hooked)
    )


def _from_statement(packer: "Packer", plan: statements.ClassStatement) -> tuple[Any, ...]:
    cls, statement = plan.cls, plan.statement
    local = "<locals>" in cls.__qualname__
    free = tuple(plan.cells) if local else None
    code = statements.compiled(statement.source, statement.node, tuple(plan.given), plan.lazy, free)
    bindings = packer.want_code(code, statement.namespace)
    arguments = (
        packer.use_source(statement.source, statement.node.lineno),
        statement.node.lineno,
        packer.namespace(statement.namespace),
        plan.given,
        plan.lazy,
        {name: packer.cell(cell) for name, cell in plan.cells.items()} if local else None,
        cls.__bases__,
        bindings,
    )
    written = {statements.target(part) for part in statement.node.body}
    attributes = {}
    for name, value in vars(cls).items():
        if name in plan.settled or name in _AUTOMATIC:
            continue
        if hasattr(type(value), "__get__"):
            wanted = _is_ours(value) and not set(statements.functions_in(value)) & set(plan.methods)
        elif isinstance(cls, enum.EnumMeta) and name in cls.__members__:
            wanted = False
        else:  # libraries keep their own records under private names, and pydantic under `model_`
            wanted = name in written or not name.startswith(("_", "model_"))
        if wanted:
            attributes[name] = value
    return _run_statement, arguments, attributes, functions.cell_contents(packer, plan.cells.values())


def _from_attributes(cls: type) -> tuple[Any, ...]:
    members = vars(cls)
    attributes = {
        name: value
        for name, value in members.items()
        if name not in _AUTOMATIC
        and not isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType)
        and not any(map(_is_generated, statements.functions_in(value)))
    }
    if issubclass(cls, tuple) and "_fields" in members:
        fields = members["_fields"]
        attributes = {k: v for k, v in attributes.items() if _is_ours(v) or (k[0] != "_" and k not in fields)}
        return _named_tuple, (cls.__name__, fields, tuple(members["_field_defaults"].values())), attributes
    body: dict[str, Any] = {name: members[name] for name in ("__slots__", "__doc__") if name in members}
    attributes.pop("__doc__", None)
    annotations = inspect.get_annotations(cls)
    if isinstance(cls, enum.EnumMeta):
        attributes = {name: value for name, value in attributes.items() if _is_ours(value)}
        body.update({name: member.value for name, member in cls.__members__.items()})  # type: ignore[var-annotated]
    elif "__dataclass_fields__" in members:
        if hasattr(cls, "_parent_ref"):  # Linen adds these to every module, and refuses them from others
            annotations = {k: v for k, v in annotations.items() if k not in ("parent", "name")}
            attributes = {k: v for k, v in attributes.items() if k not in ("parent", "name", "_parent_ref")}
        body.pop("__slots__", None)
        for spec in dataclasses.fields(cls):
            if spec.name in annotations:
                body[spec.name] = statements.field_recipe(spec)
                attributes.pop(spec.name, None)
    if "__dataclass_fields__" in members or is_plain(annotations):
        body["__annotations__"] = annotations
    else:
        attributes["__annotations__"] = annotations
    bases = members.get("__orig_bases__", cls.__bases__)
    return _empty_class, (cls.__name__, bases, type(cls), body), attributes


def _pytree_functions(cls: type) -> tuple[Any, ...] | None:
    """How the class is registered with JAX, which may have been done far from its statement."""
    registry = jax_private.pytree_registry()
    if cls not in registry or any(base in registry for base in cls.__mro__[1:] if _registers(base)):
        return None
    return jax_private.pytree_functions(cls)


def _registers(base: type) -> bool:
    """Whether a base is a library's, with a hook that can register each subclass for itself."""
    return "__init_subclass__" in vars(base) and references.name_of(base) is not None


def _make_class(token: str, qualname: str, digest: str | None, make: Any, arguments: tuple[Any, ...]) -> type:
    unpacker = unpacking.current.get()
    cls = unpacker.classes.get(token)
    if cls is None:
        is_back_home = unpacker.to_notebook and not token.startswith(_OF_THE_RANKS)
        cls = _by_token.get(token) or (_redefined(qualname, digest) if is_back_home else None)
    if cls is None:
        cls = make(*arguments)
        cls.__qualname__ = qualname
        _tokens[cls], _by_token[token] = token, cls
        unpacker.unfinished.add(id(cls))
    unpacker.classes[token] = cls
    return cls


def _redefined(qualname: str, digest: str | None) -> type | None:
    """The notebook's class of this name, if it has the very same text, as after a restart and Run All."""
    main = sys.modules["__main__"]
    cls = references.lookup(main, qualname)
    if digest is None or not isinstance(cls, type):
        return None
    statement = statements.find(cls, sources.Finder(sources.running_shell()), vars(main))
    return cls if _digest(statement) == digest else None


@contextlib.contextmanager
def _without_our_hooks(bases: tuple[Any, ...]) -> Iterator[None]:
    """Keep a notebook's `__init_subclass__` from running again: what it did travels as values."""
    ancestors = {cls for base in types.resolve_bases(bases) for cls in base.__mro__}
    hooks = {c: vars(c)["__init_subclass__"] for c in ancestors if _is_ours(vars(c).get("__init_subclass__"))}
    for cls, hook in hooks.items():
        cls.__init_subclass__ = _forwarder(cls, hook.__func__.__code__)
    try:
        yield
    finally:
        for cls, hook in hooks.items():
            cls.__init_subclass__ = hook


def _forwarder(owner: Any, hook: types.CodeType) -> Any:
    own = hook.co_varnames[: hook.co_argcount + hook.co_kwonlyargcount]

    def forward(cls: Any, /, **options: Any) -> None:
        super(owner, cls).__init_subclass__(**{k: v for k, v in options.items() if k not in own})

    return classmethod(forward)


def _run_statement(
    filename: str, line: int, namespace: Any, given: Any, lazy: bool, cells: Any, bases: Any, _: Any
) -> type:
    statement = statements.at(unpacking.current.get().sources[filename], line, namespace)
    with _without_our_hooks(bases):
        cls = statements.run(statement, given, lazy, cells)
    type.__setattr__(cls, statements.ORIGIN, statement)
    return cls


def _named_tuple(name: str, fields: tuple[str, ...], defaults: tuple[Any, ...]) -> type:
    return collections.namedtuple(name, fields, defaults=defaults, rename=True, module="__main__")


def _empty_class(name: str, bases: tuple[Any, ...], metaclass: type, body: dict[str, Any]) -> type:
    def fill(namespace: dict[str, Any]) -> None:
        for key, value in {"__module__": "__main__", **body}.items():
            namespace[key] = value  # an enum's namespace does not see `update`

    with _without_our_hooks(bases):
        return types.new_class(name, bases, {"metaclass": metaclass}, fill)


def _set_hooks(cls: type, hooks: dict[str, Any]) -> None:
    for name, hook in hooks.items() if id(cls) in unpacking.current.get().unfinished else ():
        setattr(cls, name, hook)


def _fill_class(cls: type, attributes: dict[str, Any], contents: Any, options: Any, pytree: Any) -> None:
    unfinished = unpacking.current.get().unfinished
    if id(cls) not in unfinished:
        return
    unfinished.remove(id(cls))
    functions.fill_cells(contents)
    for name, value in attributes.items():
        setattr(cls, name, value)
    if options and "__dataclass_fields__" not in vars(cls):
        if vars(cls).get("__hash__", True) is None:
            del cls.__hash__
        dataclasses.dataclass(**options)(cls)
    if pytree:
        _register_pytree(cls, *pytree)


def _register_pytree(cls: type, kind: str, *parts: Any) -> None:
    from jax import tree_util

    if cls in jax_private.pytree_registry():
        return
    if kind == "dataclass":
        tree_util.register_dataclass(cls, *parts)
    else:
        tree_util.register_pytree_node(cls, *parts)
