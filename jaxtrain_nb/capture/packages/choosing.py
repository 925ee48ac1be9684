"""Decides which packages to copy to a node, from their metadata and what the node has said of itself."""

import json
import sys
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ...node.versions import PLUGINS, distributions
from ...protocol.packages import OF_JAX, Needs
from ...protocol.records import Lacks
from ...protocol.requests import Supply
from ...protocol.wording import size_text
from . import copies

MOST_BYTES = 1_000_000_000
# IPython uses these in a terminal only. One is compiled, and the other is large.
_UNUSED = {"ipython": ("psutil", "jedi")}
# These are optional in the metadata, but everyday features need them, such as `DataFrame.style`.
_ALSO_USED = {"pandas": ["jinja2"]}
_OLD_MANYLINUX = {"manylinux2014": 17, "manylinux2010": 12, "manylinux1": 5}


@dataclass
class _Closure:
    """One package with what it depends on, as far as the node lacks that.

    Attributes:
        uncopyable: Why each of these cannot be copied. pip could install them.
        conflicts: What they ask of the node's JAX that it does not meet.
    """

    copies: dict[str, metadata.Distribution] = field(default_factory=dict)
    uncopyable: dict[str, str] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)


def supply(needs: Needs, lacks: Lacks) -> tuple[Supply, dict[str, Path]]:
    """The answer to a node, and the zip file behind each of its digests."""
    chooser, chosen, left, unusable = _Chooser(lacks), _Closure(), _Closure(), []
    asked = [name for name in lacks.names if name in needs.modules]
    for name in sorted(asked, key=lambda name: name not in needs.required):
        closure = chooser.closure(name)
        size = sum(map(copies.size_of, (chosen.copies | closure.copies).values()))
        if size > MOST_BYTES:
            why = f"that would send {size_text(size)}, and the limit is {size_text(MOST_BYTES)}"
            closure = _Closure(uncopyable={name: why}, conflicts=closure.conflicts)
        is_usable = not closure.conflicts and (needs.may_install or not closure.uncopyable)
        into = chosen if is_usable else left
        into.copies |= closure.copies
        into.uncopyable |= closure.uncopyable
        into.conflicts |= closure.conflicts
        if not is_usable:
            unusable.append(name)
    is_fatal = not set(unusable).isdisjoint(needs.required)
    zips = {} if is_fatal else copies.of(chosen.copies)
    pip = [chooser.pin(name) for name in chosen.uncopyable]
    # So that pip leaves the node's JAX as it is.
    pip += [f"{name}=={lacks.installed[name]}" for name in OF_JAX if pip and name in lacks.installed]
    digests = {name: digest for name, (digest, _) in zips.items()}
    problem = _explain(sorted(unusable), left, chooser, needs) if unusable else None
    return Supply(lacks.key, digests, pip, problem, is_fatal), dict(zips.values())


def _explain(names: list[str], left: _Closure, chooser: "_Chooser", needs: Needs) -> str:
    uncopyable = {} if needs.may_install else left.uncopyable
    lines = [f"  {chooser.pin(name)}: {why}" for name, why in sorted(uncopyable.items())]
    lines += [f"  {conflict}" for conflict in left.conflicts]
    fixes = [f"--pip {chooser.pin(name)}" for name in sorted(set(left.conflicts.values()))]
    if uncopyable:
        fixes.append("--pip auto")
    headline = (
        f"lacks {', '.join(names)}, which cannot be copied from the notebook. "
        f"Add `{' '.join(fixes)}`, or use an image or Python that has that."
    )
    return "\n".join([headline, *lines])


