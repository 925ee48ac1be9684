"""A cell with `--sweep`."""

from collections.abc import Callable, Collection
from typing import Any

from ..capture import Capture
from ..client import sweeps
from ..client.sweeps import Sweep, grids
from ..options.definitions import Options
from ..protocol.errors import JobFailed
from ..views import sweep_text
from . import showing


def run_cell(
    capture: Callable[..., Capture],
    options: Options,
    given: Collection[str],
    variables: dict[str, Any],
    interrupted: type[KeyboardInterrupt],
) -> None:
    """`capture` takes the trials. An interrupt cancels the sweep, and only the failure of all is an error."""
    trials = grids.from_option(options.sweep)
    sweep = sweeps.start(capture(trials=trials), trials, options, given)
    if not isinstance(sweep, Sweep):
        print(sweep)
        return
    try:
        variables[options.out] = sweep
        live = showing.show_sweep(sweep, options.view)
        if options.detach:
            if not live:
                print(repr(sweep))
            return
        sweep_text.watch(sweep, "none" if live else options.view)
    except KeyboardInterrupt:
        sweep.cancel()
        raise interrupted(f"Sweep {sweep.name} was cancelled.") from None
    if set(sweep.wait().statuses()) == {"failed"}:
        try:
            sweep.jobs[0].wait()
        except JobFailed as error:
            raise JobFailed(f"Every trial of sweep {sweep.name} failed. {error}") from None
