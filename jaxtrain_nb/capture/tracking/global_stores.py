"""Sees a notebook's function assign a global, which leaves no trace if it had that very object before.

Tracing is slow, so it is on only in a cell that names such a function, and only until the assignment.
"""

import ast
import dis
import itertools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ...shipping import sources, statements

# For each instruction that assigns, by its offset: its line and the name.
_Stores = dict[int, tuple[int | None, str]]


class GlobalStores:
    """Watches the notebook's functions for assignments to globals.

    Attributes:
        names: Those to look out for. Each is passed to `note` once, and then leaves this set.
    """

    def __init__(self, namespace: dict[str, Any], note: Callable[[str], None]) -> None:
        self.names: set[str] = set()
        self._namespace, self._note = namespace, note
        self._stores: dict[CodeType, _Stores] = {}

    def start(self, cell: ast.AST) -> None:
        """Before a cell runs. A debugger that is tracing is left alone."""
        if not self.names or sys.gettrace() not in (None, self._on_call):
            return
        for code in self._code_within_reach(cell):
            if not self.names.isdisjoint(code.co_names) and (stores := _stores_in(code)):
                self._stores[code] = stores
        if self._is_waiting():
            sys._getframe().f_trace_opcodes = True  # Python 3.12 otherwise reports no frame's instructions.
            sys.settrace(self._on_call)

    def stop(self) -> None:
        self._stores.clear()
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _is_waiting(self) -> bool:
        return any(name in self.names for stores in self._stores.values() for _, name in stores.values())

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        return self._on_step if frame.f_globals is self._namespace and frame.f_code in self._stores else None

    def _on_step(self, frame: FrameType, event: str, _: Any) -> Any:
        stores = self._stores.get(frame.f_code, {})
        if event == "line":
            frame.f_trace_opcodes = any(line == frame.f_lineno for line, _ in stores.values())
        elif event == "opcode" and (store := stores.get(frame.f_lasti)) and store[1] in self.names:
            self.names.remove(store[1])
            self._note(store[1])
            if not self._is_waiting():
                self.stop()
        return self._on_step

    def _code_within_reach(self, cell: ast.AST) -> Iterator[CodeType]:
        """That of the notebook's functions and classes which the cell names, and which those name in turn."""
        queue = [node.id for node in ast.walk(cell) if isinstance(node, ast.Name)]
        seen: set[str] = set()
        while queue:
            if (name := queue.pop()) not in seen:
                seen.add(name)
                for code in self._code_of(self._namespace.get(name)):
                    queue += code.co_names
                    yield code

    def _code_of(self, value: Any) -> Iterator[CodeType]:
        lineage = (value if issubclass(type(value), type) else type(value)).__mro__
        ours = (cls for cls in lineage if vars(cls).get("__module__") == "__main__")
        for member in [value, *(member for cls in ours for member in vars(cls).values())]:
            for function in statements.functions_in(member):
                if function.__globals__ is self._namespace:
                    yield from sources.nested_code(function.__code__)


def _stores_in(code: CodeType) -> _Stores:
    """Without those of `name += ...`, which may well change an object in place."""
    stores: _Stores = {}
    prefixes = []
    for before, each in itertools.pairwise(dis.get_instructions(code)):
        if each.opname == "EXTENDED_ARG":  # Python reports this in place of the instruction that it extends.
            prefixes.append(each.offset)
            continue
        is_in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
        if each.opname == "STORE_GLOBAL" and each.positions and not is_in_place:
            stores |= dict.fromkeys([*prefixes, each.offset], (each.positions.lineno, each.argval))
        prefixes = []
    return stores
