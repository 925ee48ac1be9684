"""What a session's ranks have already, and so what a cell must take along."""

import types
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..protocol.events import Event
from ..protocol.kept import FILE_STAMP
from ..protocol.records import Names
from ..shipping import functions, sources
from ..shipping.changes import parts
from ..shipping.packing import Packer
from .assignments import Assignments


@dataclass
class Holdings:
    """The fold of a session's `Names`.

    Attributes:
        own: The variables that the ranks have assigned themselves.
        surroundings: What this process last sent of each thing that is no variable, such as a seed.
    """

    stamps: dict[str, float] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)
    uses: set[str] = field(default_factory=set)
    surroundings: dict[str, Any] = field(default_factory=dict)
    _since: dict[int | None, float] = field(default_factory=dict)

    def observe(self, event: Event[Any]) -> None:
        news = event.data
        if not isinstance(news, Names):
            return
        # Each rank says that it is new. Only the first counts, as a quick one may have more to say by then.
        if news.afresh:
            if event.rank in self._since:
                self.stamps, self.own, self.uses, self.surroundings, self._since = {}, set(), set(), {}, {}
            self._since[event.rank] = event.time
        for name, when in news.stamps.items():
            self.stamps[name] = max(when, self.stamps.get(name, 0))
        self.own = (self.own | set(news.own)) - set(news.gone)
        self.uses.update(news.uses)
        for name in news.gone:
            self.stamps.pop(name, None)

    @property
    def variables(self) -> list[str]:
        return [name for name in self.stamps if not name.startswith(FILE_STAMP)]


class Outgoing:
    """One cell's choice among the notebook's values. With `after_code`, the notebook has run some itself."""

    def __init__(self, holdings: Holdings, namespace: dict[str, Any], after_code: bool) -> None:
        self._holdings, self._namespace = holdings, namespace
        self._assignments = Assignments.of(namespace)
        self._assignments.round += after_code
        self._assignments.look()
        self._assigned: dict[str, float] = {}
        self._changed: dict[str, float] = {}
        self.is_quiet = holdings.surroundings.get("round") == self._assignments.round

    def wanted_anyway(self) -> set[str]:
        """What a function on the ranks may read, and what they have an older value of."""
        stamps, namespace = self._holdings.stamps, self._namespace
        older = {
            name for name in stamps.keys() & namespace if self._assignments.assigned_at(name) > stamps[name]
        }
        return {name for name in older | (self._holdings.uses & namespace.keys()) if not name.startswith("_")}

    def is_held(self, name: str) -> bool:
        stamp = self._holdings.stamps.get(name, 0)
        assigned, changed = self._assignments.assigned_at(name), self._assignments.changed_at(name)
        # A module goes each time, since its files and its submodules follow from it.
        if assigned > stamp or isinstance(self._namespace[name], types.ModuleType):
            self._assigned[name] = assigned
        elif changed > stamp:
            self._changed[name] = changed
        return name not in self._assigned and name not in self._changed

    def prepare(self, packer: Packer) -> None:
        """Within a new value, an object that the ranks have under a name stands for theirs."""
        self._assigned.clear()
        self._changed.clear()
        packer.is_held = self.is_held
        for name in (self._holdings.stamps.keys() - self._holdings.own) & self._namespace.keys():
            value = self._namespace[name]
            same = self._assignments.assigned_at(name) <= self._holdings.stamps[name]
            if same and type(value) not in parts.ATOMS and not parts.is_shared_by_name(value):
                packer.held_objects[id(value)] = name

    def unsent(self, files: dict[str, Path]) -> dict[str, Path]:
        stamps = self._holdings.stamps
        return {
            name: path
            for name, path in files.items()
            if path.stat().st_ctime >= stamps.get(FILE_STAMP + name, 0) - 1
        }

    def if_new(self, what: str, value: Any, nothing: Any) -> Any:
        """`value`, unless the ranks were given just that, and may have moved on from it since."""
        before, self._holdings.surroundings[what] = self._holdings.surroundings.get(what), value
        return value if value != before else nothing

    def manifest(
        self, packer: Packer, cell: sources.Source | None, files: Iterable[str], surely: Collection[str]
    ) -> dict[str, Any]:
        codes = [function.__code__ for function in packer.functions if function.__globals__ is packer.main]
        if cell:
            whole = sources.compile_quietly(cell.text, cell.name)
            codes += [code for code in whole.co_consts if isinstance(code, types.CodeType)]
        self._holdings.surroundings["round"] = self._assignments.round
        return {
            "assigned": self._assigned,
            "changed_in_place": self._changed,
            "mentions": sorted(packer.reads),
            "surely_assigns": sorted(surely),
            "uses": sorted({name for code in codes for name in functions.global_names(code)[0]}),
            "files": [FILE_STAMP + name for name in files],
        }
