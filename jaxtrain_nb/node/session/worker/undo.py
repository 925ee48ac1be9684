"""Takes a rank back to where another stopped.

When one rank raises, its peers have often gone on: JAX computes behind Python's back. So a cell's own
statements are counted as they run, each with the values that it is about to replace. Functions are not
touched, and neither is what stands under an `if` within a loop, which one rank may run alone.
"""

import ast
import builtins
import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ....shipping import arrays, parts, paths

_TICK = "__tick__"
# What may be held on to, beyond what the cell itself holds.
_MOST_BYTES, _MOST_TICKS, _MOST_PARTS = 64 << 20, 4096, 2000
LARGEST_VALUE = _MOST_BYTES // 2
_ABSENT, _NOT_HELD = object(), object()
_Loop = ast.For | ast.AsyncFor | ast.While
_Block = _Loop | ast.With | ast.AsyncWith | ast.Try | ast.If
_Scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class _Site:
    """A statement: the names that it may bind, and those whose lists it may make longer.

    `targets` are the variables of the loops around it. One that is `whole` takes effect all at once.
    """

    statement: ast.stmt
    names: tuple[str, ...]
    targets: tuple[str, ...]
    changes: tuple[str, ...]
    whole: bool


class UndoLog:
    """Counts a cell's statements as they run, and can take the latest ones back.

    `on_overrun` is called when the count passes `limit`, and `in_loop` before each counted statement in a
    loop, unless the statements inside that are counted themselves.
    """

    def __init__(
        self, namespace: dict[str, Any], on_overrun: Callable[[], None], in_loop: Callable[[ast.stmt], None]
    ) -> None:
        self._namespace, self._on_overrun, self._in_loop = namespace, on_overrun, in_loop
        self._sites: list[_Site] = []
        self._log: deque[tuple[_Site, list[Any], list[int], int]] = deque()
        self._weights: dict[tuple[int, str, type], tuple[int, int | None]] = {}
        self._bytes = self.ticks = 0
        self.limit = float("inf")
        vars(builtins)[_TICK] = self._tick_in_loop

    def rewrite(self, statement: ast.stmt) -> ast.stmt:
        if not isinstance(statement, _Block):
            return statement
        statement = copy.deepcopy(statement)
        self._count_within(statement, (), in_loop=False, counted=True)
        return ast.fix_missing_locations(statement)

    def note(self, statement: ast.stmt | None) -> None:
        """One of the cell's outermost statements is about to run, or the last has."""
        self._sites.append(_site(statement or ast.Pass(), ()))
        self._tick(self._sites[-1])

    def clear(self) -> None:
        """All ranks are at one place, so none will go back before it."""
        self._log.clear()
        self._bytes = self.ticks = 0

    def go_back(self, ticks: int) -> None:
        """To the start of that statement, as far as can be done. Comparing the ranks shows what is left."""
        if self.ticks - len(self._log) >= max(ticks, 1):
            return
        while self._log and self.ticks >= ticks:
            site, values, lengths, _ = self._log.pop()
            went_past, self.ticks = self.ticks > ticks, self.ticks - 1
            for name, old in zip(site.names, values, strict=True):
                now = self._namespace.get(name, _ABSENT)
                if now is old or not (went_past or site.whole or name in site.targets or not is_sound(now)):
                    continue
                if old is _NOT_HELD or not is_sound(old):
                    continue
                if old is _ABSENT:
                    del self._namespace[name]
                else:
                    self._namespace[name] = old
            for name, length in zip(site.changes, lengths, strict=True):
                value = self._namespace.get(name)
                if length >= 0 and type(value) is list and (went_past or site.whole):
                    del value[length:]

    def _tick_in_loop(self, number: int) -> None:
        site = self._sites[number]
        if site.whole or isinstance(site.statement, ast.If | ast.Match):
            self._in_loop(site.statement)
        self._tick(site)

    def _tick(self, site: _Site) -> None:
        if self.ticks >= self.limit:
            self._on_overrun()
        self.ticks += 1
        namespace, values, size = self._namespace, [], 0
        for name in site.names:
            value = namespace.get(name, _ABSENT)
            if value is not _ABSENT and type(value) not in parts.ATOMS:
                weight = self._weigh(site, name, value)
                value, size = (_NOT_HELD, size) if weight is None else (value, size + weight)
            values.append(value)
        lengths = [len(v) if type(v := namespace.get(name)) is list else -1 for name in site.changes]
        self._log.append((site, values, lengths, size))
        self._bytes += size
        while len(self._log) > 1 and (self._bytes > _MOST_BYTES or len(self._log) > _MOST_TICKS):
            self._bytes -= self._log.popleft()[3]

    def _weigh(self, site: _Site, name: str, value: Any) -> int | None:
        """A tree is walked ever more seldom, since that would cost more than a small step."""
        if arrays.is_jax(value) or arrays.is_numpy(value):
            return value.nbytes if value.nbytes <= LARGEST_VALUE else None
        key = (id(site), name, type(value))
        uses, weight = self._weights.get(key, (0, None))
        if uses & (uses - 1) == 0:
            weight = _weight(value)
        self._weights[key] = uses + 1, weight
        return weight

    def _count_within(self, block: Any, targets: tuple[str, ...], in_loop: bool, counted: bool) -> None:
        if isinstance(block, ast.If):
            counted = False
            if in_loop:
                return
        elif isinstance(block, _Loop):
            targets = (*targets, *_bound(block.test if isinstance(block, ast.While) else block.target))
            in_loop = counted = True
        for body in (block.body, getattr(block, "orelse", [])):
            statements = []
            for statement in body:
                if counted:
                    statements.append(self._call(statement, statement, targets))
                statements.append(statement)
                if isinstance(statement, _Block):
                    self._count_within(statement, targets, in_loop, counted)
            # What follows the last statement, such as a loader's next batch, may raise too.
            body[:] = statements + [self._call(ast.Pass(), last, targets) for last in body[-1:] if counted]

    def _call(self, statement: ast.stmt, at: ast.stmt, targets: tuple[str, ...]) -> ast.stmt:
        self._sites.append(_site(statement, targets))
        call = ast.Expr(ast.Call(ast.Name(_TICK, ast.Load()), [ast.Constant(len(self._sites) - 1)], []))
        for node in ast.walk(call):
            ast.copy_location(node, at)
        return call


