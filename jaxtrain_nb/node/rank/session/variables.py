"""A session's variables on one rank, and the rule that the newest assignment wins.

Each has a stamp: the time of the last cell that gave it a value, or may have changed it. A value from
the notebook comes with the time at which it was assigned there. The notebook sends only what it takes
to be newer, but cells may have been waiting in between, so the rank decides.
"""

import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ....protocol import kept, records
from ....shipping import arrays, program
from ....shipping.blob_maps import BlobMaps
from ....shipping.changes import parts
from ....shipping.changes.baseline import Baseline, Finding, Original
from ..changes.keeping import variables_in


class Variables:
    """
    Attributes:
        lost: Why each variable that could not be rescued is gone.
    """

    def __init__(self, emit: Callable[[records.Record], None]) -> None:
        self._emit = emit
        self.main = program.new_main()
        self.namespace = vars(self.main)
        self.lost: dict[str, str] = {}
        self._stamps: dict[str, float] = {}
        self._uses: set[str] = set()
        # For those that are still the notebook's object, what they were when both sides last agreed.
        self._baselines: dict[str, Baseline] = {}
        self._identities: dict[str, int] = {}

    def all(self) -> dict[str, Any]:
        return variables_in(self.namespace)

    def receive(
        self, load: Callable[[], program.Program], manifest: dict[str, Any], now: float
    ) -> program.Program:
        """Load a cell's bundle, and keep those of our values that are newer."""
        sent = manifest["assigned"] | manifest["changed_in_place"]
        ours = {name for name, when in sent.items() if self._stamps.get(name, 0) >= when}
        both = {name for name in manifest["changed_in_place"].keys() - ours if self.has_changed(name)}
        before = dict(self.namespace)
        try:
            loaded = load()
        except BaseException:
            self.namespace.clear()
            self.namespace.update(before)
            raise
        self.namespace.update({name: before[name] for name in ours | both if name in before})
        for name in sorted(both):
            self._emit(
                records.Warning(
                    f"`{name}` has been changed both on the ranks and, in place, in the notebook. The ranks "
                    "keep theirs. To replace it, assign it again in the notebook."
                )
            )
        taken = (sent.keys() - ours - both) & self.namespace.keys()
        self.agree(taken, now, loaded.maps)
        self.stamp([*both, *manifest["files"]], now)
        if new := set(manifest["uses"]) - self._uses:
            self._uses |= new
            self._emit(records.Names(uses=sorted(new)))
        self._identities = {name: id(value) for name, value in self.namespace.items()}
        return loaded

    def agree(self, names: Iterable[str], now: float, maps: BlobMaps | None = None) -> None:
        """The notebook has these just as they are here."""
        names = list(names)
        if data := [name for name in names if not isinstance(self.namespace[name], types.ModuleType)]:
            baseline = Baseline(self.namespace, data, maps or BlobMaps(Path(), []))
            self._baselines |= dict.fromkeys(data, baseline)
        self.stamp(names, now)

    def stamp(self, names: Iterable[str], now: float, own: Iterable[str] = ()) -> None:
        if stamps := dict.fromkeys(names, now):
            self._stamps |= stamps
            for name in stamps:
                self.lost.pop(name, None)
            self._emit(records.Names(stamps, sorted(own)))

    def note_effects(self, manifest: dict[str, Any], now: float, completed: bool) -> None:
        """The cell has run, to its end if `completed`."""
        current = self.all()
        assigned = {name for name, value in current.items() if self._identities.get(name) != id(value)}
        assigned |= current.keys() & (manifest["surely_assigns"] if completed else ())
        reached = {*manifest["mentions"], *(self._uses & self._baselines.keys())}
        mutable = {name for name in reached - assigned if name in current and _is_mutable(current[name])}
        gone = [name for name in self._identities if name not in self.namespace and name in self._stamps]
        dropped = {self._baselines.pop(name) for name in (*assigned, *gone) if name in self._baselines}
        for baseline in dropped:
            baseline.release()
        self.stamp(assigned | mutable, now, own=assigned)
        if gone:
            self._stamps = {name: when for name, when in self._stamps.items() if name not in gone}
            self._emit(records.Names(gone=gone))
        # A large array that was made here is taken to be data, unless the cell assigns it.
        touched = assigned | {n for n in mutable if n in self._baselines or not arrays.is_numpy(current[n])}
        self._emit(records.Touched(sorted(touched)))
        self._emit(records.Changed(sorted(assigned & set(manifest["known"]) - _modules_among(current))))

    def release(self) -> None:
        """Let go of what the running cell has dropped."""
        for baseline in set(self._baselines.values()):
            baseline.release()

    def has_changed(self, name: str) -> bool:
        if name not in self.namespace:
            return False
        if baseline := self._baselines.get(name):
            baseline.look_again()
        return not baseline or baseline.examine(name, self.namespace[name], float("inf")).changed

    def origins(self, wanted: Iterable[str]) -> "_Origins":
        """For a pull, in which the `wanted` variables count as changed."""
        for baseline in set(self._baselines.values()):
            baseline.look_again()
        return _Origins(self._baselines, set(wanted))

    def notes(self) -> dict[str, Any]:
        """What the next worker needs besides the values, as JSON."""
        same = [name for name in self._baselines if not self.has_changed(name)]
        return {"stamps": self._stamps, "uses": sorted(self._uses), "lost": self.lost, "same": same}

    def take_over(self, notes: dict[str, Any], lost: dict[str, str]) -> None:
        """A lost variable keeps its stamp, so that the notebook's older value never stands in for it."""
        self._stamps, self._uses, self.lost = notes["stamps"], set(notes["uses"]), notes["lost"] | lost
        same = [name for name in notes["same"] if name in self.namespace]
        self._baselines = dict.fromkeys(same, Baseline(self.namespace, same, BlobMaps(Path(), [])))
        for name in set(notes["same"]) - set(same):  # Here the notebook's is no older.
            del self._stamps[name], self.lost[name]
            self._emit(records.Names(gone=[name]))

    def forget_files(self, paths: Iterable[str]) -> None:
        """Those of them that came from the notebook are then sent again."""
        if gone := [name for path in paths if self._stamps.pop(name := kept.FILE_STAMP + path, None)]:
            self._emit(records.Names(gone=gone))


