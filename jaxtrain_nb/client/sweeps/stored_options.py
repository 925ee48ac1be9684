"""A sweep's options, less their secrets, and how they are made whole again."""

from collections.abc import Mapping
from typing import Any

from ...options import config
from ...options.definitions import DEFINITIONS, Options, checked, flag_of
from ...protocol.errors import SubmitError
from ...protocol.masking import without_credentials
from .folder import SweepRecord

# The bundle has what these gave, or they concern only the cell.
_USED_AT_START = ("arg", "sweep", "entry", "include", "out", "detach", "name")


def split(options: Options) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Those that may be stored, and those that may not."""
    defaults = Options()
    kept = {name: getattr(options, name) for name in DEFINITIONS if name not in _USED_AT_START}
    kept["dataset"] = dict.fromkeys(options.dataset, "") or defaults.dataset
    kept = {name: value for name, value in kept.items() if value != getattr(defaults, name)}
    secret = [
        name for name, value in kept.items() if name == "env" or without_credentials(str(value)) != str(value)
    ]
    withheld = {name: list(options.env) if name == "env" else [] for name in secret}
    return {name: value for name, value in kept.items() if name not in withheld}, withheld


def restored(record: SweepRecord, given: Mapping[str, Any]) -> Options:
    """`given` and the present defaults supply what was withheld."""
    profile = {"profile": record.options["profile"]} if "profile" in record.options else {}
    now = config.resolve({**profile, **given})
    options = {**checked(record.options), **{name: getattr(now, name) for name in record.withheld}}
    options |= {name: value for name, value in given.items() if name not in record.withheld}
    missing = [f"--env {name}=VALUE" for name in record.withheld.get("env", ()) if name not in now.env]
    missing += [flag_of(name) for name in record.withheld if name != "env" and not getattr(now, name)]
    if missing:
        raise SubmitError(
            f"Sweep {record.name} needs {', '.join(f'`{each}`' for each in missing)} again, since values "
            "that may be secret are never stored."
        )
    return Options(**options)
