"""Questions in SQuAD's format: loading them, cutting them into windows, and reading and scoring answers."""

import json
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from downloads import DataError, data_folder, fetch, hub_file

_SQUAD = "https://rajpurkar.github.io/SQuAD-explorer/dataset/"
_FILES = {
    "train-v1.1.json": (_SQUAD, "3527663986b8295af4f7fcdff1ba1ff3f72d07d61a20f487cb238a6ef92fd955"),
    "dev-v1.1.json": (_SQUAD, "95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9"),
    "xquad.en.json": (
        "https://raw.githubusercontent.com/google-deepmind/xquad/7d30520/",
        "e4c57d1c9143aaa1c5d265ba5987a65f4e69528d2a98f29d6e75019b10344f29",
    ),
}
LONGEST_ANSWER = 30


@dataclass(frozen=True)
class Question:
    """`answers` are all that count as right. The first begins at character `start` of the passage."""

    text: str
    passage: str
    answers: tuple[str, ...] = ()
    start: int = 0
    article: str = ""


def load(name: str, data_dir: str | Path | None = None) -> tuple[list[Question], list[Question]]:
    """Questions to train on, and questions to test on. No article is in both."""
    if name == "squad":
        return read("train-v1.1.json", data_dir), read("dev-v1.1.json", data_dir)
    if name != "xquad":
        raise DataError(f"There is no data set {name!r}. Choose xquad or squad.")
    questions = read("xquad.en.json", data_dir)
    held_out = list(dict.fromkeys(each.article for each in questions))[::5]
    return [q for q in questions if q.article not in held_out], [
        q for q in questions if q.article in held_out
    ]


def read(file: str, data_dir: str | Path | None = None) -> list[Question]:
    site, sha256 = _FILES[file]
    articles = json.loads(fetch(site + file, data_folder(data_dir) / file, sha256).read_bytes())["data"]
    return [
        Question(
            asked["question"].strip(),
            paragraph["context"],
            tuple(answer["text"] for answer in asked["answers"]),
            asked["answers"][0]["answer_start"],
            article["title"],
        )
        for article in articles
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]


class Windows:
    """Each question with its passage, as rows of `[CLS] question [SEP] passage [SEP]`, padded with zeros.

    A passage that does not fit is cut into pieces that overlap by a third of `length`.
    """

    def __init__(self, questions: Sequence[Question], model: str, length: int) -> None:
        self.questions = questions
        tokenizer = _word_pieces(model)
        opener, closer, encode_passage = tokenizer.opener, tokenizer.closer, cache(tokenizer.encode)
        rows = []
        # For each row: its question, where its piece begins, and the characters of each token there.
        self._pieces: list[tuple[int, int, np.ndarray]] = []
        for index, question in enumerate(questions):
            head = [opener, *tokenizer.encode(question.text)[0][: length // 3], closer]
            ids, spans = encode_passage(question.passage)
            room, overlap = length - len(head) - 1, length // 3
            for first in range(0, max(len(ids) - overlap, 1), room - overlap):
                row = [*head, *ids[first : first + room], closer]
                rows.append(np.pad(np.array(row, np.uint16), (0, length - len(row))))
                self._pieces.append((index, len(head), spans[first : first + room]))
        self.tokens = np.stack(rows)

    def labelled(self) -> dict[str, np.ndarray]:
        """The rows that hold their whole answer, with the positions of its first and last token."""
        rows, places = [], []
        for row, (index, offset, spans) in enumerate(self._pieces):
            question = self.questions[index]
            start, end = question.start, question.start + len(question.answers[0].rstrip())
            inside = np.flatnonzero((spans[:, 1] > start) & (spans[:, 0] < end))
            if len(inside) and spans[0, 0] <= start and end <= spans[-1, 1]:
                rows.append(row)
                places.append(offset + inside[[0, -1]])
        return {"tokens": self.tokens[rows], "answer": np.array(places, np.int32)}

    def answers(self, logits: np.ndarray) -> list[str]:
        """Each question's span with the best sum of scores. `logits` is rows x (start, end) x tokens."""
        best = [(-np.inf, "")] * len(self.questions)
        for (index, offset, spans), scores in zip(self._pieces, logits, strict=True):
            starts, ends = scores[:, offset : offset + len(spans)]
            allowed = np.tri(len(spans), k=LONGEST_ANSWER - 1, dtype=bool) & np.tri(len(spans), dtype=bool).T
            sums = np.where(allowed, starts[:, None] + ends, -np.inf)
            if sums.size and sums.max() > best[index][0]:
                first, last = np.unravel_index(sums.argmax(), sums.shape)
                best[index] = sums.max(), self.questions[index].passage[spans[first, 0] : spans[last, 1]]
        return [text for _, text in best]


class _WordPieces:
    """A model's tokenizer, given one word at a time, since version 1.0 of its library tells no positions."""

    def __init__(self, model: str) -> None:
        loaded = Tokenizer.from_file(str(hub_file(model, "tokenizer.json")))
        tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        self.opener, self.closer = tokenizer.token_to_id("[CLS]"), tokenizer.token_to_id("[SEP]")
        self._ids = cache(lambda word: list(tokenizer.encode(word, add_special_tokens=False).ids))

    def encode(self, text: str) -> tuple[list[int], np.ndarray]:
        """The tokens, and for each the characters of the whole word that it is part of."""
        marks = string.punctuation + "".join(c for c in set(text) if unicodedata.category(c)[0] == "P")
        words = re.finditer(rf"[^\s{re.escape(marks)}]+|\S", text)
        pieces = [(token, word.span()) for word in words for token in self._ids(word[0])]
        return [token for token, _ in pieces], np.array([span for _, span in pieces], np.int32).reshape(-1, 2)


_word_pieces = cache(_WordPieces)


def score(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    """SQuAD's two measures, in percent. Each takes the best of a question's right answers."""
    pairs = [(_words(given), [*map(_words, q.answers)]) for q, given in zip(questions, answers, strict=True)]
    return {
        "exact match": 100 * float(np.mean([given in rights for given, rights in pairs])),
        "F1": 100
        * float(np.mean([max(_overlap(given, right) for right in rights) for given, rights in pairs])),
    }


def _words(text: str) -> list[str]:
    """Case, punctuation and articles do not count."""
    return re.sub(
        r"\b(a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", string.punctuation))
    ).split()


def _overlap(given: list[str], right: list[str]) -> float:
    shared = (Counter(given) & Counter(right)).total()
    return 2 * shared / (len(given) + len(right)) if shared else 0.0
