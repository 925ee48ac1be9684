"""Converters from what users write for an option to its checked value.

Each takes text (the option line, variables) or a Python value (`jt.submit`, `jaxtrain.toml`), and
raises ValueError saying what it expected.
"""

import ast
import math
import operator
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from keyword import iskeyword
from typing import Any

from ..protocol.durations import duration as duration

Converter = Callable[[Any], Any]


def text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("text")
    return "".join(value)  # Never a subclass.


def job_name(value: Any) -> str:
    name = text(value)
    if len(name) > 100 or not name.isprintable() or not name.strip():
        raise ValueError("one line of at most 100 characters")
    return name


def identifier(value: Any) -> str:
    if not isinstance(value, str) or not value.isidentifier() or iskeyword(value):
        raise ValueError("a Python name")
    return str(value)


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return word in ("1", "true", "yes", "on")


def flag_or_names(value: Any) -> bool | tuple[str, ...]:
    """True or false; or names, from a list or from text such as `model,optimizer`."""
    with suppress(ValueError):  # It must be names, then.
        return flag(value)
    try:
        names = [name for each in several()(value) for name in each.replace(",", " ").split()]
        return tuple(dict.fromkeys(map(identifier, names))) or False
    except ValueError:
        raise ValueError("true, false, or names of variables such as model,optimizer") from None


def count(least: int, most: float = math.inf) -> Converter:
    def convert(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            number = least - 1
        if number < least or isinstance(value, bool):
            raise ValueError(f"a whole number, {least} or more")
        if number > most:
            raise ValueError(f"at most {most:,}")
        return number

    return convert


def choice(*words: str) -> Converter:
    def convert(value: Any) -> str:
        word = str(value).strip().lower()
        if word not in words:
            raise ValueError(f"one of {', '.join(words)}")
        return word

    return convert


def matching(pattern: str, expected: str) -> Converter:
    def convert(value: Any) -> str:
        if not re.fullmatch(pattern, word := text(value).strip()):
            raise ValueError(expected)
        return word

    return convert


def literal(value: str) -> Any:
    """A Python literal if the text is one, else the text itself."""
    try:
        return ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError):
        return value


def argument(value: str) -> Any:
    if re.fullmatch(r"\d{1,3}(,\d{3})+", value) and ",0" in value:
        raise ValueError(f"a number with no commas, such as {value.replace(',', '_')}")
    return literal(value)


def variable_value(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else text(value)


def several(convert_one: Converter = text) -> Converter:
    def convert(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(convert_one(item) for item in items if item != "")

    return convert


def pairs(from_text: Converter = str, from_python: Converter = lambda value: value) -> Converter:
    """A dict, from a mapping or from one or more `NAME=VALUE` texts."""

    def convert(value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            found = {text(key): from_python(item) for key, item in value.items()}
        else:
            parts = [item.partition("=") for item in several()(value)]
            if not all(equals for _, equals, _ in parts):
                raise ValueError("NAME=VALUE")
            found = {key: from_text(item) for key, _, item in parts}
        if not all(re.fullmatch(r"[^\s=]+", key) for key in found):
            raise ValueError("NAME=VALUE, with no space in the name")
        return found

    return convert
