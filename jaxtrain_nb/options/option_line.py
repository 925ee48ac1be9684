"""Options as text: reading an option line, writing one, and the help for both."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..protocol.errors import SubmitError
from ..protocol.masking import looks_secret, without_credentials
from .definitions import BACKENDS, DEFINITIONS, Options, checked, flag_of, known
from .values import literal
from .words import Word, split


def parse(line: str | Iterable[str]) -> dict[str, Any]:
    """The checked options on a line, or in a list of words."""
    words = (
        split(line)
        if isinstance(line, str)
        else (each if isinstance(each, Word) else Word(each) for each in line)
    )
    given: dict[str, Any] = {}
    previous = ""
    for word in words:
        if not word.startswith("-") and _continues_pull(previous, given.get("pull"), word):
            given["pull"] = word if given["pull"] is True else given["pull"] + word
            continue
        if not word.startswith("-"):
            raise SubmitError(_why_unexpected(word, previous))
        spelled, equals, attached = word.partition("=")
        if spelled.startswith("--no-") and DEFINITIONS[name := known("--" + spelled[5:])].shape == "flag":
            given[name] = False
            continue
        try:
            definition = DEFINITIONS[previous := (name := known(spelled))]
        except SubmitError as error:
            raise _maybe_an_argument(error, word, words) from None
        value = Word(attached, word.typed if word.expanded else None)
        if definition.shape == "flag":
            given[name] = value if equals else True
            continue
        value = value if equals else next(words, Word("--"))
        if value.startswith("--") and not equals and (name != "sbatch" or value == "--"):
            raise SubmitError(f"{spelled} needs a value: `{flag_of(name)} {definition.metavar}`.")
        if definition.shape == "one":
            # An unset notebook parameter expands to the word None.
            given[name] = None if value == "None" else value
        elif value != "None":
            given.setdefault(name, []).append(value)
    return checked(given)


def _continues_pull(option: str, so_far: Any, word: str) -> bool:
    """Whether a word is among the names of `--pull`. People also write a space after each comma."""
    if option != "pull" or so_far is False:
        return False
    return so_far is True or so_far.endswith(",") or word.startswith(",")


def _why_unexpected(word: Word, previous: str) -> str:
    if previous in ("env", "secret") and not word.expanded:
        return f"A word after {flag_of(previous)} belongs to no option. Write `--env NAME=VALUE`."
    shown = word.typed.partition("=")[0] + "=..." if "=" in word.typed else word.typed
    return (
        f"{shown!r} belongs to no option. Options look like `--nodes 2` or `--env NAME=VALUE`; repeat the "
        "option for each value, and quote a value that holds spaces."
    )


def _maybe_an_argument(error: SubmitError, word: Word, words: Iterator[Word]) -> SubmitError:
    name, equals, value = word.typed.lstrip("-").partition("=")
    if not word.typed.startswith("-"):
        return SubmitError(f"{word.typed} holds something that is not an option. `%%jaxtrain?` lists them.")
    value = value if equals else next(words, Word("--")).typed
    value = "True" if value.startswith("--") else "..." if looks_secret(name) else shlex.quote(value)
    return SubmitError(
        f"{error} For an argument of your function, write `--arg {name.replace('-', '_')}={value}`."
    )


def render(options: Mapping[str, Any]) -> str:
    """The line that gives these checked options, with values that may be secret masked."""
    defaults = Options()
    words: list[str] = []
    for name, definition in DEFINITIONS.items():
        value = options.get(name)
        if value is None or (definition.shape != "pairs" and value == getattr(defaults, name)):
            continue
        if definition.shape == "flag":
            words += [flag_of(name)] if value is True else [flag_of(name), ",".join(value)]
            continue
        for item in texts(name, value):
            words += [flag_of(name), shlex.quote(item)]
    return " ".join(words)


def texts(name: str, value: Any) -> list[str]:
    """An option's value as users would write it, one text for each use of the option."""
    definition = DEFINITIONS[name]
    if name == "notify":
        return ["***"]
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
        if definition.backends != BACKENDS and name != "keep_warm":
            notes.append(", ".join(definition.backends))
        lines.append(f"  {flag_of(name)} {definition.metavar}".rstrip())
        lines.append(f"      {definition.help}" + (f" ({'; '.join(notes)})" if notes else ""))
    return "\n".join(lines)
