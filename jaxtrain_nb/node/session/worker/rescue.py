"""Carries a rank's variables over to a new worker, when the old one's collectives are out of step."""

import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from ....shipping import parts, results
from ....shipping.recipes import is_plain
from ....shipping.sync.table import Table, as_runs, from_runs
from ....training.agreement import gather
from ..rescue_file import RescueFile
from . import lending, saved_links, saving, surroundings
from .variables import Variables

_PURPOSE = "a session's rescue"
_SURROUNDINGS = "<surroundings>"


@dataclass(frozen=True)
class Saved:
    """What a worker knows of its last rescue.

    Attributes:
        lost: Why each variable is lost that no notebook can send again.
        unfinished: The arrays that the donor has to lend.
        donor: Set on the rank that lends.
    """

    lost: dict[str, str]
    unfinished: dict[lending.Place, Any]
    donor: lending.Donor | None


def save(variables: Variables, around: surroundings.Surroundings, file: RescueFile, is_donor: bool) -> Saved:
    saver = saving.Saver(variables.namespace, may_borrow=True)
    with Table.at_work():
        modules = saved_links.edited_modules(list(variables.links.values()))
        values = dict(sorted(variables.all().items(), key=lambda item: _turn(item[1])))
        saver.add_all({_SURROUNDINGS: around.changes(), **values, **modules})
        lost = dict(saver.lost)
        for identity, link in variables.links.items():
            saved_links.save(saver, identity, link)
        common = {name: lending.paths_from_notebook(value) for name, value in values.items() if is_donor}
        notes: dict[str, Any] = {
            "turns": variables.turns,
            "lost": variables.lost,
            "same": [
                name
                for name in values
                if not variables.is_unpulled(name) and not parts.is_shared_by_name(values[name])
            ],
            "is_donor": is_donor,
            "modules": list(modules),
            "links": {
                identity: as_runs(sorted(link.table.numbered)) for identity, link in variables.links.items()
            },
            "from_notebook": common,
        }
        file.write(saver.snapshot.size, lambda path: saver.snapshot.write(path, lost=lost, notes=notes))
        saver.table.close()
    for_good = {name: why for name, why in lost.items() if name not in notes["same"]}
    return Saved(for_good, saver.borrowing, lending.Donor(variables.namespace, common) if is_donor else None)


def _turn(value: Any) -> int:
    """Making a class again runs its statement, which may use imports, constants and functions."""
    if isinstance(value, types.ModuleType) or parts.is_shared_by_name(value) or is_plain(value, 0):
        return 2 if isinstance(value, type) and value.__module__ == "__main__" else 0
    return 1 if isinstance(value, types.FunctionType) else 3


def restore(path: Path, variables: Variables, rank: int, home: Path) -> tuple[dict[str, str], set[str]]:
    """Every rank calls this. Gives why each variable is lost, and those that were known to be."""
    main = variables.namespace
    loader = saving.Loader(results.ResultFile(path, rank), main, home)
    notes = loader.file.index["notes"]
    own = [[name, *need] for name, section in loader.sections.items() for need in section["borrows"].items()]
    replies = gather(_PURPOSE, [own, loader.file.index["lost"]])
    needs = sorted(map(list, {tuple(need) for theirs, _ in replies for need in theirs}))
    failed = _load(loader, notes) if notes["is_donor"] else {}
    if needs:
        donor = lending.Donor(main, notes.get("from_notebook", {})) if notes["is_donor"] else None
        loader.borrowed = lending.to_new_workers(needs, donor)
    if not notes["is_donor"]:
        failed = _load(loader, notes)
    known = {name: why for _, lost in replies for name, why in lost.items()}
    # What one rank lacks, the others could not use either.
    lost = {name: why for theirs in gather(_PURPOSE, failed) for name, why in theirs.items()} | known
    for name in lost:
        main.pop(name, None)
    if active := main.pop(surroundings.ACTIVE_MESH, None):  # Last, or the arrays would have been made on it.
        jax.set_mesh(active)
    with Table.at_work():
        links = {identity: variables.link(identity) for identity in notes.get("links", ())}
        saved_links.restore(loader, links)
        for identity, link in links.items():
            numbers = from_runs(notes["links"][identity])
            link.table.released += [number for number in numbers if number not in link.table.numbered]
        # Format 1 has times where it now has turns, and all that it assigned is older than any turn.
        turns = notes.get("turns") or dict.fromkeys(filter(str.isidentifier, notes.get("stamps", ())), 0)
        variables.take_over(turns, notes["lost"] | lost, notes["same"])
    return lost, set(known)


def _load(loader: saving.Loader, notes: dict[str, Any]) -> dict[str, str]:
    """Set the variables, and the attributes of modules. Returns why each could not be."""
    failed = {}
    for name in loader.sections:
        if name.startswith("<") and name != _SURROUNDINGS:
            continue
        try:
            value = loader.load(name)
            if name in notes.get("modules", ()):
                setattr(*value)
            elif name != _SURROUNDINGS:
                loader.namespace[name] = value
        except Exception as error:
            what = "The session's meshes and settings" if name == _SURROUNDINGS else f"`{name}`"
            failed[name] = f"{what} could not be rebuilt: {str(error).rstrip('.') or repr(error)}."
    return failed
