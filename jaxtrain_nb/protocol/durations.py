"""Durations as users write them."""

import math
import re
from datetime import timedelta
from typing import Any

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"


def duration(value: Any) -> float:
    """Seconds, from a number of them, a timedelta, or text such as `90s` or `1h30m`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    word = str(value).strip().lower()
    if re.fullmatch(f"(?:{_DURATION_PART})+", word):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, word))
    else:
        try:
            seconds = float(word)
        except ValueError:  # It is refused below.
            seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError("a duration above zero, such as 90s, 10m, 2h or 1h30m")
    return seconds
