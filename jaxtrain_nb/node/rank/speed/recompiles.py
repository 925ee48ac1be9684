"""Warns of a function that compiles again at every step, and names the argument that makes it."""

import functools
import inspect
import logging
import re
import traceback
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from ....compat import jax_compiles
from ....protocol import records
from ....protocol.masking import looks_secret
from ..tracebacks import is_users_file

_log = logging.getLogger(__name__)
_PACKAGE = str(Path(__file__).parents[3])
# Compiles at one line that count as "every step", if the job reports about as often.
_OFTEN = 8
# The same, with no reports to go by. A model's set-up may well call one function on many shapes.
_UNREPORTED = 32
_MOST_SHOWN = 3


@dataclass
class _Site:
    """The latest compiles of one function at one line, each with the number of reports before it."""

    reports: deque[int] = field(default_factory=lambda: deque(maxlen=_UNREPORTED))
    arguments: deque[dict[str, str]] = field(default_factory=lambda: deque(maxlen=_OFTEN))

    def at_every_step(self, users_own: bool) -> bool:
        seen = list(self.reports)
        if len(seen) >= _OFTEN and len(set(seen[-_OFTEN:])) > _OFTEN // 2:
            return seen[-1] - seen[-_OFTEN] <= 3 * _OFTEN
        return users_own and len(seen) == _UNREPORTED and seen[-1] - seen[0] <= _UNREPORTED


class _Watch:
    def __init__(self, emit: Callable[[records.Warning], None], reports: Callable[[], int]) -> None:
        self._emit, self._reports = emit, reports
        self._sites: dict[tuple[str, str], _Site] = {}
        self._warned: set[str] = set()

    def note(self, call: jax_compiles.JitCall) -> None:
        function = inspect.unwrap(call.function)
        while isinstance(function, functools.partial):
            function = function.func
        name, where = getattr(function, "__name__", type(function).__name__), _callers_line(call)
        if not where or where in self._warned:
            return
        site = self._sites.setdefault((name, where), _Site())
        site.reports.append(self._reports())
        site.arguments.append(_describe(call) if len(site.reports) >= _OFTEN - _MOST_SHOWN else {})
        file = getattr(getattr(function, "__code__", None), "co_filename", "<")
        if site.at_every_step(users_own=is_users_file(file)):
            self._warned.add(where)
            cause = _cause([each for each in site.arguments if each])
            self._emit(records.Warning(f"`{name}`, called at {where}, compiles again at every step: {cause}"))


def _callers_line(call: jax_compiles.JitCall) -> str:
    for frame, line in traceback.walk_stack(call.frame):
        file = frame.f_code.co_filename
        if is_users_file(file) and not file.startswith(_PACKAGE):
            return f"{Path(file).name} line {line}"
    return ""


def _describe(call: jax_compiles.JitCall) -> dict[str, str]:
    """All that JAX compiles for: each array's type, and each static value."""
    import jax

    try:
        parameters = inspect.signature(call.function).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    names += [f"args[{index}]" for index in range(len(names), len(call.args))]
    given = [*zip(range(len(call.args)), names, call.args, strict=False)]
    found = {}
    for key, name, value in [*given, *((name, name, value) for name, value in call.kwargs.items())]:
        if key in call.static:
            plain = type(value) in (int, float, bool, str, tuple) and not looks_secret(name)
            found[f"the static argument `{name}`"] = repr(value)[:40] if plain else f"hash {hash(value):x}"
            continue
        leaves, structure = jax.tree_util.tree_flatten_with_path(value)
        found[f"the structure of `{name}`"] = f"{len(leaves)} leaves (hash {hash(structure) & 0xFFFF:x})"
        for path, leaf in leaves:
            shape = ",".join(map(str, getattr(leaf, "shape", ())))
            label = name + re.sub(r"\[<flat index \d+>\]", "", jax.tree_util.keystr(path))
            found[f"the shape of `{label}`"] = f"{getattr(leaf, 'dtype', type(leaf).__name__)}[{shape}]"
    return found


def _cause(calls: list[dict[str, str]]) -> str:
    changes = Counter(
        what
        for before, after in pairwise(calls)
        for what in after
        if before.get(what, after[what]) != after[what]
    )
    if not changes:
        return "no shape changes, so it may be a new function each time. Call jax.jit once, before the loop."
    what = max(changes, key=changes.__getitem__)
    values = ", ".join([each[what] for each in calls if what in each][-_MOST_SHOWN:])
    advice = {
        "the shape": "Pad it to one size, or to a few.",
        "the static": "Pass it as an ordinary argument, or keep it to a few values.",
        "the structure": "Keep its keys, its length and its static fields the same.",
    }
    return f"{what} changes ({values}). {advice[' '.join(what.split()[:2])]}"


_current: _Watch | None = None


def watch(emit: Callable[[records.Warning], None], reports: Callable[[], int]) -> None:
    """For a program that is about to run. `reports` counts its calls of `jt.report`."""
    import jax

    global _current
    if _current is None:
        jax.monitoring.register_event_duration_secs_listener(_listen)
    _current = _Watch(emit, reports)


def _listen(event: str, *_: Any, **__: Any) -> None:
    try:
        if event == jax_compiles.EVENT and _current and (call := jax_compiles.call_being_compiled()):
            _current.note(call)
    except Exception:  # This runs inside the user's call, which must not fail for it.
        _log.info("A compile was not looked at", exc_info=True)
