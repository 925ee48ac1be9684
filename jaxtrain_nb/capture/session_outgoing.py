"""What a session's cell takes along: whatever it can reach on the ranks and the notebook has changed."""

import ast
import types
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..protocol.manifest import Manifest
from ..protocol.requests import LinkNews
from ..shipping import functions, parts, sources
from ..shipping.sync import kinds
from ..shipping.sync.delivery import DeliveryPacker
from ..shipping.sync.states import Node
from ..shipping.sync.table import Reason
from . import outgoing
from .names import is_builtin
from .outgoing import Outgoing
from .tracking.link import Link, signature_of

# Stands in a group for the user's modules, any of which may hold what a cell has passed to one.
_MODULES = "<modules>"
# With these, code can reach a variable that it does not name.
_DYNAMIC = {"globals", "locals", "vars", "dir", "eval", "exec", "__shell__", "__main__"}


class SessionOutgoing(Outgoing):
    def __init__(self, link: Link, shell: Any, cell: sources.Source | None) -> None:
        super().__init__(link.namespace, shell, may_pull=True, table=link.table)
        self.link, self._followed = link, link.followed
        self._tree = sources.parse(cell) if cell else ast.Module([], [])
        self._cell = cell
        self._imports = _imports_in(self._tree)
        self._has_cells_ahead = link.has_cells_ahead()
        self._resent: set[str] = set()
        self._group: set[str] = set()
        self._read: set[str] = set()

    def new_packer(self) -> DeliveryPacker:
        packer = DeliveryPacker(
            self.scan, self.link.new_delivery(), sources.Finder(self._shell), self._ranks_have
        )
        packer.is_held = self._is_held
        return packer

    def _ranks_have(self, node: Node) -> bool:
        """A cell that is still to run may drop any object, and a JAX array may be gone at any time.

        Such an object goes whole, and the ranks use their own if they still have it.
        """
        return self.table.is_known(node) and node.kind is not kinds.DEVICE_ARRAY and not self._has_cells_ahead

    def _is_held(self, name: str) -> bool:
        """A module goes each time, since its submodules follow from it. The ranks keep a newer value."""
        if name in self._resent or isinstance(self.link.namespace[name], types.ModuleType):
            return False
        return name in self.link.remote.turns and not self.link.is_newer(name)

    def also_wanted(self, packer: DeliveryPacker, mentions: Collection[str]) -> list[str]:
        link, table, remote = self.link, self.table, self.link.remote
        self._read = self._read or set(packer.reads)
        used = {*mentions, *packer.reads, *packer.writes}
        on_ranks = {*remote.turns, *link.may_bind}
        is_dynamic = self._is_dynamic(used)
        reachable = on_ranks if is_dynamic else on_ranks & (used | remote.uses)
        wanted = {name for name in reachable | remote.uses if name in link.namespace and link.is_newer(name)}
        wanted |= {name for name in remote.uses & link.namespace.keys() if name not in remote.turns}
        self._compare((on_ranks | used) if is_dynamic else used, is_dynamic)
        for name in self._group & table.variables.keys() & link.namespace.keys():
            reasons = [reason for reason, _ in table.to_send(table.variables[name]).values()]
            if Reason.INSIDE in reasons and not link.is_newer(name):
                self._resent.add(name)
        return sorted(name for name in wanted | self._resent if parts.is_variable(name))

    def _is_dynamic(self, used: set[str]) -> bool:
        dynamic = (used | self.link.remote.uses) & _DYNAMIC
        if dynamic & {"vars", "dir"} and not _calls_bare(self._tree, ("vars", "dir")):
            dynamic -= {"vars", "dir"}
        return bool(dynamic)

    def _compare(self, used: set[str], everything: bool) -> None:
        """Scan every object that a cell with these names may reach on the ranks."""
        link, table, scan = self.link, self.table, self.scan
        scan.visit(table.imported)
        waiting = {name for name in map(self._in_groups, used) if name} | (
            {*table.homes} if everything else set()
        )
        looked_at = 0
        while waiting := link.groups.around(waiting) - self._group:
            self._group |= waiting
            for name in sorted(waiting):
                self._compare_variable(name)
                scan.visit(table.homes.get(name, ()))
            homes = {node.home for node in scan.visited[looked_at:] if node.kind is not kinds.VARIABLE}
            looked_at = len(scan.visited)
            waiting = {_MODULES if home in link.followed else home for home in homes} - {""}
            waiting |= link.followed.keys() if _MODULES in self._group else set()

    def _compare_variable(self, name: str) -> None:
        """One that the ranks have bound themselves is followed too, so that a change in it is not lost."""
        link, table = self.link, self.table
        if name not in link.namespace or name not in link.remote.turns or link.is_newer(name):
            return
        variable = table.variable(name)
        self.scan.visit([variable])
        if any(reason is Reason.CHANGED for reason, _ in table.to_send(variable).values()):
            table.note_agreed(variable)

    def _in_groups(self, name: str) -> str | None:
        """What stands for a name in a group. What a library exports leads to none of the user's objects."""
        link = self.link
        module = self._imports.get(name) or link.imports.get(name)
        if not module and name in link.namespace and (name not in link.may_bind):
            module = outgoing.module_of(link.namespace[name])
        if module:
            return _MODULES if self._is_users(module) else None
        is_defined = name in link.namespace or name in link.remote.turns or name in link.may_bind
        return None if is_builtin(name) and not is_defined else name

    def _is_users(self, module: str) -> bool:
        return any(each.partition(".")[0] == module for each in self.link.followed)

    def earlier_modules(self) -> Collection[str]:
        return self.link.modules

    def unsent_files(
        self, files: dict[str, Path], modules: Collection[str], packer: DeliveryPacker
    ) -> dict[str, Path]:
        self.link.modules.update(modules)
        is_new = self.link.is_new
        return {
            name: path for name, path in files.items() if is_new(name, signature_of(path), packer.identity)
        }

    def settings(self, libraries: Collection[str], packer: DeliveryPacker) -> dict[str, Any]:
        def is_wanted(name: str) -> bool:
            is_overridden = (
                name.startswith("jax:") and name.removeprefix("jax:").upper() in self.link.environment
            )
            return outgoing.is_used(name, libraries) and not is_overridden

        return self.link.settings.changes(packer.identity, is_wanted)

    def finish(self, packer: DeliveryPacker, manifest: Manifest, binds: Collection[str]) -> LinkNews:
        link, table = self.link, self.table
        sent = packer.sent_variables
        variables = [table.variables[name] for name in sent]
        self.keep_numbers(packer, variables, everything=not outgoing.has_arguments(manifest))
        for variable in variables:
            table.note_sent(variable, packer.identity)
        if not link.is_new("<logging>", manifest["logging"], packer.identity):
            manifest["logging"] = None
        binds = {*binds, *packer.writes} - {"*"}
        on_ranks = {*link.remote.variables, *link.may_bind}
        deleted = [name for name in on_ranks if name not in link.namespace or name in manifest["left_out"]]
        changed = [name for name in [*sent, *deleted] if name not in self._resent]
        link.imports = {
            name: top for name, top in link.imports.items() if name not in {*binds, *sent}
        } | self._imports
        link.may_bind |= dict.fromkeys(binds, self.turn)
        link.assignments.watch([*binds, *sent, *link.remote.turns])
        link.assignments.expect_change(binds)
        group = sorted({*self._group, *filter(None, map(self._in_groups, binds))})
        link.groups.join(group)
        manifest["delivery"] = {
            "assigned": {
                name: self._turn_of(name) for name in changed if name in sent or link.is_newer(name)
            },
            "sent": list(sent),
            "rebinds": sorted(binds - self._read),
            "changed_inside": sorted(self._resent.intersection(sent)),
            "mentions": sorted({*packer.reads, *binds}),
            "uses": sorted(self._uses(packer)),
            "group": group,
        }
        return link.news(packer.identity, self.turn)

    def _turn_of(self, name: str) -> int:
        """That of the notebook's assignment. A value that only a pull has set must not replace the ranks'."""
        last = self.link.assignments.last(name)
        return last.turn if last and self.link.pulled.get(name) != last.serial else -1

    def _uses(self, packer: DeliveryPacker) -> set[str]:
        """The globals of the functions that the ranks get, or that the cell defines."""
        codes = [function.__code__ for function in packer.functions if function.__globals__ is packer.main]
        if self._cell:
            whole = sources.compile_quietly(self._cell.text, self._cell.name)
            codes += [code for code in whole.co_consts if isinstance(code, types.CodeType)]
        return {name for code in codes for names in functions.global_names(code) for name in names}


def _imports_in(tree: ast.Module) -> dict[str, str]:
    """The top-level module of each name that the cell binds only by importing it."""
    imports = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = (getattr(node, "module", None) or alias.name).partition(".")[0]
                imports[alias.asname or alias.name.partition(".")[0]] = module
    stored = {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    return {name: module for name, module in imports.items() if name not in stored}


def _calls_bare(tree: ast.Module, names: Collection[str]) -> bool:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and not node.args)
    return any(getattr(call.func, "id", None) in names for call in calls)
