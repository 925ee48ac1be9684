"""A sweep's trials are captured together, as one program. Each trial's manifest picks its own arguments."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..protocol.manifest import Manifest
from . import describing

Trials = Sequence[Mapping[str, Any]]


def _key(name: str, value: Any) -> str:
    return f"swept:{name}:{id(value)}"


def values_of(trials: Trials) -> list[tuple[str, str, Any]]:
    """For `Gathering`: each value once, however many trials have it."""
    values = {_key(name, value): (name, value) for trial in trials for name, value in trial.items()}
    return [(key, name, value) for key, (name, value) in values.items()]


def described(trials: Trials, shown: Sequence[dict[str, str]], argv: Sequence[list[str]]) -> list[Any]:
    """The manifest's `trials`. Values that would read the same, such as two optimizers, are numbered."""
    texts = {key: (name, describing.show(name, value)) for key, name, value in values_of(trials)}
    alike, seen = Counter(texts.values()), Counter[tuple[str, str]]()
    numbered = {}
    for key, (name, text) in texts.items():
        if alike[name, text] > 1 and describing.value_of(text) is text:
            seen[name, text] += 1
            numbered[key] = f"{text} #{seen[name, text]}"
    entries = []
    for trial, arguments, words in zip(trials, shown, argv, strict=False):
        keys = {_key(name, value): name for name, value in trial.items()}
        told_apart = {name: numbered[key] for key, name in keys.items() if key in numbered}
        entries.append({"keys": keys, "arguments": arguments | told_apart, "argv": words})
    return entries


def manifest_of(manifest: Manifest, trial: Mapping[str, Any]) -> Manifest:
    """The sweep's manifest, as that of one trial."""
    own = {key: f"kwarg:{name}" for key, name in trial["keys"].items()}
    values = [(own.get(key, key), name) for key, name in manifest["values"]]
    return {**manifest, "values": values, "argv": trial["argv"], "trials": []}
