"""Saving and resuming training state."""

import atexit
import os
import shutil
import tempfile
from functools import partial
from typing import Any, Protocol, TypeVar

import jax

from . import context, integrity
from .arguments import whole_number
from .folders import Folder
from .loading import load_into, load_plain
from .preemption import StopPoint
from .saving import Checkpointer

State = TypeVar("State")
Location = str | os.PathLike[str]

_NO_STORAGE = (
    "This job has nowhere to keep checkpoints: a node's own disk is lost with it. Add --storage with a "
    "bucket URL, or with a folder on a volume that every node mounts (--volume CLAIM:PATH)."
)


class _HasStorage(Protocol):
    @property
    def storage(self) -> str | None: ...


def save(
    step: int,
    state: Any,
    *,
    every: int = 1,
    keep: int | None = 3,
    wait: bool = False,
    storage: Location | None = None,
) -> None:
    """Write a checkpoint in the background. Every rank must make the same call.

    `state` may be changed or donated as soon as this returns. After a SIGTERM the ranks agree on
    one coming call, save there whatever `every` says, and stop; so call this at every step.

    Args:
        step: What `restore` will return, best the number of steps done. Saving the newest step
            again does nothing.
        state: A pytree of arrays, PRNG keys, Python scalars and NNX objects.
        every: Save only if `step` is a multiple of this. Other calls cost next to nothing.
        keep: How many of the newest checkpoints stay; None for all.
        wait: Whether to return only once the checkpoint is whole. Outside a job it always waits.
        storage: A folder or bucket URL, in place of the job's `--storage`.

    Example:
        `jt.save(step + 1, (model, optimizer), every=500)`
    """
    step = whole_number("step", step, 0)
    every = whole_number("every", every, 1)
    keep = None if keep is None else whole_number("keep", keep, 1)
    runs = _runs()
    run = runs.at(storage)
    if jax.process_count() == 1:
        run.raise_failure()
    run.check_shared("jt.save")
    if runs.job:
        runs.job.saving.set()
    stopping = runs.stop_point.count_call()
    if step % every and not stopping:
        return
    if runs.job is None and storage is None and any(step <= old for old in run.folder.steps()):
        run = runs.new_scratch()
    run.save(step, state, keep)
    if wait or stopping or runs.job is None:
        run.wait()
    if stopping:
        raise context.Preempted


def restore(state: State, *, storage: Location | None = None) -> tuple[int, State]:
    """The step and state of the newest checkpoint, or `(0, state)` if there is none.

    Every rank must make the same call. The number of ranks may differ from the run that saved.
    A damaged checkpoint is passed over for the one before, with a warning.
    Outside a job and without `storage`, each call after the first begins a new run, so a function
    that is called again starts afresh, as a new job would.

    Args:
        state: A state like the one that was saved, usually freshly built. Each array comes back
            sharded as it is here. NNX modules and optimisers are updated in place.
        storage: A folder or bucket URL, in place of the job's `--storage`.

    Example:
        `start, (model, optimizer) = jt.restore((model, optimizer))`
    """
    runs = _runs()
    if runs.job is None and storage is None:
        if runs.has_restored_scratch:
            runs.new_scratch()
        runs.has_restored_scratch = True
    return runs.at(storage).restore(state)


def load_checkpoint(
    job_or_path: _HasStorage | Location, state: Any = None, step: int | None = None
) -> tuple[int, Any]:
    """Read a checkpoint in the notebook, as `(step, state)` with whole NumPy arrays.

    Args:
        job_or_path: A `Job`, or the folder or URL that it was given as `--storage`.
        state: The form to return it in; NNX objects are updated in place. Without one the result
            is plain dicts and lists, PRNG keys are their raw data, and no JAX backend starts.
        step: Which checkpoint; by default the newest that is not damaged.
    """
    if isinstance(job_or_path, str | os.PathLike):
        location: Location | None = job_or_path
    elif hasattr(job_or_path, "storage"):
        location = job_or_path.storage
    else:
        raise TypeError(f"jt.load_checkpoint takes a Job or a path, not a {type(job_or_path).__name__}.")
    if location is None:
        raise FileNotFoundError("The job ran without --storage, so it has no checkpoints.")
    folder = Folder(location)
    steps = folder.steps()
    if not steps:
        raise FileNotFoundError(
            f"There is no checkpoint in {folder}. It must be a storage that jt.save has written to, and "
            "one that this machine can reach: a cluster's volume has to be mounted or copied here."
        )
    step = None if step is None else whole_number("step", step, 0)
    if step is not None and step not in steps:
        raise FileNotFoundError(f"{folder} has no checkpoint of step {step}. It has steps {steps}.")
    step, notice = integrity.newest_sound(
        folder, steps if step is None else [step], partial(integrity.damage, folder)
    )
    if notice:
        context.warn(notice)
    return step, load_plain(folder, step) if state is None else load_into(state, folder, step, host=True)


class _Runs:
    """The folders that one job, or the notebook, saves to."""

    def __init__(self, job: context.JobContext | None) -> None:
        self.job = job
        self.stop_point = StopPoint()
        self.has_restored_scratch = False
        self._by_location: dict[Location, Checkpointer] = {}
        self._scratch: Checkpointer | None = None
        if job is not None:
            job.on_return.append(self._wait)
            job.on_preemption.append(self.stop_point.choose)

    def at(self, storage: Location | None) -> Checkpointer:
        if self.job is None:
            if storage is None:
                return self._scratch or self.new_scratch()
            storage = str(Folder(storage))  # A relative path follows the notebook's %cd.
        location = self.job.storage if self.job and storage is None else storage
        if location is None:
            raise RuntimeError(_NO_STORAGE)
        if location not in self._by_location:
            folder = Folder(location)
            same = (run for run in self._by_location.values() if str(run.folder) == str(folder))
            self._by_location[location] = next(same, None) or Checkpointer(folder, self.job)
        return self._by_location[location]

    def new_scratch(self) -> Checkpointer:
        if jax.process_count() > 1:
            raise RuntimeError("Several processes outside a job need storage=, a folder that they share.")
        if self._scratch is not None:
            shutil.rmtree(str(self._scratch.folder), ignore_errors=True)
        path = tempfile.mkdtemp(prefix="jaxtrain-checkpoints-")
        atexit.register(shutil.rmtree, path, ignore_errors=True)
        self._scratch = Checkpointer(Folder(path), None)
        return self._scratch

    def _wait(self) -> None:
        for run in self._by_location.values():
            run.wait()


_current: _Runs | None = None


def _runs() -> _Runs:
    global _current
    if _current is None or _current.job is not context.current():
        _current = _Runs(context.current())
    return _current
