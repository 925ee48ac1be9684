"""Table cells in which what differs between jobs can be seen to differ."""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from . import curves

_WIDTH = 60


def differing(settings: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """A column for each setting that is not the same throughout. Config objects give one for each field."""
    flat = [dict(pair for name, text in each.items() for pair in _fields(name, text)) for each in settings]
    names = dict.fromkeys(name for each in flat for name in each)
    columns = {name: [each.get(name, "") for each in flat] for name in names}
    return {name: _shortened(cells) for name, cells in columns.items() if len(set(cells)) > 1}


def _fields(name: str, text: str) -> Iterator[tuple[str, str]]:
    """From the text of a value, such as `Config(lr=0.1)`. It is parsed, and never run."""
    # The texts of values that have no repr, such as <Model>, are not Python.
    source = text.replace("=<", "='<").replace(">,", ">',").replace(">)", ">')") if "=<" in text else text
    try:
        node = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # It is compared as a whole.
        node = None
    inner: list[tuple[object, ast.expr]] = []
    if isinstance(node, ast.Call) and not node.args:
        yield name, ast.unparse(node.func)
        inner = [(keyword.arg, keyword.value) for keyword in node.keywords]
    elif isinstance(node, ast.Dict) and node.keys and all(isinstance(k, ast.Constant) for k in node.keys):
        inner = [(getattr(key, "value"), value) for key, value in zip(node.keys, node.values, strict=True)]  # noqa: B009
    else:
        yield name, text
    for key, value in inner:
        yield from _fields(f"{name}.{key}", ast.unparse(value))


def _shortened(cells: list[str]) -> list[str]:
    """Long texts lose the start that they share, so that where they part is in sight."""
    if max(map(len, cells)) <= _WIDTH:
        return cells
    letters = zip(*filter(None, cells), strict=False)
    shared = sum(1 for _ in takewhile(lambda same: len(set(same)) == 1, letters)) - _WIDTH // 4
    return [cell and f"…{cell[shared:]}" for cell in cells] if shared > 0 else cells


def distinct(values: Sequence[float | None]) -> list[str]:
    """With as many digits as it takes for unequal values to read differently."""
    finite = {value for value in values if value is not None and math.isfinite(value)}
    digits = next(n for n in range(4, 18) if len({curves.value_text(v, n) for v in finite}) == len(finite))
    return ["" if value is None else curves.value_text(value, digits) for value in values]
