"""Whose `jaxtrain.toml` may be used. Its options name programs to run, so it is as good as code."""

import os
import pwd
import shlex
from contextlib import suppress
from pathlib import Path

from ..protocol.errors import SubmitError

VARIABLE = "JAXTRAIN_TRUSTED_FILES"


def config_folder() -> Path:
    """The user's own folder of settings."""
    import platformdirs

    return platformdirs.user_config_path("jaxtrain")


def read_text(path: Path) -> str:
    """The content of a file that this user or root owns, or that the user has chosen to trust.

    Raises:
        SubmitError: Another user owns the file, or the link to it.
    """
    with open(path, encoding="utf-8-sig") as file:
        # The open file is asked, since the folder's owner could swap it after a look at the path.
        owners = {os.fstat(file.fileno()).st_uid, path.lstat().st_uid}
        strangers = owners - {0, os.geteuid()}
        if strangers and not _is_trusted(path):
            raise SubmitError(_refusal(path, min(strangers)))
        return file.read()


def _list_file() -> Path:
    return config_folder() / "trusted"


def _is_trusted(path: Path) -> bool:
    entries = os.environ.get(VARIABLE, "").split(os.pathsep)
    with suppress(OSError):  # A list that cannot be read trusts nothing.
        entries += _list_file().read_text("utf-8-sig", "surrogateescape").splitlines()
    named = [Path(os.path.expanduser(entry.strip())) for entry in entries]
    # A relative entry would trust whatever lies in the working folder.
    trusted = [config_folder() / path.name, *(each for each in named if each.is_absolute())]
    return _place(path) in map(_place, trusted)


def _place(path: Path) -> tuple[str, str]:
    """Links to the folder are followed. A link to the file is not, as anyone can make one."""
    return os.path.realpath(path.parent), path.name


def _refusal(path: Path, owner: int) -> str:
    try:
        who = pwd.getpwuid(owner).pw_name
    except KeyError:
        who = f"user {owner}"
    folder, quoted, listed = (shlex.quote(str(each)) for each in (config_folder(), path, _list_file()))
    return (
        f"{path} belongs to {who}, not to you, and its options could run programs as you. If you trust it, "
        f"run `mkdir -p {folder} && echo {quoted} >> {listed}`, or put its path in {VARIABLE}. "
        f"To do without it, make a {path.name} of your own in a nearer folder. It may be empty."
    )
