"""Says so if the versions in constraints.txt have no wheels for this Python. Any Python 3 can run it."""

import platform
import sys

OLDEST, NEWEST = (3, 11), (3, 14)


def problem(version: "tuple[int, ...]", system: str, machine: str) -> "str | None":
    if not OLDEST <= version <= NEWEST:
        return "Python 3.11 to 3.14 is needed. Name one, as in: make PYTHON=python3.12"
    if (system, machine) == ("darwin", "x86_64"):
        return (
            "JAX has no packages for Intel Macs. On Apple silicon, this Python runs under Rosetta: name a "
            "native one, as in: make PYTHON=/opt/homebrew/bin/python3.13"
        )
    return None


if __name__ == "__main__":
    sys.exit(problem(sys.version_info[:2], sys.platform, platform.machine()))
