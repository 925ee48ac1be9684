"""Tells from a generator's state whether it was seeded before its seeding functions were watched."""

import functools
from collections.abc import Sequence
from typing import Any

from ...compat import keras_private

# The constants of the Mersenne Twister, which both Python and NumPy use.
_WORDS, _SHIFT, _MATRIX, _TOP, _MASK = 624, 397, 0x9908B0DF, 1 << 31, (1 << 32) - 1
# How many refills of its words are undone in search of the seed: 20,000 draws, in about 20 ms.
_MAX_REFILLS = 32


def in_torch(torch: Any) -> bool:
    return bool(torch.initial_seed() <= _MASK)  # Its own seeds have more bits.


def in_keras(_: Any) -> bool:
    return keras_private.get_global("global_random_seed") is not None


def in_numpy(module: Any) -> bool:
    generator = module.get_bit_generator()
    if type(generator).__name__ != "MT19937" or generator.seed_seq is not None:  # `seed` clears it.
        return False
    words = generator.state["state"]["key"].tolist()
    return words[0] != _TOP or _has_short_key(words)  # Not after `seed()`, which asks the system.


def in_python(module: Any) -> bool:
    words = list(module.getstate()[1][:_WORDS])
    if words[0] == _TOP:  # Nothing has been drawn yet.
        return _has_short_key(words)
    for _ in range(_MAX_REFILLS):
        for index in reversed(range(_WORDS)):
            high = _untwisted(words[index] ^ words[(index + _SHIFT) % _WORDS])
            low = _untwisted(words[index - 1] ^ words[(index + _SHIFT - 1) % _WORDS])
            words[index] = high & _TOP | low & ~_TOP
        if _has_short_key(words):
            return True
    return False


def _untwisted(word: int) -> int:
    return ((word ^ _MATRIX) << 1 | 1) & _MASK if word & _TOP else word << 1


def _has_short_key(words: Sequence[int]) -> bool:
    """Undo the two passes that mix a key into the words. Only a seed is a short key, repeated."""
    start = _starting_words()
    first = {i: (words[i] + i & _MASK) ^ _spread(words[i - 1], 1566083941) for i in range(3, _WORDS)}
    key = {first[i] - (start[i] ^ _spread(first[i - 1], 1664525)) & _MASK for i in range(4, _WORDS)}
    return len(key) < _WORDS // 2


def _spread(word: int, factor: int) -> int:
    return (word ^ word >> 30) * factor & _MASK


@functools.cache
def _starting_words() -> list[int]:
    words = [19650218]
    for index in range(1, _WORDS):
        words.append(_spread(words[-1], 1812433253) + index & _MASK)
    return words
