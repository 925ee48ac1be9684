"""Makes the functions and classes from before a module's reload run its new code."""

import enum
import gc
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from ....shipping import references

_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__doc__", "__annotations__")
# A class's own layout and bookkeeping, which no other class can lend it.
_OF_THE_LAYOUT = (GetSetDescriptorType, MemberDescriptorType)
_BOOKKEEPING = {"__slots__", "_abc_impl"}
# Something may still hold these, so each later edit must reach them too.
_replaced_classes: weakref.WeakSet[type] = weakref.WeakSet()


def functions_of(module: ModuleType) -> list[FunctionType]:
    """Every living function that the module's file has made, whatever wraps it or holds it."""
    namespace = vars(module)
    return [
        each
        for each in gc.get_referrers(namespace)
        if type(each) is FunctionType and each.__globals__ is namespace
        if each.__code__.co_filename == module.__file__
    ]


def classes_of(module: ModuleType) -> set[type]:
    """The classes that the module defines now or did earlier, with those nested in them."""
    found = {cls for cls in _replaced_classes if cls.__module__ == module.__name__}
    owners: list[Any] = [module]
    for owner in owners:
        for value in list(vars(owner).values()):
            if issubclass(type(value), type) and value.__module__ == module.__name__ and value not in found:
                found.add(value)
                owners.append(value)
    return found


def update_functions(
    old: list[FunctionType], new: list[FunctionType], redecorated: Collection[str]
) -> list[FunctionType]:
    """Give each old function the code of its successor. Returns those that are out of date even so.

    `redecorated` has the qualified names of those whose decorators were edited.
    """
    earlier, later = _by_name(old), _by_name(new)
    stale: list[FunctionType] = []
    edited = set()
    for name, definitions in earlier.items():
        if "<locals>" in name:
            continue
        successors = [functions[0] for functions in later.get(name, [])]
        for place, functions in enumerate(definitions):
            successor = None
            if "<lambda>" not in name and len(successors) == len(definitions):
                successor = successors[place]  # Several of one name, as a property has, go by their order.
            elif "<lambda>" not in name and len(successors) == 1 and name not in redecorated:
                successor = successors[0]  # The others are left from earlier edits, or from one that failed.
            candidates = [successor] if successor else successors
            for function in functions:
                if not any(_essence(each.__code__) == _essence(function.__code__) for each in candidates):
                    edited.add(name)
                    if not successor:
                        stale.append(function)
                if successor and (not _take_code(function, successor) or name in redecorated):
                    stale.append(function)
    # A closure holds what its maker's old code computed, so new code alone would not make it new.
    for function in old:
        maker, is_closure, _ = function.__code__.co_qualname.partition(".<locals>")
        if is_closure and maker in edited:
            stale.append(function)
    return stale


def _by_name(functions: list[FunctionType]) -> dict[str, list[list[FunctionType]]]:
    """For each qualified name, its definitions in the file's order, and the functions made from each."""
    places: dict[tuple[str, int], list[FunctionType]] = defaultdict(list)
    for function in functions:
        places[function.__code__.co_qualname, function.__code__.co_firstlineno].append(function)
    found = defaultdict(list)
    for name, line in sorted(places):
        found[name].append(places[name, line])
    return found


def _essence(code: CodeType) -> tuple[Any, ...]:
    """What code does, apart from where it stands in its file."""
    constants = [_essence(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, constants


def _take_code(function: FunctionType, successor: FunctionType) -> bool:
    if function.__code__.co_freevars != successor.__code__.co_freevars:
        return False
    for part in _FUNCTION_PARTS:
        setattr(function, part, getattr(successor, part))
    return True


def update_classes(module: ModuleType, old: set[type], old_functions: list[FunctionType]) -> list[type]:
    """Hand each old class's instances and subclasses to its successor. Returns those that keep some."""
    found = {cls: references.lookup(module, cls.__qualname__) for cls in old}
    successors = {
        cls: new
        for cls, new in found.items()
        if isinstance(new, type) and new not in old and new.__module__ == module.__name__
    }
    _replaced_classes.update(successors)
    instances = defaultdict(list)
    for each in gc.get_referrers(*successors):
        if type(each) in successors:
            instances[type(each)].append(each)
    stale = []
    for cls, successor in successors.items():
        heirs: list[type] = type.__subclasses__(cls)
        subclasses = [heir for heir in heirs if heir not in successors]
        if _hand_over(cls, successor, instances[cls], subclasses):
            _copy_members(cls, successor)
            for cell in _class_cells(old_functions, cls):  # For `super()` in a method that is bound already.
                cell.cell_contents = successor
        else:
            stale.append(cls)
    return stale


def _hand_over(cls: type, successor: type, instances: list[Any], subclasses: list[type]) -> bool:
    # An enum's members are told apart by identity, and a named tuple's fields by position.
    if issubclass(cls, enum.Enum):
        return False
    if instances and issubclass(cls, tuple) and vars(cls).get("_fields") != vars(successor).get("_fields"):
        return False
    try:
        for instance in instances:
            vars(object)["__class__"].__set__(instance, successor)  # A frozen class would refuse `setattr`.
        for subclass in subclasses:
            bases = tuple(successor if base is cls else base for base in subclass.__bases__)
            type.__setattr__(subclass, "__bases__", bases)
    except TypeError:  # Their layouts differ, as after an edit to `__slots__`.
        return False
    return True


def _copy_members(cls: type, successor: type) -> None:
    """For whatever still holds the old class and makes instances of it, as an NNX graph does."""
    for name in (vars(cls).keys() | vars(successor).keys()) - _BOOKKEEPING:
        if any(isinstance(vars(each).get(name), _OF_THE_LAYOUT) for each in (cls, successor)):
            continue
        if name in vars(successor):
            type.__setattr__(cls, name, _as_member_of(cls, vars(successor)[name]))
        else:
            type.__delattr__(cls, name)


def _as_member_of(cls: type, member: Any) -> Any:
    """A method that calls `super()` works only in the class that its closure names."""
    if type(member) is not FunctionType or member.__code__.co_freevars != ("__class__",):
        return member
    copy = FunctionType(member.__code__, member.__globals__, closure=(CellType(cls),))
    _take_code(copy, member)
    vars(copy).update(vars(member))
    return copy


def _class_cells(functions: list[FunctionType], cls: type) -> Iterator[CellType]:
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name == "__class__" and cell.cell_contents is cls:
                yield cell
