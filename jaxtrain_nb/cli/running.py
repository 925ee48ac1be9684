"""`jaxtrain run SCRIPT [OPTIONS] [-- ARGS...]`."""

import re
from collections.abc import Sequence
from typing import Any

from ..capture.scripts import capture_script
from ..client import submission, sweeps
from ..client.job import Job
from ..client.sweeps import Sweep, grids
from ..options import config
from ..options.definitions import Options, flag_of
from ..protocol.errors import JobFailed, SubmitError

_NOT_FOR_SCRIPTS = {
    "arg": "Put the script's own arguments after `--`",
    "entry": "The script runs from its top, as under `python`",
    "dataset": "Build the dataset in the script",
    "session": "Use `%run` there, or import the script in a cell of the session",
}


class ScriptFailed(JobFailed):
    """A script that raised, or exited with an error.

    `status` is what the script gave `sys.exit`, or else 1.
    """

    status = 1


def start(
    script: str, argv: Sequence[str], given: dict[str, Any], is_module: bool = False
) -> Job | Sweep | submission.DryRun:
    for name, advice in _NOT_FOR_SCRIPTS.items():
        if name in given:
            raise SubmitError(f"{flag_of(name)} does not go with `jaxtrain run`. {advice}.")
    options: Options = config.resolve(given)
    trials = grids.texts_from_option(options.sweep) if options.sweep else []
    capture = capture_script(script, argv, include=options.include, trials=trials, is_module=is_module)
    if trials:
        return sweeps.start(capture, trials, options, given)
    if options.dry_run:
        return submission.plan(capture, options, given)
    return Job(submission.start(capture, options, given, attached=not options.detach))


def conclude(started: Job | Sweep) -> None:
    """Raise unless the finished job, or every trial, has succeeded."""
    if isinstance(started, Sweep):
        if "failed" in started.wait().statuses():
            raise JobFailed(f"Sweep {started.name} has ended: {started.progress()}.")
        return
    try:
        started.wait()
    except JobFailed as error:
        failed, failures = ScriptFailed(str(error)), started.state().failures
        cause = next((each for each in failures if each.attempt == failures[-1].attempt), None)
        if cause and (code := re.fullmatch(r"called sys\.exit\((-?\d+)\)", cause.message)):
            failed.status = int(code[1]) % 256 or 1
        raise failed from None
