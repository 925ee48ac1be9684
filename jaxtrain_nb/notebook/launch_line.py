"""The text that starts the same job as the launcher's button."""

import enum
import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from IPython.utils.text import DollarFormatter

from ..options import config, option_line, words
from ..options.definitions import DEFINITIONS, Options, flag_of
from ..protocol.errors import SubmitError
from ..protocol.masking import Mask, looks_secret, without_credentials

# A key, whatever its variable is called.
_OPAQUE = re.compile(r"[A-Za-z0-9+=]{16,}")


def launch_text(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], options: dict[str, Any]
) -> str:
    """A `%%jaxtrain` line, if it reads back as that very job. Otherwise a call of `jt.submit`.

    A secret is never shown: a notebook variable of the same name stands for it.
    """
    settings, defaults = (
        config.resolve({"profile": options["profile"]} if "profile" in options else {}),
        Options(),
    )
    options = {n: v for n, v in options.items() if not v == getattr(defaults, n) == getattr(settings, n)}
    secrets = secret_variables(options)
    wanted = {**options, "arg": kwargs} if kwargs else options
    line = " ".join(
        word for name in DEFINITIONS if name in wanted for word in _words(name, wanted[name], secrets)
    )
    if not args and _reads_as(line, wanted, secrets):
        return f"%%jaxtrain {line}".rstrip()
    shown = {**options, "env": {**options.get("env", {}), **{name: _Name(name) for name in secrets}}}
    given = {"args": tuple(args), "kwargs": kwargs, **shown}
    call = [
        _python(fn),
        *(f"{name}={_python(value)}" for name, value in given.items() if value not in ((), {})),
    ]
    return without_credentials(f"jt.submit({', '.join(call)})")


def secret_variables(options: dict[str, Any]) -> dict[str, str]:
    env: dict[str, str] = options.get("env", {})
    mask = Mask(env)
    return {
        name: value
        for name, value in env.items()
        if looks_secret(name) or without_credentials(mask.apply(value)) != value or _OPAQUE.search(value)
    }


def _words(name: str, value: Any, secrets: dict[str, str]) -> Iterator[str]:
    flag = flag_of(name)
    if DEFINITIONS[name].shape == "flag":
        yield flag if value else f"--no-{flag[2:]}"
    elif name == "env":
        for key, text in value.items():
            yield f'{flag} "{key}=${key}"' if key in secrets else f"{flag} {_quoted(f'{key}={text}')}"
    else:
        for text in option_line.texts(name, value):
            yield f"{flag} {_quoted(text)}"


def _quoted(text: str) -> str:
    """Safe from the line's expansion too."""
    text = text.replace("{", "{{").replace("}", "}}")
    if "$" not in text:
        return shlex.quote(text)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("$", "$$") + '"'


def _reads_as(line: str, wanted: dict[str, Any], variables: dict[str, str]) -> bool:
    try:
        read = option_line.parse(
            words.split(line, lambda word: DollarFormatter().vformat(word, [], variables))
        )
    except (SubmitError, ValueError, NameError, SyntaxError):
        return False
    # By repr, since 1 == 1.0 == True, and a StrEnum equals its text.
    return "\n" not in line and {n: repr(v) for n, v in read.items()} == {
        n: repr(v) for n, v in wanted.items()
    }


class _Name:
    def __init__(self, name: str) -> None:
        self.__name__ = name


def _python(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__qualname__.rpartition('<locals>.')[2]}.{value.name}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if type(value) is dict:
        return "{" + ", ".join(f"{_python(key)}: {_python(item)}" for key, item in value.items()) + "}"
    if type(value) in (list, tuple):
        inside = ", ".join(map(_python, value))
        if type(value) is list:
            return f"[{inside}]"
        return f"({inside},)" if len(value) == 1 else f"({inside})"
    return str(getattr(value, "__name__", None) or repr(value))
