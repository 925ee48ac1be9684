"""Which global random generators the notebook has seeded, perhaps before this package was loaded.

One that it has not must stay behind, or every rank would draw the same "random" numbers.
"""

import ast
import functools
import random
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

from ..shipping import sources
from . import past_cells

# The constants of the Mersenne Twister, which both Python and NumPy use.
_WORDS, _SHIFT, _MATRIX, _TOP, _MASK = 624, 397, 0x9908B0DF, 1 << 31, (1 << 32) - 1
# How many refills of its words are undone in search of the seed: 20,000 draws, in about 20 ms.
_MOST_REFILLS = 32
_SEEDS_PYTHON = re.compile(r"(random\.)?seed|(.*\.)?(set_(random_)?seeds?|seed_(everything|all))")


def seeded(shell: Any, imports: Collection[str]) -> list[str]:
    """Their modules. PyTorch is slow to import, so it counts only if the job uses it."""
    found = ["random"] if _is_python_seeded(shell) else []
    if (numpy := sys.modules.get("numpy.random")) and _is_numpy_seeded(numpy):
        found.append("numpy.random")
    torch = sys.modules.get("torch") if any(name.partition(".")[0] == "torch" for name in imports) else None
    # Its own seeds have 53 bits or more.
    return found + ["torch"] * bool(torch and torch.initial_seed() <= _MASK)


def last_seeding_cell(shell: Any) -> int | None:
    """Its number. Running it again starts the numbers afresh, though it leaves the same state."""
    cells = sources.Finder(shell).history()
    return next((count for count, _, text in cells if "seed" in text and "jaxtrain'" not in text), None)


def _is_numpy_seeded(module: Any) -> bool:
    generator = module.get_bit_generator()
    if type(generator).__name__ != "MT19937" or generator.seed_seq is not None:  # `seed` clears it.
        return False
    words = generator.state["state"]["key"].tolist()
    return words[0] != _TOP or _has_short_key(words)  # Not after `seed()`, which asks the system.


def _is_python_seeded(shell: Any) -> bool:
    words = random.getstate()[1][:_WORDS]
    if words[0] == _TOP:  # Nothing has been drawn yet.
        return _has_short_key(words)
    if _began_with_short_key(words):
        return True
    for node in past_cells.nodes_mentioning(shell, "seed"):
        if isinstance(node, ast.Call) and _SEEDS_PYTHON.fullmatch(called := ast.unparse(node.func)):
            named = shell.user_global_ns.get(called.partition(".")[0])
            if not str(getattr(named, "__name__", "")).startswith(("numpy.", "jax.")):
                return any(ast.unparse(each) != "None" for each in [*node.args, *node.keywords])
    return False


@functools.lru_cache(maxsize=4)
def _began_with_short_key(state: tuple[int, ...]) -> bool:
    words = list(state)
    for _ in range(_MOST_REFILLS):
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
