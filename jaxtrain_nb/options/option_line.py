"""Options as text: reading an option line, writing one, and the help for both."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..protocol.errors import SubmitError
from ..protocol.masking import without_credentials
from .definitions import BACKENDS, DEFINITIONS, Options, checked, flag_of, known
from .values import literal


def split(line: str) -> Iterator[str]:
    """The words of a line, by shell rules. Lazy, so that a trailing comment is never read."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        yield from lexer
    except ValueError as error:
        raise SubmitError(f"The option line cannot be read: {str(error).lower()}.") from None


def parse(line: str | Iterable[str]) -> dict[str, Any]:
    """The checked options on a line, or in a list of words."""
    words = split(line) if isinstance(line, str) else iter(line)
    given: dict[str, Any] = {}
    for word in words:
        if word.startswith("#"):
            break
        if not word.startswith("-"):
            shown = word.partition("=")[0] + "=..." if "=" in word else word
            raise SubmitError(
                f"{shown!r} belongs to no option. Options look like `--nodes 2`; repeat the option "
                "for each value, and quote a value that holds spaces."
            )
        spelled, equals, attached = word.partition("=")
        if spelled.startswith("--no-") and DEFINITIONS[name := known("--" + spelled[5:])].shape == "flag":
            given[name] = False
            continue
        definition = DEFINITIONS[name := known(spelled)]
        if definition.shape == "flag":
            given[name] = attached if equals else True
            continue
        value = attached if equals else next(words, "--")
        if value.startswith("--") and not equals:
            raise SubmitError(f"{spelled} needs a value: `{flag_of(name)} {definition.metavar}`.")
        if definition.shape == "one":
            # An unset notebook parameter expands to the word None.
            given[name] = None if value == "None" else value
        elif value != "None":
            given.setdefault(name, []).append(value)
    return checked(given)


def render(options: Mapping[str, Any]) -> str:
    """The line that gives these checked options, with values that may be secret masked."""
    defaults = Options()
    words: list[str] = []
    for name, definition in DEFINITIONS.items():
        value = options.get(name)
        if value is None or (definition.shape != "pairs" and value == getattr(defaults, name)):
            continue
        if definition.shape == "flag":
            words.append(flag_of(name))
            continue
        for item in texts(name, value):
            words += [flag_of(name), shlex.quote(item)]
    return " ".join(words)


def texts(name: str, value: Any) -> list[str]:
    """An option's value as users would write it, one text for each use of the option."""
    definition = DEFINITIONS[name]
    if definition.shape == "pairs":
        items = [f"{key}={_pair_value(name, item)}" for key, item in value.items()]
    elif definition.shape == "list":
        items = list(value)
    else:
        items = [f"{value:.10g}s" if definition.metavar == "DURATION" else str(value)]
    return [without_credentials(item) for item in items]


def _pair_value(name: str, value: Any) -> str:
    if name == "env":
        return "***"
    if name == "arg":
        return value if isinstance(value, str) and literal(value) == value else repr(value)
    return str(getattr(value, "__name__", value))


def describe_options() -> str:
    """Every option with its help, for `%%jaxtrain?` and `jaxtrain --help`."""
    defaults = Options()
    lines = []
    for name, definition in DEFINITIONS.items():
        notes = []
        if definition.shape in ("list", "pairs"):
            notes.append("repeatable")
        elif default := getattr(defaults, name):
            notes.append(f"default {texts(name, default)[0]}")
        if definition.backends != BACKENDS:
            notes.append(", ".join(definition.backends))
        lines.append(f"  {flag_of(name)} {definition.metavar}".rstrip())
        lines.append(f"      {definition.help}" + (f" ({'; '.join(notes)})" if notes else ""))
    return "\n".join(lines)
