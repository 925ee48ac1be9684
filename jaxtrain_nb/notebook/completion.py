"""Tab completion on the lines of `%%jaxtrain` and `%jaxtrain`. What it needs is imported at the first Tab."""

import shlex
import warnings
from contextlib import suppress
from typing import Any

from ..protocol.errors import JaxtrainError

_TAKE_JOBS = ("attach", "logs", "cancel", "delete")
_TAKE_ALL_OPTIONS = ("config", "on", "run")


def register(shell: Any) -> None:
    for magic in ("%jaxtrain", "%%jaxtrain"):
        shell.set_hook("complete_command", _complete, str_key=magic)


def _complete(shell: Any, event: Any) -> list[str]:
    """Where this has nothing to offer, IPython offers files and variables."""
    before = event.text_until_cursor.removesuffix(event.symbol)
    with suppress(JaxtrainError), warnings.catch_warnings(action="ignore"):
        return [each for each in candidates(before) if each.startswith(event.symbol)]
    return []


def candidates(before: str) -> list[str]:
    """The words that may follow this much of a line."""
    from ..cli import verbs
    from ..options.definitions import DEFINITIONS, flag_of

    magic, *words = before.removesuffix("=").split()
    verb = None if magic.startswith("%%") else words[0] if words else ""
    if verb == "":
        return list(dict.fromkeys([*verbs.VERBS, "on", "off", "debug"]))
    option = words[-1].removeprefix("--").replace("-", "_") if words and words[-1].startswith("--") else ""
    if option in DEFINITIONS and DEFINITIONS[option].shape != "flag":
        return _values(option)
    if verb is None or verb in _TAKE_ALL_OPTIONS:
        return [*map(flag_of, DEFINITIONS), *["--reset"] * (verb == "config")]
    return [*(_names() if verb in _TAKE_JOBS else ()), *verbs.flags(verb)]


def _values(option: str) -> list[str]:
    from ..options import config
    from ..options.definitions import BACKENDS

    if option == "profile":
        return [shlex.quote(name) for name in config.profiles()]
    if option == "session":
        return _names(sessions=True)
    return list({"backend": BACKENDS, "view": ("auto", "text", "none")}.get(option, ()))


def _names(sessions: bool = False) -> list[str]:
    from ..history.journal import Journal

    records = (journal.record for journal in Journal.all())
    return [shlex.quote(record.name) for record in records if not sessions or record.lease is not None]
