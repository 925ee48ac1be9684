"""What `np.seterr` and `np.set_printoptions` have set, apart from functions."""

import math
import sys
from typing import Any

_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_PRINTING = {
    "edgeitems": 3,
    "floatmode": "maxprec",
    "infstr": "inf",
    "legacy": False,
    "linewidth": 75,
    "nanstr": "nan",
    "precision": 8,
    "sign": "-",
    "suppress": False,
    "threshold": 1000,
}
# These ways to handle an error need the function that `np.seterrcall` was given.
CALLBACK_MODES = ("call", "log")


def read(np: Any) -> dict[str, Any]:
    errors = {
        kind: mode for kind, mode in np.geterr().items() if mode not in (_ERRORS[kind], *CALLBACK_MODES)
    }
    options = np.get_printoptions()
    printing = {name: _as_json(options[name]) for name in _PRINTING if options[name] != _PRINTING[name]}
    return {name: value for name, value in [("errstate", errors), ("printoptions", printing)] if value}


def _as_json(value: Any) -> Any:
    if value == math.inf:
        return sys.maxsize
    return value.item() if hasattr(value, "item") else value


def apply(changes: dict[str, Any]) -> None:
    import numpy as np

    if "errstate" in changes:
        errors: dict[str, Any] = _ERRORS | (changes["errstate"] or {})
        np.seterr(**errors)
    if "printoptions" in changes:
        # The present options come first because a call that names no formatter removes it.
        printing: dict[str, Any] = {**np.get_printoptions(), **_PRINTING, **(changes["printoptions"] or {})}
        np.set_printoptions(**printing)
