"""Tab completion on the lines of `%%jaxtrain` and `%jaxtrain`. What it needs is imported at the first Tab."""

import re
import shlex
import warnings
from contextlib import suppress
from typing import Any

from IPython.core import completer

from ..protocol.errors import JaxtrainError

_MAGICS = ("%jaxtrain", "%%jaxtrain")
_TAKE_JOBS = ("attach", "logs", "cancel", "delete", "resume", "rerun", "export", "profile", "source")
_TAKE_ALL_OPTIONS = ("config", "on", "run")
# A word, whose last quote may still be open. The `=` after an option ends a word too.
_WORD = re.compile(r"""(?:\\.|'[^']*'|"[^"]*"|[^\s='"\\])*(?:(?P<quote>['"]).*)?""")


def register(shell: Any) -> None:
    if not hasattr(completer, "context_matcher"):  # IPython 7, on which Python's names are offered as well.
        for magic in _MAGICS:
            shell.set_hook(
                "complete_command",
                lambda _, event: _offers(event.text_until_cursor, event.symbol),
                str_key=magic,
            )
        return

    @completer.context_matcher(identifier="jaxtrain")
    def matcher(context: completer.CompletionContext) -> completer.SimpleMatcherResult:
        offers = _offers(context.text_until_cursor, context.token)
        return {
            "completions": [completer.SimpleCompletion(each) for each in offers],
            "suppress": bool(offers),
        }

    shell.Completer.custom_matchers.append(matcher)


def _offers(line: str, token: str) -> list[str]:
    """What may replace IPython's `token`, which ends at any space or quote. With none, it offers its own."""
    if line.lstrip().partition(" ")[0] not in _MAGICS or not (last := _last_word(line)):
        return []
    before, kept, quote = line[: last.start()], line.removesuffix(token), last["quote"] or ""
    with (
        suppress(JaxtrainError, ValueError),
        warnings.catch_warnings(action="ignore"),
    ):  # Tab must never raise.
        typed = "".join(shlex.split(last[0] + quote))
        found = [each for each in candidates(before) if each.startswith(typed)]
        if quote:
            lines = [line + each.removeprefix(typed) + quote for each in found if quote not in each]
        elif len(kept) <= len(before):
            lines = [before + shlex.quote(each) for each in found]
        else:
            lines = [line + re.sub(r"([^\w.-])", r"\\\1", each.removeprefix(typed)) for each in found]
        return [each.removeprefix(kept) for each in lines]
    return []


def _last_word(line: str) -> re.Match[str] | None:
    return next((each for each in _WORD.finditer(line) if each.end() == len(line) and each.start()), None)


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
    if verb == "debug":
        return ["--rank", "--session"]
    if verb is None or verb in _TAKE_ALL_OPTIONS:
        flags = [flag_of(name) for name in DEFINITIONS]
        return [*flags, "--reset"] if verb == "config" else flags
    return [*(_names() if verb in _TAKE_JOBS else ()), *verbs.flags(verb)]


def _values(option: str) -> list[str]:
    from ..options import config
    from ..options.definitions import BACKENDS

    if option == "profile":
        return list(config.profiles())
    if option == "session":
        return _names(sessions=True)
    return list({"backend": BACKENDS, "view": ("auto", "text", "none")}.get(option, ()))


def _names(sessions: bool = False) -> list[str]:
    from ..client.sweeps.folder import SweepFolder
    from ..history.journal import Journal

    names = [each.record.name for each in Journal.all() if not sessions or each.record.is_session]
    names += [] if sessions else [each.record.name for each in SweepFolder.all()]
    return names
