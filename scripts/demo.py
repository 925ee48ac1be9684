"""Run a notebook through papermill, with what its cells print shown in the terminal."""

import os
import sys
from pathlib import Path

import papermill


def main(source: Path, executed: Path) -> None:
    # The kernel named python3 must be this environment's, whatever else is installed.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    try:
        papermill.execute_notebook(
            source.resolve(),
            executed.resolve(),
            cwd=source.parent,
            progress_bar=False,
            stdout_file=sys.stdout,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        sys.exit(f"{error}\nThe notebook, as far as it ran, is {executed}")
    print(f"\nThe executed notebook is {executed}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
