"""Numbers this user's jobs and cells, so that no clock decides their order."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...options import config
from ...protocol.typed import check_format

_FORMAT = 1


def current() -> int:
    """The number of the last turn. Whatever the notebook does now comes after that one."""
    with _locked_file() as file:
        return _read(file)


def advance(at_least: int = 0) -> int:
    """Take the next turn, which is later than `at_least` too."""
    with _locked_file() as file:
        turn = max(_read(file), at_least) + 1
        os.pwrite(file, f"{_FORMAT} {turn}\n".encode(), 0)
    return turn


@contextmanager
def _locked_file() -> Iterator[int]:
    home = config.home()
    if not home.exists():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = os.open(home / "turns", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def _read(file: int) -> int:
    with suppress(ValueError):  # It is new. A session tells the notebook if it has seen a later turn.
        version, turn = map(int, os.pread(file, 64, 0).split())
        check_format(version, _FORMAT, "The count of turns in JAXTRAIN_HOME")
        return turn
    return 0
