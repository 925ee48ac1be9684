"""Saving and resuming training state."""

import os
from datetime import timedelta
from functools import partial as with_arguments
from typing import Any, Literal, Protocol, TypeVar

from . import context, integrity, loading, runs
from .arguments import seconds, whole_number
from .folders import TRIAL, Folder
from .runs import Location
from .saving import SaveArguments

State = TypeVar("State")


class _HasStorage(Protocol):
    @property
    def storage(self) -> str | None: ...


def save(
    step: int,
    state: Any,
    *,
    every: int | str | timedelta = 1,
    keep: int | None = 3,
    score: Any = None,
    mode: Literal["min", "max"] = "min",
    wait: bool = False,
    storage: Location | None = None,
) -> None:
    """Write a checkpoint in the background. Every rank must make the same call.

    `state` may be changed or donated as soon as this returns. After a SIGTERM the ranks agree on
    one coming call, save there whatever `every` says, and stop; so call this at every step.
    When the job ends well, its last call is saved too.

    Args:
        step: What `restore` will return, best the number of steps done. Saving the newest step
            again only records its `score`.
        state: A pytree of arrays, PRNG keys, Python scalars, random generators, and NNX or Keras objects.
        every: Save only if `step` is a multiple of this; or, given a duration such as "10m", once
            that long has passed since the last save.
        keep: How many of the newest checkpoints stay; None for all.
        score: A number for this checkpoint. The one with the best score stays, whatever `keep` says.
        mode: Whether the lowest score is the best, or the highest.
        wait: Whether to return only once the checkpoint is whole. Outside a job it always waits.
        storage: A folder or bucket URL, in place of the job's `--storage`.

    Example:
        `jt.save(step + 1, (model, optimizer), every=500)`
    """
    step = whole_number("step", step, 0)
    keep = None if keep is None else whole_number("keep", keep, 1)
    if mode not in ("min", "max"):
        raise ValueError(f'mode must be "min" or "max", not {mode!r}.')
    interval = seconds("every", every) if isinstance(every, str | timedelta) else None
    is_due = interval is None and step % whole_number("every", every, 1) == 0
    ours = runs.current()
    run = ours.for_save(storage, step, state)
    if ours.job and not ours.job.saving.is_set():
        ours.job.saving.set()
    stopping = ours.stop_point.count_call()
    if interval is not None:
        is_due = run.has_time_passed(interval)
    call = SaveArguments(step, keep, score, mode)
    if not is_due and not stopping:
        run.pass_over(call, state)
        return
    run.save(call, state)
    if wait or stopping or ours.job is None:
        run.wait()
    if stopping:
        raise context.Preempted


def restore(
    state: State,
    *,
    step: int | Literal["best"] | None = None,
    partial: bool = False,
    storage: Location | None = None,
) -> tuple[int, State]:
    """The step and state of the newest checkpoint, or `(0, state)` if there is none.

    Every rank must make the same call. The global random generators are put back too. The number of
    ranks may differ from the run that saved, unless its ranks held different values. A damaged
    checkpoint is passed over for the one before, with a warning.

    With no storage named, a function that is called again begins a new run, as a new job would.

    Args:
        state: A state like the one that was saved, usually freshly built. Each array comes back
            sharded as it is here. NNX and Keras objects, Refs and generators are updated in place.
        step: Another checkpoint than the newest: a step, or "best" for the best `score`.
        partial: Read only the leaves that `state` has, and leave the global generators alone.
        storage: A folder or bucket URL, in place of the job's `--storage`.

    Example:
        `start, (model, optimizer) = jt.restore((model, optimizer))`
    """
    choice = _checked_step(step)
    if partial or choice is not None:
        return runs.current().for_reading(storage).restore(state, choice, partial)
    return runs.current().for_restore(storage, state).restore(state)


def load_checkpoint(
    job_or_path: _HasStorage | Location,
    state: Any = None,
    step: int | Literal["best"] | None = None,
    *,
    partial: bool = False,
    rank: int = 0,
) -> tuple[int, Any]:
    """Read a checkpoint in the notebook, as `(step, state)` with whole NumPy arrays.

    Args:
        job_or_path: A `Job`, or the folder or URL that it was given as `--storage`.
        state: The form to return it in; NNX and Keras objects are updated in place. Without one the
            result is plain dicts and lists, PRNG keys are their raw data, and no JAX backend starts.
        step: Which checkpoint: a step, or "best". By default the newest that is not damaged.
        partial: Read only the leaves that `state` has.
        rank: Whose values, of the leaves that differed between the ranks.
    """
    choice, rank = _checked_step(step), whole_number("rank", rank, 0)
    if partial and state is None:
        raise ValueError(
            "partial=True reads the leaves that a state has. Give jt.load_checkpoint that state."
        )
    folder = _folder_of(job_or_path)
    wanted = loading.labels_of(state) if partial else None
    found, notice = integrity.newest_sound(
        folder,
        loading.candidates(folder, folder.steps(), choice),
        with_arguments(integrity.damage, folder, wanted=wanted),
    )
    if notice:
        context.warn(notice)
    checkpoint = loading.SavedStep(folder, found, rank)
    return found, checkpoint.plain() if state is None else checkpoint.into(state, host=True, partial=partial)


def _checked_step(step: Any) -> int | str | None:
    if isinstance(step, str) and step != "best":
        raise ValueError(f'step must be a whole number or "best", but it is {step!r}.')
    return step if step is None or isinstance(step, str) else whole_number("step", step, 0)


def _folder_of(job_or_path: Any) -> Folder:
    """The first place that it may stand for and that has a checkpoint."""
    if isinstance(job_or_path, str | os.PathLike):
        places = [folder for folder in runs.folders_of(job_or_path) if folder]
    elif hasattr(job_or_path, "storage"):
        places = [Folder(location) for location in _locations_of(job_or_path)]
    else:
        raise TypeError(f"jt.load_checkpoint takes a Job or a path, not a {type(job_or_path).__name__}.")
    if not places:
        raise FileNotFoundError("The job ran without --storage, so it has no checkpoints.")
    for place in places:
        if (folder := place.newest_run()).steps():
            return folder
    trials = sorted(places[-1].place.folders(TRIAL, ""))
    if len(trials) == 1:
        return _folder_of(str(places[-1].child(trials[0])))
    if trials:
        raise FileNotFoundError(
            f"{places[-1]} has the checkpoints of {len(trials)} trials, in folders such as {trials[0]}. "
            "Give jt.load_checkpoint one of those, or the trial's job."
        )
    raise FileNotFoundError(
        f"There is no checkpoint in {places[0]}. It must be a storage that jt.save has written to, and "
        "one that this machine can reach: a cluster's volume has to be mounted or copied here."
    )


def _locations_of(job: Any) -> list[str]:
    """Where the job last saved within its own storage; that storage; and wherever else it last saved."""
    events = job.events() if hasattr(job, "events") else []
    saved = [event["folder"] for event in events if event.get("action") == "saved" and event.get("folder")]
    within = [folder for folder in saved if job.storage and folder.startswith(job.storage.rstrip("/"))]
    return within[-1:] or [*filter(None, [job.storage]), *saved[-1:]]
