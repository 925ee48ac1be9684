"""Starts Python with the job's `--env`. Ray runs this file in place of Python, for every process of the job.

The variables of a runtime environment would show in the list of jobs, and on workers' command lines.
"""

import json
import os
import sys
from pathlib import Path

VARIABLES = "variables.json"


def main() -> None:
    variables = json.loads(Path(__file__).with_name(VARIABLES).read_bytes())
    if "PYTHONPATH" in variables:  # Ray has put the runner there.
        variables["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], variables["PYTHONPATH"]])
    if "PATH" in variables and os.environ.get("VIRTUAL_ENV"):  # The driver must find the Python of --pip.
        variables["PATH"] = os.pathsep.join([f"{os.environ['VIRTUAL_ENV']}/bin", variables["PATH"]])
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | variables)


if __name__ == "__main__":
    main()
