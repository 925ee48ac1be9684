"""Keeps secrets out of records."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from .records import Record

R = TypeVar("R", bound=Record)
_WORDS = r"token|secret|password|passwd|credentials?|(api|access|secret|private)_?key"
# In language models a token is not a secret.
_VOCABULARY = re.compile(r"(^|_)(pad|eos|bos|unk|mask|sep|cls|start|end|stop|per)_token|token_(id|count)")
# A variable such as TOKEN_PATH only says where a secret is.
_SECRET_NAME = re.compile(rf"({_WORDS})(?<!credentials)$", re.IGNORECASE)
# Shorter values ("1", "true") would mask ordinary text.
_SHORTEST = 8


def without_credentials(text: str) -> str:
    """Mask the user and password in any URL."""
    return re.sub(r"(?<=://)[^/@\s]+@", "***@", text)


def looks_secret(name: str) -> bool:
    """Whether an argument of that name should be hidden."""
    name = name.lower().replace("-", "_")
    return bool(re.search(rf"(^|_)({_WORDS})($|_)", name)) and not _VOCABULARY.search(name)


def secret_values(environment: Mapping[str, str]) -> list[str]:
    """Those of the variables that are named like secrets, longest first."""
    found = {value for name, value in environment.items() if _SECRET_NAME.search(name)}
    return sorted((value for value in found if len(value) >= _SHORTEST), key=len, reverse=True)


class Mask:
    """Replaces the values of environment variables that are named like secrets."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._secrets = secret_values(environment)

    def apply(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def record(self, record: R) -> R:
        """With its texts masked. Those in lists and dicts are not."""
        if not self._secrets:
            return record
        texts: Any = {name: self.apply(text) for name, text in vars(record).items() if type(text) is str}
        return replace(record, **texts)

    def undecided(self, text: str) -> int:
        """How many characters at the end of `text` could be the start of a secret."""
        lengths = (n for secret in self._secrets for n in range(1, len(secret)) if text.endswith(secret[:n]))
        return max(lengths, default=0)
