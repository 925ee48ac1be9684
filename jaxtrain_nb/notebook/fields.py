"""A form field for each parameter of a function."""

import ast
import enum
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ipywidgets

from ..options.values import literal
from ..protocol.errors import SubmitError
from ..views import markup

_EMPTY = inspect.Parameter.empty
_PLAIN: dict[Any, str] = {
    types.NoneType: "None",
    bool: "True or False",
    str: "text in quotes",
    dict: "a dict such as {'a': 1}",
    Mapping: "a dict such as {'a': 1}",
}


class Field:
    """The widget suits the parameter's annotation, or else its default."""

    def __init__(self, parameter: inspect.Parameter, annotation: Any, default: Any) -> None:
        self._strict = annotation is not _EMPTY
        self._kind = annotation if self._strict or parameter.default is _EMPTY else type(parameter.default)
        self.parameter = parameter.replace(default=default)
        choices = _choices(self._kind)
        if choices and (default is _EMPTY or default in choices):
            options = [(each.name if isinstance(each, enum.Enum) else str(each), each) for each in choices]
            value = choices[0] if default is _EMPTY else default
            self.widget = ipywidgets.Dropdown(options=options, value=value)
        elif self._kind is bool and (default is _EMPTY or isinstance(default, bool)):
            self.widget = ipywidgets.Checkbox(value=default is True, indent=False)
        else:
            # Not IntText or FloatText: they cannot be left empty, and they round a 64-bit seed.
            self.widget = ipywidgets.Text(
                value=self._text_of(default),
                placeholder="required" if default is _EMPTY else repr(default)[:60],
            )
        self._initial = self.widget.value
        self._problem = ipywidgets.HTML(layout=ipywidgets.Layout(display="none", max_width="250px"))
        self.box = ipywidgets.VBox([self.widget, self._problem])

    def show_problem(self) -> None:
        """Say under the field why its text is refused, if it is."""
        problem = ""
        try:
            if self.widget.value != "":
                self.read()
        except SubmitError as error:
            problem = f'<div style="color:{markup.RED};line-height:1.3">{markup.text(error)}</div>'
        self._problem.value, self._problem.layout.display = problem, None if problem else "none"
        (self.box.add_class if problem else self.box.remove_class)("jt-refused")

    @property
    def changed(self) -> bool:
        """Whether the function must be given this argument."""
        emptied = self.widget.value == "" and self._kind is not str
        return self.parameter.default is _EMPTY or (self.widget.value != self._initial and not emptied)

    def read(self) -> Any:
        """The argument's value.

        Raises:
            SubmitError: The field is empty, or holds the wrong kind of value.
        """
        name, entered = self.parameter.name, self.widget.value
        if not self.changed:
            return self.parameter.default
        if not isinstance(self.widget, ipywidgets.Text):
            return entered
        if not entered.strip() and self.parameter.default is _EMPTY:
            raise SubmitError(f"{name} has no default. Give it a value.")
        try:
            return entered if self._kind is str else self._value(entered.strip())
        except ValueError as expected:
            raise SubmitError(f"{name} must be {expected}, not {entered!r}.") from None

    def _value(self, text: str) -> Any:
        value = literal(text)
        if not self._strict:
            # `decay=0` says little about what the function takes; `epochs: int` does.
            if value is None or (self._kind is int and isinstance(value, float) and not value.is_integer()):
                return value
            return _converted(value, text, _EMPTY if self._kind is types.NoneType else self._kind)
        return None if value is None is self.parameter.default else _converted(value, text, self._kind)

    def _text_of(self, default: Any) -> str:
        if self._kind is str and isinstance(default, str):
            return default
        with suppress(ValueError, SyntaxError):  # It is no literal, so the field stays empty.
            ast.literal_eval(repr(default))
            return repr(default)
        return ""


def fields_of(fn: Callable[..., Any], defaults: Mapping[str, Any]) -> list[Field]:
    """`defaults` are those of `--arg` in the settings, which replace the function's own."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        raise SubmitError(
            f"jt.launcher needs a Python function, and got {type(fn).__name__}. Pass `train`, not `train()`."
        ) from None
    hints = {}
    # Annotations may name things that are not there at run time.
    with suppress(NameError, TypeError, AttributeError):
        hints = typing.get_type_hints(fn)
    return [
        Field(
            each,
            hints.get(each.name, _EMPTY if isinstance(each.annotation, str) else each.annotation),
            defaults.get(each.name, each.default),
        )
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _converted(value: Any, text: str | None, kind: Any) -> Any:
    """The value as that kind. `text` is how it was typed. Raises ValueError with what was expected."""
    origin, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        expected = []
        # Any text is a str, so that is tried last.
        for each in sorted(inner, key=lambda each: each is str):
            try:
                return _converted(value, text, each)
            except ValueError as error:
                expected.append(str(error))
        raise ValueError(" or ".join(expected))
    if choices := _choices(kind):
        for each in choices:
            if value in (each, getattr(each, "name", each)):
                return each
        raise ValueError(f"one of {', '.join(str(getattr(each, 'name', each)) for each in choices)}")
    if origin in (int, float):
        return _number(value, origin)
    if origin in (list, tuple, set, Sequence):
        if not isinstance(value, list | tuple | set):
            raise ValueError("a tuple such as (1, 2)" if origin is tuple else "a list such as [1, 2]")
        fixed = origin is tuple and inner and inner[-1] is not ...
        if fixed and len(inner) != len(value):
            raise ValueError(f"a tuple of {len(inner)}")
        kinds = inner if fixed else [inner[0] if inner else _EMPTY] * len(value)
        try:
            items = [_converted(item, None, each) for item, each in zip(value, kinds, strict=True)]
        except ValueError as error:
            raise ValueError(f"a {origin.__name__.lower()} in which each item is {error}") from None
        return items if origin is Sequence else origin(items)
    if origin is str and text is not None:
        return value if isinstance(value, str) else text
    if origin in _PLAIN and not isinstance(value, origin):
        raise ValueError(_PLAIN[origin])
    return value


def _number(value: Any, kind: type) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)  # Such as inf.
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("a number")
    if kind is int and isinstance(value, float) and not value.is_integer():
        raise ValueError("a whole number")
    try:
        return kind(value)
    except OverflowError:
        raise ValueError("a smaller number") from None


def _choices(kind: Any) -> list[Any]:
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return list(kind) if isinstance(kind, enum.EnumType) else []  # type: ignore[call-overload]
