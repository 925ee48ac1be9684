"""Short descriptions of values and arguments, safe to show and to save in a notebook."""

import dataclasses
import difflib
import enum
import inspect
import re
import types
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ..protocol.errors import SubmitError
from ..shipping import arrays, mapped

_SECRET = re.compile(r"(^|_)(token|secret|password|passwd|credentials?|(api|access|private)_?key)($|_)")
# In language models a token is not a secret.
_VOCABULARY = re.compile(r"(^|_)(pad|eos|bos|unk|mask|sep|cls|start|end|stop|per)_token|token_(id|count)")
_WIDTH = 80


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


def show(name: str, value: Any, depth: int = 2) -> str:
    """A one-line repr. It never calls an object's own `__repr__`, which may be slow or tell a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    if _SECRET.search(words) and not _VOCABULARY.search(words) and value is not None:
        return "<redacted>"
    text = _show(value, depth)
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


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
    names = getattr(kind, "_fields", None) if isinstance(value, tuple) else None
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.repr]
    if names:
        parts = (f"{name}={show(name, getattr(value, name, None), depth - 1)}" for name in names)
        return f"{kind.__name__}({', '.join(parts)})"
    if kind is dict:
        pairs = zip(range(_WIDTH // 4), value.items(), strict=False)
        return "{" + ", ".join(f"{_show(k, 0)}: {show(str(k), v, depth - 1)}" for _, (k, v) in pairs) + "}"
    if kind in (list, tuple):
        inside = ", ".join(_show(item, depth - 1) for item in value[: _WIDTH // 2])
        return f"[{inside}]" if kind is list else f"({inside}{',' * (len(value) == 1)})"
    return f"<{kind.__name__}>"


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
    except (TypeError, ValueError):
        return None
