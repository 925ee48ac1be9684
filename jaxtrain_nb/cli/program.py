"""The `jaxtrain` command."""

import io
import os
import sys
from collections.abc import Sequence

from ..protocol.errors import JaxtrainError, SubmitError
from . import commands
from .running import ScriptFailed


def main(words: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after a failure, 2 for a request that was refused and 130 after an interrupt.

    A script that failed by `sys.exit` gives its own status.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A job may print what this terminal cannot.
    try:
        commands.run(sys.argv[1:] if words is None else words, commands.Screen())
        sys.stdout.flush()
    except JaxtrainError as error:
        print(error, file=sys.stderr)
        return error.status if isinstance(error, ScriptFailed) else 2 if isinstance(error, SubmitError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `jaxtrain logs NAME | head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
