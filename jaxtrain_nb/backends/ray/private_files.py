"""What may be secret in a job's options. It goes in files of the working folder, which Ray does not list."""

import hashlib
import json
import re
from pathlib import Path

from ...node.hosts.ray import with_variables
from ...node.hosts.ray.ray_job import BUNDLE
from ...options.definitions import Options
from ...protocol.errors import SubmitError
from ...protocol.masking import without_credentials

_LAUNCHER = f"{BUNDLE}/with_variables.py"
PY_EXECUTABLE = f"python -I -S {_LAUNCHER}"
_INDEX_OPTIONS = {
    "PIP_INDEX_URL": "--index-url",
    "PIP_EXTRA_INDEX_URL": "--extra-index-url",
    "PIP_FIND_LINKS": "--find-links",
}
_PIP_SETTING = re.compile(r"PIP_\w+|(?i:(https?|all|no)_proxy)|SSL_CERT_FILE|REQUESTS_CA_BUNDLE")


def files(options: Options) -> dict[str, bytes]:
    """By their places in the working folder."""
    found = {}
    if variables := private_variables(options):
        found[_LAUNCHER] = Path(with_variables.__file__).read_bytes()
        found[f"{BUNDLE}/{with_variables.VARIABLES}"] = json.dumps(variables).encode()
    if place := requirements_place(options):
        found[place] = _requirements(options)
    return found


def private_variables(options: Options) -> dict[str, str]:
    return {name: value for name, value in options.env.items() if name != "PYTHONHASHSEED"}


def listed_variables(options: Options) -> dict[str, str]:
    """Those of `--env` that Ray itself must have, since it runs pip before any code of ours."""
    listed = {name: value for name, value in options.env.items() if name not in private_variables(options)}
    for name, value in options.env.items() if options.pip else ():
        if name in _INDEX_OPTIONS or not _PIP_SETTING.fullmatch(name):
            continue
        if without_credentials(value) != value:
            raise SubmitError(
                f"--env {name} holds credentials. Ray's pip can get it only through the list of jobs, which "
                "others can read. Set it where Ray is started on the nodes, and leave it out here."
            )
        listed[name] = value
    return listed


def is_private(requirement: str) -> bool:
    return "://" in requirement


def requirements_place(options: Options) -> str | None:
    """Named by content, since Ray reuses an environment whose requirements read the same."""
    if not options.pip or not (content := _requirements(options)):
        return None
    return f"{BUNDLE}/pip/{hashlib.sha256(content).hexdigest()[:16]}.txt"


def _requirements(options: Options) -> bytes:
    """The indexes, and the requirements that are URLs."""
    lines = [
        f"{option} {url}"
        for name, option in _INDEX_OPTIONS.items()
        for url in options.env.get(name, "").split()
    ]
    for requirement in filter(is_private, options.pip):
        # pip fills these in from its own variables, which do not include the job's.
        lines.append(re.sub(r"\$\{(\w+)\}", lambda name: options.env.get(name[1], name[0]), requirement))
    return "\n".join(lines).encode()