class _Chooser:
    def __init__(self, lacks: Lacks) -> None:
        self._lacks = lacks
        self._own = {name: metadata.PathDistribution(info) for name, (_, info) in distributions().items()}
        self._tags = _tags_of(lacks)

    def pin(self, name: str) -> str:
        return f"{name}=={self._own[name].version.partition('+')[0]}" if name in self._own else name

    def closure(self, name: str) -> _Closure:
        found, seen = _Closure(), set[tuple[str, str]]()
        queue = [(Requirement(name), "the job")]
        while queue:
            requirement, user = queue.pop()
            name = canonicalize_name(requirement.name)
            theirs = self._lacks.installed.get(name)
            fits = theirs is not None and _accepts(requirement.specifier, theirs)
            if name in (*OF_JAX, *PLUGINS):
                if not fits:
                    wanted = f"{name}{requirement.specifier}"
                    found.conflicts[f"{user} needs {wanted}, and the node has {theirs or 'none'}"] = name
                continue
            if name not in self._own:
                if user == "the job":
                    found.uncopyable[name] = "it is not installed on this machine"
                continue  # Otherwise the notebook does without it too.
            if not fits and (why := self._why_not(self._own[name])):
                found.uncopyable[name] = why
            elif not fits:
                found.copies[name] = self._own[name]
            # A package that the node has brings its own requirements, but not those of its extras.
            for extra in {*requirement.extras, *(() if fits else [""])}:
                if (name, extra) not in seen:
                    seen.add((name, extra))
                    queue += [(each, self.pin(name)) for each in self._requirements(name, extra)]
        return found

    def _requirements(self, name: str, extra: str) -> list[Requirement]:
        def applies(requirement: Requirement, extra: str) -> bool:
            return not requirement.marker or requirement.marker.evaluate(
                self._lacks.markers | {"extra": extra}
            )

        listed = [
            e for e in map(Requirement, self._own[name].requires or ()) if e.name not in _UNUSED.get(name, ())
        ]
        listed += map(Requirement, _ALSO_USED.get(name, ()))
        return [each for each in listed if applies(each, extra) and not (extra and applies(each, ""))]

    def _why_not(self, distribution: metadata.Distribution) -> str | None:
        python = self._lacks.markers["python_full_version"]
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            return "it is installed as editable. Import it in the cell, and it travels as your own code"
        if distribution.read_text("RECORD") is None:
            return "its installer has left no list of its files"
        if not _accepts(
            SpecifierSet(wanted := "".join(distribution.metadata.get_all("Requires-Python") or ())), python
        ):
            return f"it needs Python {wanted}, and the node has {python}"
        lines = (distribution.read_text("WHEEL") or "").splitlines()
        built_for = [line.partition(":")[2].strip() for line in lines if line.startswith("Tag:")]
        if not copies.is_compiled(distribution):
            return None
        if any(tags.parse_tag(tag) & self._tags for tag in built_for):
            return None
        node = f"{self._lacks.abi} on {self._lacks.markers['sys_platform']}"
        node += f" {self._lacks.markers['platform_machine']}, glibc {self._lacks.glibc or 'unknown'}"
        return f"it is compiled for {built_for[0] if built_for else 'this machine'}, and the node is {node}"


def _accepts(specifier: SpecifierSet, version: str) -> bool:
    return not specifier or specifier.contains(version, prereleases=True)


def _tags_of(lacks: Lacks) -> set[tags.Tag]:
    """Those of the wheels that run on the node. One that was built on this machine has none of them."""
    machine, platforms = lacks.markers["platform_machine"], list[str]()
    if lacks.markers["sys_platform"] == "linux" and lacks.glibc:
        newest = int(lacks.glibc.split(".")[1])
        platforms += [f"manylinux_2_{minor}_{machine}" for minor in range(5, newest + 1)]
        platforms += [f"{name}_{machine}" for name, minor in _OLD_MANYLINUX.items() if minor <= newest]
    elif lacks.markers["sys_platform"] == sys.platform == "darwin":  # Only a local job runs on a Mac.
        platforms += tags.platform_tags()
    python = tuple(map(int, lacks.markers["python_version"].split(".")))
    platforms = platforms or ["none"]
    return {
        *tags.cpython_tags(python, [lacks.abi], platforms),
        *tags.compatible_tags(python, "cp" + "".join(map(str, python)), platforms),
    }
