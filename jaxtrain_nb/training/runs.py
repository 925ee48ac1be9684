"""Which folder a call of `jt.save` or `jt.restore` means, and what happens to it when the job ends."""

import atexit
import os
import shutil
import sys
import tempfile
from typing import Any

import jax

from . import context, key_value_store, provenance, randomness
from .agreement import PATIENCE
from .default_storage import DefaultStorage
from .folders import TRIAL, Folder
from .preemption import StopPoint
from .provenance import Provenance
from .saving import Checkpointer

Location = str | os.PathLike[str]

_NO_STORAGE = (
    "This job has nowhere to keep checkpoints: a node's own disk is lost with it. Add --storage with a "
    "bucket URL, or with a folder on a volume that every node mounts (--volume CLAIM:PATH)."
)


class NotebookRuns:
    """The folders that code outside a job saves to."""

    job = None

    def __init__(self) -> None:
        self.stop_point = StopPoint("preemption")
        self._named: dict[str, Checkpointer] = {}
        self._scratch: Checkpointer | None = None
        self._has_restored_scratch = False

    def for_save(self, storage: Location | None, step: int, state: Any) -> Checkpointer:
        if storage is None and self._scratch and step <= self._scratch.last_step:
            return self._new_scratch()
        return self.for_reading(storage)

    def for_restore(self, storage: Location | None, state: Any) -> Checkpointer:
        if storage is None:
            if self._has_restored_scratch:
                self._new_scratch()
            self._has_restored_scratch = True
        return self.for_reading(storage)

    def for_reading(self, storage: Location | None) -> Checkpointer:
        if storage is None:
            return self._scratch or self._new_scratch()
        folder = Folder(storage)  # A relative path follows the notebook's %cd.
        if str(folder) not in self._named:
            self._named[str(folder)] = Checkpointer(folder, None)
        return self._named[str(folder)]

    def _new_scratch(self) -> Checkpointer:
        if jax.process_count() > 1:
            raise RuntimeError("Several processes outside a job need storage=, a folder that they share.")
        if self._scratch is not None:
            shutil.rmtree(str(self._scratch.folder), ignore_errors=True)
        path = tempfile.mkdtemp(prefix="jaxtrain-checkpoints-")
        atexit.register(shutil.rmtree, path, ignore_errors=True)
        self._scratch = Checkpointer(Folder(path), None)
        return self._scratch


