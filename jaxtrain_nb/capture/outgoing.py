"""What a job's delivery holds besides the values that its program names."""

import os
import types
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ..protocol.manifest import Manifest
from ..protocol.requests import LinkNews
from ..shipping import library_settings, program, references, sources
from ..shipping.sync import garbage, graph, kinds, states
from ..shipping.sync.delivery import DeliveryPacker
from ..shipping.sync.scan import Scan
from ..shipping.sync.states import Node
from ..shipping.sync.table import Reason, Table
from . import array_files, module_state
from .tracking import turn_counter
from .tracking.assignments import Assignments
from .tracking.sent import Sent

# Every job has these libraries, whether or not it is seen to import them.
_ALWAYS_THERE = ("jax", "numpy", "random")
# Is never confirmed, so what has its number from this is still to be sent.
_NO_DELIVERY = ""


class Outgoing:
    """A job starts from nothing, so all that it uses is sent. `SessionOutgoing` sends what differs.

    Args:
        may_pull: Whether the job has variables, whose objects must be recognised when they come back.
    """

    def __init__(
        self, namespace: dict[str, Any], shell: Any, may_pull: bool, table: Table | None = None
    ) -> None:
        garbage.collect()
        if may_pull:
            Assignments.of(namespace).look()
        self.table = table or Table(namespace, array_files.digest)
        self.scan = Scan(self.table)
        self.turn = turn_counter.advance() if may_pull else 0
        self._shell, self._may_pull = shell, may_pull
        self._followed: dict[str, Any] = {}

    def new_packer(self) -> DeliveryPacker:
        return DeliveryPacker(self.scan, os.urandom(6).hex(), sources.Finder(self._shell))

    def also_wanted(self, packer: DeliveryPacker, mentions: Collection[str]) -> list[str]:
        """Further variables to send if they can travel, now that the program's own have been packed."""
        return []

    def earlier_modules(self) -> Collection[str]:
        return ()

    def follow_modules(self, files: Collection[Path], reached: Collection[Path]) -> None:
        """Keep the attributes of these modules of the user's in step. The other side imports them itself.

        So one that the program's imports have not `reached` is followed only if the notebook has changed it.
        """
        for module in module_state.modules_from(files):
            if self._followed.get(module.__name__, self) is vars(module).get("__spec__"):
                continue
            owners = list(module_state.changed_attributes(module, self._shell, self.table.namespace))
            if Path(vars(module)["__file__"]) not in reached and not any(changed for _, changed in owners):
                continue
            self._followed[module.__name__] = vars(module).get("__spec__")
            for owner, changed in owners:
                self._follow(owner, changed, module.__name__)

    def _follow(self, owner: Any, changed: Collection[str], home: str) -> None:
        table = self.table
        if old := table.find(owner):  # It has been loaded anew.
            table.forget([old])
        node = table.add(owner, kinds.IMPORTED, home)
        table.last_number += 1
        table.give_number(node, table.last_number, _NO_DELIVERY)
        table.in_flight.add(_NO_DELIVERY)
        self.scan.visit([node])
        # What the notebook has imported by name must be the module's own object on the ranks too.
        entries = kinds.as_entries(node.state or ()).items()
        named = [key for key, token in entries if type(key) is str and _leads_to_a_number(token)]
        table.mark_due(node, [*changed, *named], Reason.INSIDE)

    def changed(self) -> Iterator[Node]:
        """The numbered objects that this cell can reach, and that have entries to send."""
        nodes = self.table.changed()
        return (node for node in nodes if node.number is not None and self.scan.has_visited(node))

    def unsent_files(
        self, files: dict[str, Path], modules: Collection[str], packer: DeliveryPacker
    ) -> dict[str, Path]:
        """Those of the program's files that must go. `modules` are all that it imports."""
        return files

    def settings(self, libraries: Collection[str], packer: DeliveryPacker) -> dict[str, Any]:
        """JAX's own go in the job's `Settings`, since they are needed before it connects."""
        found = library_settings.read()
        return {
            name: found[name] for name in found if is_used(name, libraries) and not name.startswith("jax:")
        }

    def finish(
        self, packer: DeliveryPacker, manifest: Manifest, binds: Collection[str]
    ) -> Sent | LinkNews | None:
        """Pack the numbers, and complete the manifest. Returns the `delivery` of the `Capture`."""
        variables = self.table.variables.values() if self._may_pull else ()
        self.keep_numbers(packer, [*variables], everything=self._may_pull and not has_arguments(manifest))
        manifest["delivery"] = {"id": packer.identity, "turn": self.turn}
        if not self._may_pull:
            self.table.close()
            return None
        sent = Sent.of(packer, self.turn, binds)
        manifest["delivery"] |= sent.description
        return sent

    def keep_numbers(self, packer: DeliveryPacker, roots: list[Node], everything: bool) -> None:
        """A call's arguments are its own copies, unless the notebook's variables hold them too."""
        if not everything:
            imported = [node for node in packer.defined if node.kind is kinds.IMPORTED]
            kept = set(graph.reach([*roots, *imported, *packer.updated]))
            self.table.make_private([node.number or 0 for node in packer.fresh if node not in kept])
        packer.pack_numbers()


def is_used(setting: str, libraries: Collection[str]) -> bool:
    return setting.partition(":")[0] in {*_ALWAYS_THERE, *libraries}


def module_of(value: Any) -> str | None:
    """The top-level module from which an import statement gives this value, if one does."""
    if not references.is_imported(value):
        return None
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return str(name or "builtins").partition(".")[0]


def has_arguments(manifest: Manifest) -> bool:
    return any(key and key != program.CHANGES for key, _ in manifest["values"])


def _leads_to_a_number(token: Any) -> bool:
    return any(node.number is not None for node in graph.reach(states.children((token,))))