def _site(statement: ast.stmt, targets: tuple[str, ...]) -> _Site:
    changes = []
    for node in _own_nodes(statement):
        grown: Any = None
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("append", "extend"):
            grown = getattr(node.func, "value", None)
        elif isinstance(node, ast.AugAssign):
            grown = node.target
        if isinstance(grown, ast.Name):
            changes.append(grown.id)
    names = tuple(dict.fromkeys([*_bound(statement), *targets]))
    whole = not isinstance(statement, _Block | ast.Match)
    return _Site(statement, names, targets, tuple(dict.fromkeys(changes)), whole)


def _bound(node: ast.AST) -> Iterator[str]:
    for each in _own_nodes(node):
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
            yield each.id
        elif isinstance(each, _Scope):
            yield each.name


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _Scope | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


def _weight(value: Any) -> int | None:
    """Its bytes; or None if it is too large, or more than data, so that holding it would be noticed."""
    size = 0
    for count, (_, part) in enumerate(paths.walk(value, into_code=False)):
        if arrays.is_numpy(part) or arrays.is_jax(part):
            size += part.nbytes
        elif hasattr(type(part), "__del__") or count > _MOST_PARTS:
            return None
        size += 100
    return size if size <= LARGEST_VALUE else None


def is_sound(value: Any) -> bool:
    """Whether every JAX array in it can be read."""
    found = itertools.islice(paths.walk(value, into_code=False), _MOST_PARTS)
    return all(arrays.is_ready(part) for _, part in found if arrays.is_jax(part))
