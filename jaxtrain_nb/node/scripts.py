"""The program of `jaxtrain run`."""

import os
import sys


def run_script() -> None:
    """As `python FILE` does. Loading the bundle has set `__main__.__file__` and `sys.argv`."""
    variables = vars(sys.modules["__main__"])
    path = variables["__file__"]
    sys.path.insert(0, os.path.dirname(path))
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, variables)


def run_module(name: str) -> None:
    """As `python -m` does."""
    from ..compat import python_private

    python_private.run_as_main(name)
