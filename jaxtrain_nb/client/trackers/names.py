"""Gives each series or parameter a name of its own in a tracker, which may take only some characters."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

# A name that gets a number is cut to this, so that the tracker's limit does not cut the number off.
_LONGEST_STEM = 240


def assign(wanted: Mapping[str, str], taken: Mapping[str, str], fit: Callable[[str], str]) -> dict[str, str]:
    """Names for those that have none yet. No two differ only in case, which some of MLflow's stores ignore.

    Args:
        wanted: For each thing, by a text that only it has, the name that it should get.
        taken: The names that were given earlier, by the same texts.
        fit: Makes of any text a name that the tracker takes.
    """
    new = {key: name for key, name in wanted.items() if key not in taken}
    claims, used = Counter(map(fit, new.values())), {name.casefold() for name in taken.values()}
    given = {}
    # Those that the tracker takes as they are choose first.
    for key in sorted(new, key=lambda key: (fit(new[key]) != key, key)):
        plain = fit(new[key])
        choices = _other_names(key, fit)
        if plain == key or claims[plain] == 1:
            choices = itertools.chain([plain], choices)
        given[key] = next(name for name in choices if name.casefold() not in used)
        used.add(given[key].casefold())
    return given


def _other_names(key: str, fit: Callable[[str], str]) -> Iterator[str]:
    """First with the characters that the tracker refuses in words, and then also with a number."""
    spelled = "".join(each if fit(f"a{each}a") == f"a{each}a" else _in_words(each) for each in key)
    yield fit(spelled)
    for number in itertools.count(2):
        yield fit(f"{spelled[:_LONGEST_STEM]}_{number}")


def _in_words(character: str) -> str:
    name = unicodedata.name(character, f"u{ord(character):04x}")
    return f"_{name.lower().removesuffix(' sign').replace(' ', '-')}_"