class _Origins:
    """The baselines of several cells as one. Nothing stays behind, since any notebook may be pulling."""

    def __init__(self, baselines: dict[str, Baseline], wanted: set[str]) -> None:
        self._baselines, self._wanted = baselines, wanted
        self._distinct = set(baselines.values())
        self._none = Baseline({}, (), BlobMaps(Path(), []))

    def original(self, obj: Any) -> Original | None:
        for baseline in self._distinct:
            if (found := baseline.original(obj)) and self._baselines.get(found.address[0]) is baseline:
                return found
        return None

    def examine(self, name: str, value: Any, most: float) -> Finding:
        finding = self._none.examine(name, value, most)
        if name in self._baselines and name not in self._wanted:
            finding.changed = self._baselines[name].examine(name, value, most).changed
        return finding

    def is_same_class(self, name: str, value: Any) -> bool:
        return name in self._baselines and self._baselines[name].is_same_class(name, value)

    def stays_behind(self, obj: Any) -> Original | None:
        return None

    def was_only_read(self, name: str) -> bool:
        return self._baselines[name].was_only_read(name)


def _is_mutable(value: Any) -> bool:
    is_code = isinstance(value, types.ModuleType | types.FunctionType) or "__wrapped__" in parts.dict_of(
        value
    )
    return not (type(value) in parts.ATOMS or arrays.is_jax(value) or is_code)


def _modules_among(variables: dict[str, Any]) -> set[str]:
    return {name for name, value in variables.items() if isinstance(value, types.ModuleType)}
