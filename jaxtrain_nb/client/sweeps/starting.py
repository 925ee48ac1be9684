"""`jt.sweep`, and what it shares with `--sweep`."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...backends import open_backend
from ...capture import Capture, Item, capture_call
from ...capture.header import Header
from ...history import sources
from ...history.record import new_id
from ...options import config
from ...options.definitions import Options, checked, flag_of
from ...protocol.errors import SubmitError
from ...protocol.wording import plural
from .. import stored_options, submission
from . import capacity, grids
from .driving import SweepDriver
from .folder import SweepFolder, SweepRecord
from .handle import Sweep

_NOT_IN_A_SWEEP = {
    "session": "its trials would share their variables",
    "pull": "its trials would all set the same variables. Use sweep.best(METRIC).pull()",
    "pdb": "no cell waits for one trial",
}


def sweep(
    fn: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    parallel: int | None = None,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Sweep | submission.DryRun:
    """Run `fn` as one job for each setting of its arguments, and return at once.

    What the function uses is captured now, once. This process starts the waiting trials as others
    end. If it goes first, they stay on record until `Sweep.resume`.

    Args:
        grid: A dict of lists, for all their combinations, or a list of dicts.
        parallel: How many trials run at once. By default, as many as fit this machine, or 4 on a cluster.
        args, kwargs: Arguments that all trials share.
        **options: Those of `jt.submit`, for each trial. `name` is the sweep's.

    Raises:
        SubmitError: Nothing was started.
    """
    given = checked({**options, "parallel": parallel})
    if not callable(fn):
        raise SubmitError(
            f"jt.sweep needs a function, and got {type(fn).__name__}. Pass `train`, not `train()`."
        )
    if cell_only := sorted({"out", "entry", "sweep"} & set(given)):
        raise SubmitError(f"{cell_only[0]} is an option of cells. jt.sweep takes `fn` and `grid`.")
    resolved, trials = config.resolve(given), grids.trials_of(grid)
    shared = {**resolved.arg, **(kwargs or {})}
    capture = capture_call(
        fn, args, shared, include=resolved.include, extras=resolved.datasets, trials=trials
    )
    return start(capture, trials, resolved, given)


def start(
    capture: Capture, trials: Sequence[Mapping[str, Any]], options: Options, given: Collection[str]
) -> Sweep | submission.DryRun:
    """`capture` was made with these trials."""
    for name, reason in _NOT_IN_A_SWEEP.items():
        if name in given and getattr(options, name):
            raise SubmitError(f"{flag_of(name)} does not go with a sweep: {reason}.")
    # Each trial applies the header. The file of requirements is read now, since it may change or move.
    noted, options = submission.completed(replace(capture, header=Header()), options)
    capture = replace(noted, header=capture.header)
    options = replace(options, requirements=None, session=None, pull=False, pdb=False, sweep={})
    backend = open_backend(options)
    options = replace(options, **checked(backend.location))
    if options.storage and backend.shares_disk and "://" not in options.storage:
        options = replace(options, storage=os.path.abspath(os.path.expanduser(options.storage)))
    capture = submission.for_the_nodes(capture, options, backend)
    swept = list(dict.fromkeys(name for trial in trials for name in trial))
    capture = replace(capture, inventory=_merged(capture.inventory, swept))
    if options.dry_run:
        size = sum(item.size_bytes for item in capture.inventory)
        at_once = len(capacity.places(options, backend, len(trials), size))
        plan = submission.plan(capture, options, given)
        return submission.DryRun(
            f"{plan}\n\nThat is each of {plural(len(trials), 'trial')}, {at_once} at a time."
        )
    identity = new_id(options.name or f"{capture.name}-sweep")
    kept, withheld = stored_options.split(options)
    record = SweepRecord(
        name=options.name or identity,
        id=identity,
        created=time.time(),
        swept=swept,
        trials=capture._manifest["trials"],
        options=kept,
        withheld=withheld,
        jax_config=submission.changed_jax_config(options),
        program=capture.name,
        inventory=capture.inventory,
        imports=capture.imports,
        versions=capture.versions,
        warnings=list(capture.warnings),
        header=capture.header,
        source=sources.without_variables(capture, options.env),
        needs=capture.needs,
        needs_own_folder=capture.needs_own_folder,
        secrets=list(capture.secrets),
    )
    try:
        folder = SweepFolder.create(record, capture)
    except OSError as error:
        raise SubmitError(
            f"The sweep could not be set up: {error}. JAXTRAIN_HOME chooses the folder for its records."
        ) from error
    try:
        SweepDriver(folder, options, given).start()
    except BaseException:
        if not folder.count_started():
            folder.remove()
        raise
    return Sweep(folder)


def _merged(items: list[Item], swept: Collection[str]) -> list[Item]:
    """All the values of a swept argument as one item."""
    sizes = {name: [item.size_bytes for item in items if item.name == name] for name in swept}
    merged = [Item(name, "swept values", sum(each)) for name, each in sizes.items() if each]
    return [item for item in items if item.name not in swept] + merged
