"""One run's checkpoints, as all of its ranks save and restore them together."""

import threading
import time
import warnings
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial as with_arguments
from typing import Any, NamedTuple

import jax

from ..protocol import records
from ..protocol.origins import Origin
from ..protocol.wording import name_variables
from . import (
    host_copies,
    integrity,
    leaves,
    loading,
    manifests,
    probing,
    randomness,
    reporting,
    resuming,
    scores,
)
from .agreement import attempt, by_rank, gather, on_rank_0, outcome
from .claims import Claim
from .context import JobContext
from .folders import Folder
from .manifests import Leaf
from .preemption import Alarm
from .provenance import Provenance
from .snapshots import Snapshot, Snapshots
from .stall_excuses import excused
from .unsaved_generators import GeneratorWatch
from .writing import Contents, StepWriter

_SAVE_AFTER_THE_LOOP = "Call jt.save(step, state) once more, right after the loop."


class SaveArguments(NamedTuple):
    """The arguments of a `jt.save`."""

    step: int
    keep: int | None
    score: Any
    mode: str


class _Passed(NamedTuple):
    """A call that was not due, and how things stood at it."""

    call: SaveArguments
    snapshot: Snapshot
    generators: Callable[[], randomness.States]
    time: float


class Checkpointer:
    """Saves to and restores from one folder. Every rank makes the same calls in the same order.

    Args:
        shared: For a sweep's trial, the folder that the user named. It is read while `folder` is empty.

    Attributes:
        last_step: The last that this run saved or restored; -1 before that.
        has_gone_on: Whether it has had more to save than another job's checkpoint, which it restored.
    """

    def __init__(self, folder: Folder, job: JobContext | None, shared: Folder | None = None) -> None:
        self.folder = folder
        self.provenance = Provenance()
        self.last_step = -1
        self.has_gone_on = False
        self._shared = shared
        self._job = job
        self._leads = jax.process_index() == 0
        self._writer: StepWriter | None = None
        self._claim: Claim | None = None
        self._alarm: Alarm | None = None
        self._snapshots = Snapshots()
        self._passed: _Passed | None = None
        self._watch = GeneratorWatch()
        self._first_generators = randomness.copy_globals()
        self._restored_into: list[Leaf] | None = None
        self._damaged: list[int] = []  # Steps that the restore passed over.
        self._inherited: records.Inherited | None = None
        self._warned: set[str] = set()
        self._saves = 0
        self._has_been_called = False
        self._has_resumed = False
        self._is_taken = False

    def open(self, purpose: str) -> StepWriter:
        """Fail unless all ranks share the folder. Only the first call looks."""
        if self._writer is None:
            name = probing.check_shared(self.folder, purpose)
            self._writer = StepWriter(self.folder, self._job, f"save{name}", self._warn_once)
        return self._writer

    def take_over(self, purpose: str, fresh: bool) -> None:
        """Fail if another job saves here, and keep others out from now on."""
        self.open(purpose)
        if not self._is_taken:
            on_rank_0(purpose, lambda: self._claim_folder(fresh))
            self._is_taken = True

    def release(self) -> None:
        """The job is over. Other jobs may have the folder, once the last write has ended."""
        self._passed = None
        self._snapshots = Snapshots()
        self._stop_alarm()
        claim, self._claim = self._claim, None
        if claim and self._writer and self._writer.is_busy:
            threading.Thread(target=_release_after, args=(self._writer, claim), daemon=True).start()
        elif claim:
            claim.release()

    def restore(self, state: Any, choice: int | str | None = None, partial: bool = False) -> tuple[int, Any]:
        is_resume = choice is None and not partial
        entries = manifests.describe(leaves.flatten(state))
        if is_resume and not self._shared:
            self.open("jt.restore")
        self.wait()
        folder, steps = self._candidates(choice)
        if is_resume:
            self._restored_into = entries
            self._watch.look()
            reporting.resume(0, 0)  # From here on, the steps of reports are known to be this run's.
            randomness.begin_run()
        if not steps:
            if partial:
                self._warn_once("empty", f"There is no checkpoint in {folder}, so nothing was restored.")
            return 0, state
        wanted = loading.labels_of(state) if partial else None
        with excused(self._job, "restoring a checkpoint", manifests.size(entries)) as progress:
            damage = with_arguments(_damage, folder, wanted, progress)
            step, notice = integrity.newest_sound(folder, steps, damage)
            checkpoint = loading.SavedStep.for_this_rank(folder, step, entries)
            state = checkpoint.into(state, host=False, partial=partial, progress=progress)
        if notice:
            self._warn_once(
                notice, f"{notice} The next save removes what is damaged." if is_resume else notice
            )
        if self._job:
            self._job.emit(records.Checkpoint(step, "restored", str(folder)))
        inherited = resuming.tell(checkpoint, self._job, self.provenance if is_resume else None)
        if not partial:
            self._resume(checkpoint)
        if is_resume:
            self._inherited = inherited
        if is_resume and self._saves and self._job and self._leads:
            self._job.emit(records.Note(f"jt.restore returned step {step:,}, which this job had just saved."))
        if is_resume and folder is self.folder:
            self.last_step, self._damaged = step, [later for later in steps if later > step]
        return step, state

    def has_time_passed(self, seconds: float) -> bool:
        """Count a call, and say whether it is the one that the ranks have chosen for a save."""
        if self._alarm is None or self._alarm.seconds != seconds:
            self._stop_alarm()
            self._alarm = Alarm(seconds, self.open("jt.save").new_channel())
        return self._alarm.count_call()

    def pass_over(self, call: SaveArguments, state: Any) -> None:
        """Note a call that is not due."""
        if not self._has_been_called:
            self._has_been_called = True
            self.open("jt.save")
            manifests.describe(leaves.flatten(state))  # A leaf is refused now, and not hours later.
            self._watch.look()
        if self._job is None:
            return
        if self._job.nodes == 1 and self._writer:
            self._writer.raise_failure()
        self._passed = _Passed(call, self._snapshots.take(state), randomness.copy_globals(), time.time())

    @property
    def has_unsaved_call(self) -> bool:
        return self._passed is not None and self._passed.call.step > self.last_step

    def save(self, call: SaveArguments, state: Any) -> None:
        """Copy `state` to the host, and write it in the background."""
        self._passed = None
        self._stop_alarm()
        if not self._saves:
            self._watch.look()
        self._saves += 1
        self._has_been_called = True
        self._save(call, leaves.flatten(state), randomness.copy_globals(), reporting.next_step())

    def save_last_call(self) -> None:
        """Save the last call, if it was not due. The run has ended well."""
        if not self._passed or not self.has_unsaved_call:
            return
        (call, snapshot, generators, when), self._passed = self._passed, None
        self._note_progress(call.step)
        with snapshot.state() as state:
            flat = leaves.flatten(state)
            lost = next((leaves.label(path) for path, leaf in flat if leaves.is_deleted(leaf)), None)
            lost = lost or ("its score" if leaves.is_deleted(call.score) else None)
            if lost := next(filter(None, gather("jt.save", lost)), None):
                self._warn_once(
                    "last",
                    f"The last step, {call.step}, was not saved: {lost} was donated or deleted after the "
                    f"last jt.save. {_SAVE_AFTER_THE_LOOP}",
                )
                return
            self._save(call, flat, generators, reporting.next_step(when), may_refuse=False)
        if unkept := snapshot.unkept_labels():
            self._warn_once(
                "unkept",
                f"The checkpoint of step {call.step} has {', '.join(unkept[:3])} as it was when the run "
                "ended, since Refs and large NumPy arrays are not copied at every step. If it changed after "
                f"the last jt.save, that is too late. {_SAVE_AFTER_THE_LOOP}",
            )

    def wait(self) -> None:
        """Block until the last save is done. If it failed anywhere, every rank raises here."""
        if self._writer:
            self._writer.wait()

    def tell_if_idle(self) -> None:
        """The job has ended well with nothing new to save. Say so, if it resumed another's checkpoint."""
        if self._job and self._inherited:
            self._job.emit(replace(self._inherited, is_idle=True))

    def _save(
        self,
        call: SaveArguments,
        flat: list[tuple[leaves.Path, Any]],
        generators: Callable[[], randomness.States],
        next_report: int,
        may_refuse: bool = True,
    ) -> None:
        writer, entries = self.open("jt.save"), manifests.describe(flat)
        self._note_progress(call.step)
        steps, score = self._meet(call, entries)
        if steps and call.step <= steps[-1]:
            if call.step != steps[-1] or call.step != self.last_step:
                self._decline(call.step, steps, may_refuse)
            elif score:
                on_rank_0("jt.save", lambda: writer.add_score(call.step, score))
            return
        if self._restored_into and (differences := manifests.misfits(entries, self._restored_into)):
            self._warn_once(
                "misfit",
                "jt.save was given a different kind of state than jt.restore, so a restart could not "
                f"resume from it:\n{differences}",
            )
        values = [leaf for _, leaf in flat]
        arrays = host_copies.storable(entries, values)
        unsaved = self._watch.drawn(filter(randomness.is_generator, values))
        if self._has_resumed:
            self._warn_of_generators(unsaved)
        contents = Contents(
            entries, arrays, generators, self._first_generators, unsaved, next_report, score, self.provenance
        )
        self.last_step = call.step
        writer.start(call.step, contents, steps, call.keep)

    def _meet(self, call: SaveArguments, entries: list[Leaf]) -> tuple[list[int], scores.Score | None]:
        """Wait for all ranks. Gives each the same list of saved steps, and the same score."""
        self.wait()
        paths = zlib.crc32(repr([entry.path for entry in entries]).encode())
        listing = attempt(self._tidy) if self._leads else None
        replies = gather("jt.save", [call.step, len(entries), paths, scores.read_score(call.score), listing])
        asked, counts, forms, given, listings = (list(column) for column in zip(*replies, strict=True))
        if len(set(asked)) > 1:
            raise ValueError(f"The ranks gave jt.save different steps ({by_rank(asked)}). They must agree.")
        if len(set(forms)) > 1:
            raise ValueError(
                f"The ranks gave jt.save states with different leaves (counted on {by_rank(counts)}). "
                "The values may differ, but their paths must be the same."
            )
        return outcome(listings[0]), scores.agreed(given, call.mode)

    def _tidy(self) -> list[int]:
        if self._claim:
            self._claim.check_held()
        elif self._job is None:
            Claim(self.folder, Origin("")).check_free()
        while self._damaged:
            self.folder.remove(self._damaged.pop())
        return self.folder.remove_leftovers()

    def _decline(self, step: int, steps: list[int], may_refuse: bool) -> None:
        found = f"{self.folder} already holds step {steps[-1]}, so step {step} was not saved."
        advice = (
            "Count on from the step that jt.restore returns. For a new run, use --fresh or another storage."
        )
        is_retry = self._job is not None and self._job.attempt > 1
        if step not in steps and not is_retry and may_refuse:
            raise ValueError(f"{found} {advice}")
        self._warn_once("exists", f"{found} {advice}")

    def _candidates(self, choice: int | str | None) -> tuple[Folder, list[int]]:
        """The folder to restore from, and the steps to try there, from the last."""

        def look() -> tuple[bool, list[int]]:
            folder, steps = self.folder, self.folder.steps()
            if not steps and self._shared:
                folder, steps = self._shared, self._shared.steps()
            return folder is self.folder, loading.candidates(folder, steps, choice)

        is_own, steps = on_rank_0("jt.restore", look)
        return self.folder if is_own or not self._shared else self._shared, steps

    def _resume(self, checkpoint: loading.SavedStep) -> None:
        manifest = checkpoint.manifest
        next_reports = manifest.next_reports or [checkpoint.step]
        reporting.resume(checkpoint.step, next_reports[jax.process_index() % len(next_reports)])
        self._has_resumed = True
        self._warn_of_generators(manifest.unsaved_generators)
        states, left_out = checkpoint.generators()
        randomness.resume_globals(states)
        if left_out:
            self._warn_once(
                "globals",
                f"Step {checkpoint.step} was saved by {manifest.ranks} ranks, each with its own state of "
                f"{' and '.join(left_out)}. Those cannot be restored on {jax.process_count()}, so this "
                "run draws other numbers from here on.",
            )

    def _warn_of_generators(self, names: list[str]) -> None:
        if names:
            self._warn_once(
                "generators",
                f"The run draws random numbers from {name_variables(names)}, which its checkpoints do not "
                "hold. So the resumed run draws other numbers than an undisturbed one would. Make each "
                "generator a leaf of the state that jt.save and jt.restore get.",
            )

    def _note_progress(self, step: int) -> None:
        inherited = self._inherited
        if not inherited or inherited.folder != str(self.folder) or step > inherited.step:
            self.has_gone_on = True

    def _stop_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None

    def _claim_folder(self, fresh: bool) -> None:
        assert self._job
        claim = Claim(self.folder, self._job.origin)
        with excused(self._job, "looking whether another job uses the storage", 0) as progress:
            claim.take(progress)
        self._claim = claim
        if fresh:
            resuming.start_afresh(self.folder, self._job)

    def _warn_once(self, topic: str, message: str) -> None:
        if self._job is None:
            warnings.warn(message, stacklevel=4)
        elif self._leads and topic not in self._warned:
            self._warned.add(topic)
            self._job.emit(records.Warning(message))


def _damage(folder: Folder, wanted: set[str] | None, progress: integrity.Progress, step: int) -> str:
    """What is wrong with the step. Each rank reads a share of its files."""
    found = integrity.damage(folder, step, jax.process_index(), jax.process_count(), progress, wanted)
    return str(next(filter(None, gather("jt.restore", found)), ""))


def _release_after(writer: StepWriter, claim: Claim) -> None:
    writer.join()
    claim.release()
