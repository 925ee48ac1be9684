"""What a checkpoint remembers of the job that wrote it, and what has changed since."""

import difflib
import hashlib
import logging
import sys
import types
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..protocol.masking import looks_secret
from ..shipping import sources
from ..shipping.sync import comparing
from .context import JobContext

_MOST_VALUES = 8
_MOST_LINES = 8
_LINE_WIDTH = 100
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Provenance:
    """A job, with its code and the values that it was given. All is empty for a call outside a job.

    Attributes:
        digests: Of each value. A second one covers the contents of its JAX arrays too.
        shown: Short texts for some of the values.
        functions: The functions, classes and files among them, whose changes mostly show in `code`.
    """

    job: str = ""
    name: str = ""
    code: dict[str, str] = field(default_factory=dict)
    digests: dict[str, list[str]] = field(default_factory=dict)
    shown: dict[str, str] = field(default_factory=dict)
    functions: list[str] = field(default_factory=list)


def of_job(job: JobContext, state: Any) -> Provenance:
    """The running job's. Variables that hold `state` are left out, since a restore replaces them."""
    replaced = [state, *(state.values() if type(state) is dict else state if type(state) is tuple else ())]
    ignored = {id(each) for each in replaced if not isinstance(each, int | float | str | None)}
    values = {
        name: value
        for name, value in _inputs(job).items()
        if id(value) not in ignored and not looks_secret(name) and not isinstance(value, types.ModuleType)
    }
    with ThreadPoolExecutor(1) as elsewhere:  # There, no mesh is active.
        digests = elsewhere.submit(_digests, values).result()
    numbers = {name: repr(value) for name, value in values.items() if type(value) in (bool, float)}
    numbers |= {name: repr(value) for name, value in values.items() if type(value) is int and value < 1e30}
    functions = [name for name, value in values.items() if isinstance(value, type) or _function_in(value)]
    origin = job.origin
    files = dict(_file_digests(job.inputs.files))
    functions += [name for name in files if name in origin.code]
    return Provenance(origin.id, origin.name, origin.code, digests | files, numbers | origin.shown, functions)


def changes(before: Provenance, now: Provenance) -> list[str]:
    """Lines for people. A value or a file that only one of the two has shows in the code that uses it."""
    lines = []
    for title, text in now.code.items():
        diff = difflib.unified_diff(before.code.get(title, text).splitlines(), text.splitlines(), n=0)
        lines += [f"{line[0]} {line[1:].strip()}"[:_LINE_WIDTH] for line in list(diff)[2:] if line[0] != "@"]
    values: list[str] = []
    functions: list[str] = []
    for name in sorted({*now.digests, *now.shown}):
        old, new = before.shown.get(name), now.shown.get(name)
        pairs = zip(before.digests.get(name, ()), now.digests.get(name, ()), strict=False)
        if old and new and old != new:
            values.append(f"{name}: {old[:_LINE_WIDTH]} → {new[:_LINE_WIDTH]}")
        elif any(theirs != ours for theirs, ours in pairs):
            (functions if name in now.functions else values).append(f"{name} has changed")
    return [*_abridged(values, _MOST_VALUES), *_abridged(lines, _MOST_LINES)] or functions[:_MOST_VALUES]


def _abridged(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most} more"]


def _inputs(job: JobContext) -> dict[str, Any]:
    """The arguments, the variables that the program reads, and those that its functions read."""
    main = vars(sys.modules["__main__"])
    found = {name: main[name] for name in job.inputs.variables if name in main} | job.inputs.arguments
    waiting = list(found.values())
    while waiting:
        function = _function_in(waiting.pop())
        if function and function.__globals__ is main:
            names = {name for code in sources.nested_code(function.__code__) for name in code.co_names}
            new = {name: main[name] for name in names & job.inputs.existing & set(main) if name not in found}
            found |= new
            waiting += new.values()
    return found


def _function_in(value: Any) -> types.FunctionType | None:
    if type(value).__name__ in ("PjitFunction", "JitWrapped"):
        value = value.__wrapped__
    return value if isinstance(value, types.FunctionType) else None


def _digests(values: dict[str, Any]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in values:
        try:
            found |= comparing.digests(values, [name], may_compute=True)
        except Exception as error:  # A value that cannot be read must not keep a job from training.
            _log.info("%s has no digest: %s", name, error)
    return found


def _file_digests(folder: Path | None) -> Iterator[tuple[str, list[str]]]:
    """Of the user's modules that are loaded."""
    for module in list(sys.modules.values()) if folder else ():
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if isinstance(file, str) and file.startswith(f"{folder}/") and Path(file).is_file():
            yield file.removeprefix(f"{folder}/"), [hashlib.sha256(Path(file).read_bytes()).hexdigest()]
