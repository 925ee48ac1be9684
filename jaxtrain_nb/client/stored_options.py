"""A job's or a sweep's options, less their secrets, and how they are made whole again."""

from collections.abc import Mapping
from typing import Any

from ..options import config
from ..options.definitions import DEFINITIONS, Options, checked, flag_of
from ..protocol.errors import SubmitError
from ..protocol.masking import without_credentials

# The bundle has what these gave, or they concern only the cell.
_USED_AT_START = ("arg", "sweep", "entry", "include", "requirements", "out", "detach", "name")
_SECRET = ("env", "notify")


def split(options: Options) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Those that may be stored, and those that may not, with the names of `--env`."""
    defaults = Options()
    kept = {name: getattr(options, name) for name in DEFINITIONS if name not in _USED_AT_START}
    kept["dataset"] = dict.fromkeys(options.dataset, "") or defaults.dataset
    kept = {name: value for name, value in kept.items() if value != getattr(defaults, name)}
    secret = [
        name
        for name, value in kept.items()
        if name in _SECRET or without_credentials(str(value)) != str(value)
    ]
    withheld = {name: list(options.env) if name == "env" else [] for name in secret}
    return {name: value for name, value in kept.items() if name not in withheld}, withheld


def restored(
    what: str, stored: Mapping[str, Any], withheld: Mapping[str, list[str]], given: Mapping[str, Any]
) -> Options:
    """`given` and the present defaults supply what was withheld. `what` names the job or the sweep."""
    profile = {"profile": stored["profile"]} if "profile" in stored else {}
    now = config.resolve({**profile, **given})
    options = {**checked(stored), **{name: getattr(now, name) for name in withheld}}
    options |= {name: value for name, value in given.items() if name not in withheld}
    missing = [f"--env {name}=VALUE" for name in withheld.get("env", ()) if name not in now.env]
    # It can run without --notify.
    missing += [flag_of(name) for name in withheld if name not in _SECRET and not getattr(now, name)]
    if missing:
        raise SubmitError(
            f"{what} needs {', '.join(f'`{each}`' for each in missing)} again, since values "
            "that may be secret are never stored."
        )
    return Options(**options)
