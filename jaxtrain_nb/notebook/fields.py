"""A form field for each parameter of a function."""

import ast
import enum
import inspect
import math
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ipywidgets

from ..options.values import literal
from ..protocol.errors import SubmitError

_EMPTY = inspect.Parameter.empty


class Field:
    """The widget suits the parameter's annotation, or else its default."""

    def __init__(self, parameter: inspect.Parameter, annotation: Any) -> None:
        self.parameter = parameter
        default = parameter.default
        self._kind = annotation if annotation is not _EMPTY or default is _EMPTY else type(default)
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
        if self._kind is str:
            return entered
        value = literal(entered.strip())
        if self._kind is float and isinstance(value, str):
            with suppress(ValueError):
                return float(value)
        numeric = isinstance(value, int | float) and not isinstance(value, bool)
        if self._kind in (int, float) and not numeric and value is not None:
            raise SubmitError(f"{name} must be a number, not {entered!r}.")
        if self._kind is int and isinstance(value, float):
            if math.isfinite(value) and value.is_integer():
                return int(value)
            # `decay=0` says little about what the function takes; `epochs: int` does.
            if self.parameter.annotation is not _EMPTY:
                raise SubmitError(f"{name} must be a whole number, not {entered!r}.")
        return float(value) if self._kind is float and numeric else value

    def _text_of(self, default: Any) -> str:
        if self._kind is str and isinstance(default, str):
            return default
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(repr(default))
            return repr(default)
        return ""


def fields_of(fn: Callable[..., Any]) -> list[Field]:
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
        Field(each, hints.get(each.name, _EMPTY if isinstance(each.annotation, str) else each.annotation))
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _choices(kind: Any) -> list[Any]:
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return list(kind) if isinstance(kind, enum.EnumType) else []  # type: ignore[call-overload]
