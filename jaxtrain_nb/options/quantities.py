"""The numbers behind `--cpu`, `--memory` and `--disk`, which are written as Kubernetes writes them."""

_PREFIXES = "KMGT"


def cores(text: str) -> float:
    """For example 0.5 for `500m`."""
    return int(text.removesuffix("m")) / 1000 if text.endswith("m") else float(text)


def size_in_bytes(text: str) -> float:
    """For example 2000 for `2k`, and 2048 for `2Ki`."""
    base = 1024 if text.endswith("i") else 1000
    number = text.removesuffix("i")
    if number[-1].isdigit():
        return float(number)
    return float(number[:-1]) * float(base ** (1 + _PREFIXES.index(number[-1].upper())))
