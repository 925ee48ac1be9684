"""From a grid, as users write it, to each trial's arguments."""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...options.values import literal
from ...protocol.errors import SubmitError

MOST_TRIALS = 10_000
_SHAPES = 'a dict of lists, as in {"rate": [0.1, 0.01]}, or a list of dicts'


def trials_of(grid: Any) -> list[dict[str, Any]]:
    """Every combination of a dict's lists, with its last name changing fastest; or a list's own dicts."""
    if isinstance(grid, Mapping):
        axes = [_values(name, values) for name, values in grid.items()]
        _check_count(math.prod(map(len, axes)) if axes else 0)
        trials: list[Any] = [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]
    elif isinstance(grid, Iterable) and not isinstance(grid, str | bytes):
        trials = list(itertools.islice(grid, MOST_TRIALS + 1))
        _check_count(len(trials))
    else:
        raise SubmitError(f"The grid must be {_SHAPES}, not {type(grid).__name__}.")
    if not all(isinstance(each, Mapping) and all(isinstance(key, str) for key in each) for each in trials):
        raise SubmitError(f"The grid must be {_SHAPES}, with the names of arguments as keys.")
    return [dict(trial) for trial in trials]


# One value and its comma. A comma in quotes, or before a bracket closes, belongs to the value.
_VALUE = re.compile(r"""(\s*'[^']*'\s*|\s*"[^"]*"\s*|.*?),(?![^()\[\]]*[)\]])""", re.DOTALL)


def from_option(option: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The trials of `--sweep`, whose values are text unless they come from a TOML list."""
    return trials_of({name: _read(name, v) if isinstance(v, str) else v for name, v in option.items()})


def texts_from_option(option: Mapping[str, Any]) -> list[dict[str, str]]:
    """The trials of `--sweep` for a script, which parses each value itself: `1.10` is not `1.1`."""
    grid = {name: _typed(name, v) if isinstance(v, str) else v for name, v in option.items()}
    return [{name: str(value) for name, value in trial.items()} for trial in trials_of(grid)]


def _read(name: str, text: str) -> list[Any]:
    return [literal(word) for word in _split(name, text)]


def _typed(name: str, text: str) -> list[str]:
    """Quotes only keep a value together, so they are taken off."""
    return [value if isinstance(value := literal(word), str) else word for word in _split(name, text)]


def _split(name: str, text: str) -> list[str]:
    source = f"[{text}]"
    if isinstance(literal(source), list):
        whole: Any = ast.parse(source, mode="eval").body
        # One list is what `--sweep "rate={rates}"` expands to.
        if len(whole.elts) == 1 and isinstance(whole.elts[0], ast.List):
            whole = whole.elts[0]
        # Not `ast.get_source_segment`, which reads the whole text again for each value.
        lines = source.encode().splitlines()
        return [
            lines[each.lineno - 1][each.col_offset : each.end_col_offset].decode()
            if each.lineno == each.end_lineno
            else ast.unparse(each)
            for each in whole.elts
        ]
    words = [word.strip() for word in _VALUE.findall(text.removesuffix(",") + ",")]
    if "" in words:
        raise SubmitError(f"--sweep {name} has an empty value. Write `--sweep {name}=V1,V2`.")
    return words


def _values(name: Any, values: Any) -> list[Any]:
    if getattr(values, "ndim", None) in (0, 1):
        values = values.tolist()
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise SubmitError(
            f"The grid needs a list of values for `{name}`, not {type(values).__name__}. "
            "Put a single value in a list too."
        )
    if not (found := list(itertools.islice(values, MOST_TRIALS + 1))):
        raise SubmitError(f"The sweep has no values for `{name}`, so it would have no trials.")
    return found


def _check_count(count: int) -> None:
    if not count:
        raise SubmitError(f"The grid is empty. It must be {_SHAPES}.")
    if count > MOST_TRIALS:
        raise SubmitError(
            f"The grid has more than {MOST_TRIALS:,} trials, which is the most in a sweep. "
            "Pass a sample of it, as a list of dicts."
        )
