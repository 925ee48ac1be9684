"""Text for the language models: tokenizers, and corpora as files of tokens."""

import hashlib
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from downloads import DataError, data_folder, fetch, hub_file
from token_files import DTYPE, TokenFile

SHAKESPEARE_URL = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a6/data/tinyshakespeare/input.txt"
)
SHAKESPEARE_SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
_FORMAT = 1
_DOCUMENTS_AT_ONCE = 1024


class Characters:
    """One token for each character of an alphabet."""

    def __init__(self, alphabet: str) -> None:
        self.alphabet: str | None = alphabet
        self.size = len(alphabet)
        self._characters = alphabet
        self._ids = {character: number for number, character in enumerate(alphabet)}

    def encode(self, text: str) -> list[int]:
        if unknown := set(text) - self._ids.keys():
            raise DataError(f"The corpus has no {sorted(unknown)}. Use only characters that it has.")
        return [self._ids[character] for character in text]

    def encode_documents(self, documents: list[str]) -> list[int]:
        return self.encode("".join(documents))

    def decode(self, tokens: Iterable[int]) -> str:
        return "".join(self._characters[token] for token in tokens)


def tokenizer_of(model: str) -> Any:
    """The tokenizer of a model on Hugging Face, or in a folder."""
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(str(hub_file(model, "tokenizer.json")))
    # From version 1.0 of the library, a tokenizer is compiled before use.
    return loaded.compile() if hasattr(loaded, "compile") else loaded


class BytePairs:
    """GPT-2's own tokenizer."""

    alphabet = None
    size = 50257

    def __init__(self) -> None:
        self._tokenizer = tokenizer_of("openai-community/gpt2")

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def encode_documents(self, documents: list[str]) -> list[int]:
        end_of_text = self.size - 1
        encoded = self._tokenizer.encode_batch(documents)
        return [token for document in encoded for token in (*document.ids, end_of_text)]

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._tokenizer.decode([int(token) for token in tokens], skip_special_tokens=False))


@dataclass(frozen=True)
class Corpus:
    tokens: TokenFile
    tokenizer: Characters | BytePairs


def load(corpus: str, tokenizer: str, data_dir: str | None = None) -> Corpus:
    """A corpus, which is tokenized on first use and kept in `data_dir`.

    Args:
        corpus: python-docs, shakespeare, a text file, or a folder that `prepare` wrote. Paths may be
            relative to `data_dir`.
        tokenizer: characters or gpt2.
    """
    if tokenizer not in ("characters", "gpt2"):
        raise DataError(f"There is no tokenizer {tokenizer!r}. Choose characters or gpt2.")
    home = data_folder(data_dir)
    for folder in (home / corpus, Path(corpus).expanduser()):
        if (folder / "corpus.json").is_file():
            return _open(folder, tokenizer)
    text = read_text(corpus, home)
    folder = (
        home / "tokens" / f"{Path(corpus).stem}-{tokenizer}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    )
    if not (folder / "corpus.json").is_file():
        prepare([text], folder, Characters("".join(sorted(set(text)))) if tokenizer == "characters" else None)
    return _open(folder, tokenizer)


def prepare(documents: Iterable[str], folder: str | Path, tokenizer: Characters | None = None) -> None:
    """Write documents to `folder`, by default as GPT-2 tokens. Only a few are in memory at a time."""
    encoder = tokenizer or BytePairs()
    if encoder.size > np.iinfo(DTYPE).max + 1:
        raise DataError(f"{encoder.size:,} different characters do not fit 16 bits. Use the gpt2 tokenizer.")
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    # The description is written last, so that an interrupted corpus is never taken for a whole one.
    description = folder / "corpus.json"
    description.unlink(missing_ok=True)
    remaining = iter([documents] if isinstance(documents, str) else documents)
    with (folder / "tokens.bin").open("wb") as file:
        while some := list(itertools.islice(remaining, _DOCUMENTS_AT_ONCE)):
            file.write(np.array(encoder.encode_documents(some), DTYPE).tobytes())
    description.write_text(json.dumps({"format": _FORMAT, "alphabet": encoder.alphabet}))


def _open(folder: Path, tokenizer: str) -> Corpus:
    description = json.loads((folder / "corpus.json").read_text())
    if description["format"] != _FORMAT:
        raise DataError(f"{folder} has format {description['format']}, not {_FORMAT}. Prepare it again.")
    alphabet = description["alphabet"]
    found = "gpt2" if alphabet is None else "characters"
    if found != tokenizer:
        raise DataError(
            f"{folder} was prepared with the tokenizer {found}, not {tokenizer}. Choose that one."
        )
    return Corpus(
        TokenFile.at(folder / "tokens.bin"), BytePairs() if alphabet is None else Characters(alphabet)
    )


def read_text(corpus: str, home: Path) -> str:
    if corpus == "python-docs":
        from pydoc_data.topics import topics

        return _without_repeats(topics.values())
    if corpus == "shakespeare":
        return fetch(SHAKESPEARE_URL, home / "tinyshakespeare.txt", SHAKESPEARE_SHA256).read_text("utf-8")
    for path in (home / corpus, Path(corpus).expanduser()):
        if path.is_file():
            try:
                text = path.read_text("utf-8")
            except UnicodeDecodeError as error:
                raise DataError(f"{path} is not UTF-8 text: {error}. Convert it first.") from None
            if not text:
                raise DataError(f"{path} is empty. Choose a file with text in it.")
            return text
    raise DataError(
        f"There is no corpus {corpus!r}, here or in {home}. Choose python-docs, shakespeare or a text file, "
        f"or make it with corpora.prepare(documents, {str(home / corpus)!r}), as the end of gpt2.ipynb shows."
    )


def _without_repeats(topics: Iterable[str]) -> str:
    # Help topics overlap, and a repeated paragraph would be in both the training and the held-out text.
    paragraphs = (paragraph for topic in topics for paragraph in topic.strip().split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs))