class JobRuns:
    """The folders that one job, or one cell of a session, saves to."""

    def __init__(self, job: context.JobContext) -> None:
        self.job = job
        self.origin = job.origin
        self.stop_point = StopPoint(f"preemption/{job.origin.id}")
        self._by_folder: dict[str, Checkpointer] = {}
        # What each `storage=` stands for in `jt.save`.
        self._saving: dict[Location | None, Checkpointer] = {}
        self._default = DefaultStorage(job) if job.storage and not job.origin.has_named_storage else None
        self._provenance: Provenance | None = None
        # The call of `jt.restore` that began the present run in the default storage.
        self._first_call: object = None
        self._has_announced = False
        job.on_return.append(self._finish)
        job.on_preemption.append(self.stop_point.choose)
        job.on_end.append(self._close)

    def for_save(self, storage: Location | None, step: int, state: Any) -> Checkpointer:
        if storage not in self._saving:
            if storage is None and self._default:
                run = self._at(self._default.for_save(step))
            else:
                run = self.for_reading(storage)
            self._open(run, "jt.save", state)
            self._saving[storage] = run
        return self._saving[storage]

    def for_restore(self, storage: Location | None, state: Any) -> Checkpointer:
        if storage is None and self._default:
            call = _call_site()
            if None not in self._saving:
                self._first_call = call
                self._saving[None] = self._at(self._default.first_run(self._provenance_with(state)))
            elif call == self._first_call:
                self._saving[None].save_last_call()
                self._saving[None].wait()
                self._saving[None] = self._at(self._default.next_run())
            run = self._saving[None]
        else:
            run = self.for_reading(storage)
        if self._is_own(run.folder):
            self._open(run, "jt.restore", state)
        else:  # The job may only read there.
            run.provenance = self._provenance_with(state)
        return run

    def for_reading(self, storage: Location | None) -> Checkpointer:
        if storage is None and self._default:
            return self._saving.get(None) or self._at(self._default.newest())
        location = self.job.storage if storage is None else storage
        if location is None:
            raise RuntimeError(_NO_STORAGE)
        folder, shared = folders_of(location)
        run = self._at(folder, shared)
        if self.origin.fresh and self._is_own(folder):
            self._open(run, "jt.restore", None)
        return run

    def wait(self) -> None:
        for run in self._by_folder.values():
            run.wait()

    def _at(self, folder: Folder, shared: Folder | None = None) -> Checkpointer:
        if str(folder) not in self._by_folder:
            self._by_folder[str(folder)] = Checkpointer(folder, self.job, shared)
        return self._by_folder[str(folder)]

    def _open(self, run: Checkpointer, purpose: str, state: Any) -> None:
        is_own = self._is_own(run.folder)
        if is_own and self._default:
            run.open(purpose)
        else:
            run.take_over(purpose, fresh=self.origin.fresh and is_own)
        if state is not None:
            run.provenance = self._provenance_with(state)

    def _is_own(self, folder: Folder) -> bool:
        """Whether it is the job's `--storage`, or a part of its default storage."""
        if not self.job.storage:
            return False
        own = str(Folder(self.job.storage))
        return str(folder) == own or (self._default is not None and str(folder).startswith(f"{own}/"))

    def _provenance_with(self, state: Any) -> Provenance:
        """As it was at the first call. Only rank 0 needs it."""
        if self._provenance is None:
            leads = jax.process_index() == 0
            self._provenance = provenance.of_job(self.job, state) if leads else Provenance()
        return self._provenance

    def _finish(self) -> None:
        runs = list(self._by_folder.values())
        if any(run.has_unsaved_call for run in runs) and self._have_all_returned():
            for run in runs:
                run.save_last_call()
        self.wait()
        if not self.stop_point.is_reached:
            if not any(run.has_gone_on for run in runs):
                for run in runs:
                    run.tell_if_idle()
            if self._default:
                self._default.finish()
        for run in runs:
            run.release()

    def _have_all_returned(self) -> bool:
        """In a session, a rank whose cell has failed goes on, and will take part in no save."""
        if jax.process_count() == 1:
            return True
        self._announce("returned")
        keys = [f"ends/{self.origin.id}/{rank}" for rank in range(jax.process_count())]
        return all(key_value_store.wait_for(key, PATIENCE) == "returned" for key in keys)

    def _announce(self, outcome: str) -> None:
        self._has_announced = True
        key_value_store.put(f"ends/{self.origin.id}/{jax.process_index()}", outcome)

    def _close(self) -> None:
        self.job.on_return.remove(self._finish)
        self.job.on_preemption.remove(self.stop_point.choose)
        randomness.end_run()
        for run in self._by_folder.values():
            run.release()
        if not self._has_announced and self.origin.is_in_session and jax.process_count() > 1:
            self._announce("left")


def folders_of(location: Location) -> tuple[Folder, Folder | None]:
    """The folder that the user means. A trial has one of its own inside it, and then that comes first."""
    job, folder = context.current(), Folder(location)
    if job is None or not job.origin.is_trial:
        return folder, None
    if job.storage and f"{folder}/".startswith(f"{Folder(job.storage)}/"):
        return folder, None
    if job.origin.tree:  # Checkpoints outlive the trial, so they go to the notebook's own folder.
        folder = Folder(str(folder).removeprefix(os.path.realpath(job.origin.tree)))
    return folder.child(f"{TRIAL}{job.origin.id}"), folder


def _call_site() -> tuple[object, ...]:
    """The line that calls us, and the functions through which the program came to it."""
    frame: Any = sys._getframe()
    while frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    site = [frame.f_code.co_filename, frame.f_lineno]
    while frame:
        site.append(frame.f_code.co_qualname)
        frame = frame.f_back
    return tuple(site)


_current: JobRuns | NotebookRuns | None = None


def current() -> JobRuns | NotebookRuns:
    global _current
    job, earlier = context.current(), _current
    if job is None:
        if not isinstance(_current, NotebookRuns):
            _current = NotebookRuns()
    elif not isinstance(_current, JobRuns) or _current.job is not job or _current.origin is not job.origin:
        _current = JobRuns(job)
        if isinstance(earlier, JobRuns) and earlier.job is job:
            earlier.wait()  # A cell that failed may have left a save under way.
    return _current
