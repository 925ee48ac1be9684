"""The words of an option line as people type and paste it, with `$name` and `{expression}` expanded."""

import re
import shlex
from collections.abc import Callable, Iterator

from ..protocol.errors import SubmitError

_CURLY = {"“": '"', "”": '"', "‘": "'", "’": "'"}
_PASTED_DASHES = re.compile(r"^(?!-+(?![–—−]))[-–—−]{1,2}(?=[a-z])")
# Stands for a dollar that must not be expanded.
_DOLLAR = "\ue000"


class Word(str):
    """One word of an option line, after expansion.

    Its repr is the text that was typed, so that no error shows what a variable held.
    """

    typed: str

    def __new__(cls, value: str, typed: str | None = None) -> "Word":
        word = super().__new__(cls, value)
        word.typed = value if typed is None else typed
        return word

    def __repr__(self) -> str:
        return repr(self.typed)

    @property
    def expanded(self) -> bool:
        return self.typed != self


def split(line: str, expand: Callable[[str], str] | None = None) -> Iterator[Word]:
    """By shell rules. A comment is neither read nor expanded."""
    for typed in _typed_words(line, braces=expand is not None):
        text = expand(typed).replace(_DOLLAR, "$") if expand else typed
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words = list(lexer)
        except ValueError as error:
            raise SubmitError(f"The option line cannot be read: {str(error).lower()}.") from None
        yield from (Word(word, None if text == typed else typed.replace(_DOLLAR, "$$")) for word in words)


def continued(line: str, cell: str) -> tuple[str, str]:
    """The line with those that a backslash joins to it. They stay in the cell, empty, to keep its numbers."""
    lines, taken = cell.split("\n"), 0
    while re.search(r"(?<!\\)(\\\\)*\\\s*$", line) and " #" not in line and taken < len(lines):
        line, lines[taken] = f"{line.rstrip()[:-1]} {lines[taken]}", ""
        taken += 1
    return line, "\n".join(lines)


def _typed_words(line: str, braces: bool) -> Iterator[str]:
    """With their quotes, which are made straight."""
    word, quote, closers, depth = "", "", "", 0
    for piece in re.findall(r"\$\$|\{\{|.", line, re.DOTALL) if braces else line:
        escaped = quote != "'" and (len(word) - len(word.rstrip("\\"))) % 2
        if depth or (braces and piece == "{"):
            depth += piece.count("{") - piece.count("}")
        elif piece == "$$":
            if quote == "'":
                raise SubmitError(
                    "`$$` inside single quotes could mean one dollar or two. There, write `$` for one; "
                    'for two, write "$$$$" in double quotes.'
                )
            piece = _DOLLAR
        elif escaped:
            pass
        elif quote:
            if piece in closers:
                piece, quote = quote, ""
        elif piece in "'\"" or (piece in _CURLY and word[-1:] in ("", "=")):
            quote = _CURLY.get(piece, piece)
            closers = piece if piece == quote else "".join(each for each in _CURLY if _CURLY[each] == quote)
            piece = quote
        elif piece == "#" and not word:
            return
        elif piece.isspace():
            yield _PASTED_DASHES.sub("--", word)
            word = ""
            continue
        word += piece
    yield _PASTED_DASHES.sub("--", word)
