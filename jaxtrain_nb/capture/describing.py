"""Short descriptions of values and arguments, safe to show and to save in a notebook."""

import argparse
import ast
import dataclasses
import difflib
import enum
import inspect
import itertools
import re
import types
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, cast

from ..protocol.errors import SubmitError
from ..protocol.masking import looks_secret
from ..shipping import arrays, mapped

# A comparison has a column for each field of a settings object, so those are given whole.
_WIDTH, _SETTINGS_WIDTH = 80, 4000
_MOST_FIELDS = 200
# The keys of Hugging Face, GitHub, OpenAI and AWS, which are secret under any name.
KEYS = re.compile(r"\b(?:hf_|gh[pousr]_|github_pat_|sk-|AKIA)(?=[\w-]*[A-Z])[\w-]{16,}")


class Written(str):
    """A default that has no value yet, shown as it is written in the cell."""


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(
        name, [word for word in known if isinstance(word, str)], n=1, cutoff=0.7
    )
    return f" Did you mean `{close[0]}`?" if close else ""


def kind_of(value: Any) -> str:
    if arrays.is_numpy(value) or arrays.is_jax(value):
        by_path = " (by path)" if arrays.is_numpy(value) and mapped.mapping_of(value) is not None else ""
        return f"array {value.dtype}[{','.join(map(str, value.shape))}]{by_path}"
    if isinstance(value, types.ModuleType):
        return "import"
    if isinstance(value, type):
        return "class"
    wraps = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    return "function" if wraps or inspect.isroutine(value) else "value"


def names_a_secret(name: str) -> bool:
    return looks_secret(re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name))


def is_private_file(file: PurePath) -> bool:
    """Whether a file travels only if it is named. jaxtrain.toml may hold the values of --env."""
    return file.name == "jaxtrain.toml" or names_a_secret(file.stem.removesuffix("s"))


def holds_a_secret(name: str, value: Any) -> bool:
    """Whether it is a text that `show` would hide, or a dict or settings object with one."""
    return (type(value) in (str, bytes) or _fields(value) is not None) and "<redacted>" in show(name, value)


def show(name: str, value: Any, depth: int = 4) -> str:
    """A one-line repr. It never calls an object's own `__repr__`, which may be slow or tell a secret."""
    if names_a_secret(name) and value is not None:
        return "<redacted>"
    text = KEYS.sub("<redacted>", _show(value, depth))
    width = _WIDTH if _fields(value) is None else _SETTINGS_WIDTH
    return text if len(text) <= width else text[: width - 3] + "..."


def value_of(shown: str) -> Any:
    """The value that `show` gave this text for, if the text holds all of it. Otherwise the text."""
    try:
        value = float(shown) if shown in ("nan", "inf", "-inf") else ast.literal_eval(shown)
    except (ValueError, SyntaxError, TypeError):  # The text is only a description.
        return shown
    return shown if "Ellipsis" in repr(value) and "Ellipsis" not in shown else value


def _show(value: Any, depth: int) -> str:
    kind = type(value)
    if kind is Written:
        return " ".join(value.split())
    if kind in (str, bytes):
        return re.sub(r"(?<=://)[^/@\s]+@", "<redacted>@", repr(value[:1000]))
    if kind is int and value.bit_length() > 256:
        return "<int>"
    if value is None or kind in (bool, int, float, complex, range) or isinstance(value, PurePath):
        return repr(value)
    if isinstance(value, enum.Enum):
        return f"{kind.__name__}.{value.name}"
    if arrays.is_numpy(value) or arrays.is_jax(value):
        return kind_of(value).removeprefix("array ")
    if kind.__module__ in ("numpy", "ml_dtypes", "numpy.dtypes") and kind.__name__ != "ndarray":
        return str(value)
    if kind_of(value) != "value":
        return str(getattr(value, "__name__", kind.__name__))
    if depth == 0:
        return "..."
    if (fields := _fields(value)) is not None:
        parts, room = [], _SETTINGS_WIDTH
        for key, item in itertools.islice(fields.items(), _MOST_FIELDS + 1):
            text = show(str(key) if type(key) in (str, bytes) else "", item, depth - 1)
            parts.append(f"{_show(key, 0)}: {text}" if kind is dict else f"{key}={text}")
            if (room := room - len(parts[-1])) < 0 or len(parts) > _MOST_FIELDS:
                parts[-1] = "..."
                break
        return f"{{{', '.join(parts)}}}" if kind is dict else f"{kind.__name__}({', '.join(parts)})"
    if kind in (list, tuple):
        inside = ", ".join(_show(item, min(depth - 1, 1)) for item in value[: _WIDTH // 2])
        if kind is list:
            return f"[{inside}]"
        return f"({inside},)" if len(value) == 1 else f"({inside})"
    return f"<{kind.__name__}>"


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a dict or a settings object, less those that it keeps out of its own repr."""
    kind: Any = type(value)
    if kind is dict:
        return cast(dict[Any, Any], value)
    if kind in (argparse.Namespace, types.SimpleNamespace):
        return dict(vars(value))
    if dataclasses.is_dataclass(kind):
        names = [each.name for each in dataclasses.fields(kind) if each.repr]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [each.name for each in kind.__attrs_attrs__ if each.repr]
    elif hasattr(kind, "__pydantic_fields__"):
        names = [name for name, each in kind.__pydantic_fields__.items() if each.repr]
    else:
        names = getattr(kind, "_fields", []) if isinstance(value, tuple) else []
    return {name: getattr(value, name, None) for name in names} or None


def bind(
    name: str, signature: inspect.Signature | None, args: Sequence[Any], kwargs: Mapping[str, Any], how: str
) -> dict[str, str]:
    """Check a call against its signature, and describe its arguments. `how` shows how to pass `{}`."""
    if signature is None:
        given = {**{f"args[{i}]": value for i, value in enumerate(args)}, **kwargs}
        return {key: show(key, value) for key, value in given.items()}
    parameters = signature.parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for key in kwargs:
            if key not in parameters:
                takes = f"It takes: {', '.join(parameters)}." if parameters else "It takes none."
                raise SubmitError(f"{name}() has no argument `{key}`.{suggestion(key, parameters)} {takes}")
    try:
        bound = signature.bind_partial(*args, **kwargs)
    except TypeError as error:
        raise SubmitError(f"{name}() cannot be called with these arguments: {error}.") from None
    bound.apply_defaults()
    if missing := [key for key in parameters if key not in bound.arguments]:
        raise SubmitError(
            f"{name}() needs a value for {', '.join(f'`{key}`' for key in missing)}. "
            f"Pass {how.replace('{}', missing[0])}, or give it a default."
        )
    shown: dict[str, Any] = {}
    for key, value in bound.arguments.items():
        if parameters[key].kind is inspect.Parameter.VAR_KEYWORD:
            shown.update(value)
        elif parameters[key].kind is not inspect.Parameter.VAR_POSITIONAL or value:
            shown[key] = value
    return {key: show(key, value) for key, value in shown.items()}


def signature_of(function: Any) -> inspect.Signature | None:
    """The signature that a call must meet. Decorators other than jit may supply arguments of their own."""
    while type(function).__name__ in ("PjitFunction", "JitWrapped"):
        function = function.__wrapped__
    try:
        return inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions have none. The job's own call checks then.
        return None
