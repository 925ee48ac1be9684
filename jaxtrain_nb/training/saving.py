"""One run's checkpoints, as all of its ranks write them together."""

import secrets
import threading
import time
import warnings
import zlib
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from ..protocol import records
from . import integrity, leaves, manifests, reporting
from .agreement import by_rank, gather
from .array_writers import writer_for
from .context import JobContext
from .folders import Folder
from .loading import load_into
from .manifests import Leaf
from .places import cause_of
from .stall_excuses import excused

# A network file system can take a moment to show one node what another wrote.
_VISIBILITY_SECONDS = 5.0
# Past the longest that NFS caches anything by default.
_RENAME_SECONDS = 90.0


class _PeerFailed(Exception):
    """Another rank could not write its part of a checkpoint."""


class Checkpointer:
    """Saves to and restores from one folder. Every rank makes the same calls in the same order."""

    def __init__(self, folder: Folder, job: JobContext | None) -> None:
        self.folder = folder
        self._job = job
        self._leads = jax.process_index() == 0
        self._writer: Any = None
        self._pending: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._own_step: int | None = None  # The last that this run saved or restored.
        self._restored_into: list[Leaf] | None = None
        self._warned: set[str] = set()
        self._is_checked = False
        self._is_first_save = True
        self._damaged: list[int] = []  # Steps that the restore passed over.
        self._channel = ""  # For the exchanges of the thread that finishes a save.
        self._size = 0  # The bytes of the last save.
        self._pieces = 0  # Of the work that follows the writing. It shows that a save gets on.

    def restore(self, state: Any) -> tuple[int, Any]:
        self._restored_into = manifests.describe(leaves.flatten(state))
        steps = self._meet("jt.restore", None)
        if not steps:
            return 0, state
        with excused(self._job, "restoring a checkpoint", manifests.size(self._restored_into)) as progress:
            step, notice = integrity.newest_sound(self.folder, steps, partial(self._damage, progress))
            if notice:
                self._warn_once(notice, f"{notice} The next save removes what is damaged.")
            state = load_into(state, self.folder, step, host=False, progress=progress)
            next_reports = self.folder.manifest(step).next_reports or [step]
        self._own_step, self._damaged = step, [later for later in steps if later > step]
        self._emit(records.Checkpoint(step, "restored"))
        reporting.resume(step, next_reports[jax.process_index() % len(next_reports)])
        return step, state

    def _damage(self, progress: integrity.Progress, step: int) -> str:
        """What is wrong with the step. Each rank reads a share of its files."""
        found = integrity.damage(self.folder, step, jax.process_index(), jax.process_count(), progress)
        return str(next(filter(None, gather("jt.restore", found)), ""))

    def save(self, step: int, state: Any, keep: int | None) -> None:
        """Copy `state` to the host, and write it in the background."""
        flat = leaves.flatten(state)
        entries = manifests.describe(flat)
        steps = self._meet("jt.save", step)
        if self._is_first_save:
            self._is_first_save = False
            self._compare_copies(entries, [leaf for _, leaf in flat])
        if steps and step <= steps[-1]:
            self._decline(step, steps)
            return
        if self._restored_into and (differences := manifests.misfits(entries, self._restored_into)):
            self._warn_once(
                "misfit",
                "jt.save was given a different kind of state than jt.restore, so a restart could not "
                f"resume from it:\n{differences}",
            )
        arrays = {
            entry.array: _storable(entry, leaf)
            for entry, (_, leaf) in zip(entries, flat, strict=True)
            if entry.array is not None
        }
        next_report = reporting.next_step()
        self._own_step, self._size = step, manifests.size(entries)
        with self._excused():
            self._writer = self._writer or writer_for(self.folder, self._exchange)
            # Orbax refuses an empty tree, which a state of only Python values would be.
            self._writer.start(step, arrays or {"nothing": np.zeros(())})
        stale = [] if keep is None else [*steps, step][:-keep]
        self._pending = threading.Thread(
            target=self._finish,
            args=(step, entries, next_report, stale),
            name="jaxtrain-checkpoint",
            daemon=True,
        )
        self._pending.start()

    def wait(self) -> None:
        """Block until the last save is done. If it failed anywhere, every rank raises here."""
        if self._pending is not None and self._pending.is_alive():
            with self._excused():
                self._pending.join()
        self.raise_failure()

    def raise_failure(self) -> None:
        """Ranks learn of it at different moments, so only a lone process may call this without `wait`."""
        failure, self._failure = self._failure, None
        if failure is not None:
            raise OSError(
                f"The checkpoint of step {self._own_step} could not be written to {self.folder}. "
                f"Earlier ones are intact. The cause: {cause_of(failure)}"
            ) from failure

    def _meet(self, purpose: str, step: int | None) -> list[int]:
        """Wait for all ranks, and give each the same list of saved steps."""
        self.wait()
        self.check_shared(purpose)
        if self._leads and step is not None:
            while self._damaged:
                self.folder.remove(self._damaged.pop())
            self.folder.remove_leftovers()
        replies = gather(purpose, [step, self.folder.steps() if self._leads else None])
        asked = [reply[0] for reply in replies]
        if len(set(asked)) > 1:
            raise ValueError(f"The ranks gave jt.save different steps ({by_rank(asked)}). They must agree.")
        return list(replies[0][1])

    def check_shared(self, purpose: str) -> None:
        """Fail unless every rank sees what rank 0 writes here. Only the first call looks."""
        if self._is_checked:
            return
        name, problem = f".jt-probe-{secrets.token_hex(8)}", None
        if self._leads:
            try:
                self.folder.place.write(name, b"probe")
            except OSError as error:
                problem = str(error)
        name, problem = gather(purpose, [name, problem])[0]
        if problem:
            raise OSError(
                f"Checkpoints cannot be written to {self.folder} ({problem}). {_remedy(self.folder)}"
            )
        visible = _becomes_visible(self.folder, name)
        blind = [str(rank) for rank, sees in enumerate(gather(purpose, visible)) if not sees]
        if self._leads:
            self.folder.place.remove(name)
        if blind:
            raise OSError(
                f"The ranks do not share {self.folder}: rank {', '.join(blind)} cannot see a file that "
                "rank 0 wrote there. Point --storage at a bucket, or at a folder on a volume that every "
                "node mounts (--volume CLAIM:PATH)."
            )
        self._is_checked, self._channel = True, f"save{name}"

    def _compare_copies(self, entries: list[Leaf], values: list[Any]) -> None:
        """Warn of leaves that each rank holds for itself and that differ, such as its own PRNG key."""
        if jax.process_count() == 1:
            return
        sums = gather("jt.save", [_checksum(*pair) for pair in zip(entries, values, strict=True)])
        if len({len(theirs) for theirs in sums}) > 1:
            counts = by_rank(len(theirs) for theirs in sums)
            raise ValueError(f"The ranks gave jt.save states with different numbers of leaves ({counts}).")
        differing = [entry for entry, *each in zip(entries, *sums, strict=True) if len(set(each)) > 1]
        if differing:
            more = f" and {len(differing) - 1} more" if len(differing) > 1 else ""
            self._warn_once(
                "copies",
                f"The ranks hold different values of {leaves.label(differing[0].path)}{more}. Only rank "
                "0's is saved, and every rank gets that one back from jt.restore.",
            )

    def _decline(self, step: int, steps: list[int]) -> None:
        if step == steps[-1] == self._own_step:
            return
        found = f"{self.folder} already holds step {steps[-1]}, so step {step} was not saved."
        advice = "Count on from the step that jt.restore returns, or use another storage for a new run."
        is_retry = self._job is not None and self._job.attempt > 1
        if step not in steps and not is_retry:
            raise ValueError(f"{found} {advice}")
        self._warn_once("exists", f"{found} {advice}")

    def _finish(self, step: int, entries: list[Leaf], next_report: int, stale: list[int]) -> None:
        try:
            self._writer.finish()
            replies = self._exchange([self._own_digests(step), next_report])
            if self._leads:
                files = {name: digest for theirs, _ in replies for name, digest in theirs.items()}
                self.folder.commit(step, manifests.Manifest(entries, files, [reply[1] for reply in replies]))
                self._emit(records.Checkpoint(step, "saved"))
            self._exchange()
        except BaseException as error:
            self._give_up(error)
            return
        try:
            for old in stale if self._leads else ():
                self.folder.remove(old)
                self._count_piece()
        except Exception as error:
            self._warn_once("removal", f"An old checkpoint could not be removed: {error}")

    def _exchange(self, value: Any = None) -> list[Any]:
        """Every rank's value, among the threads that finish a save."""
        replies = gather("jt.save", {"value": value}, channel=self._channel)
        for rank, reply in enumerate(replies):
            if "error" in reply:
                raise _PeerFailed(f"rank {rank} met this: {reply['error']}")
        return [reply["value"] for reply in replies]

    def _give_up(self, error: BaseException) -> None:
        """Tell the peers at their next exchange, and free the room that the unfinished step takes."""
        try:
            if not isinstance(error, _PeerFailed):
                gather("jt.save", {"error": cause_of(error)}, channel=self._channel)
            if self._leads:
                with suppress(OSError):  # The next save tries again.
                    self.folder.remove_leftovers()
        finally:
            self._failure = error

    def _own_digests(self, step: int) -> dict[str, str]:
        # Rank 0 has only just given the folder its name.
        if not _becomes_visible(self.folder, self.folder.name(step), _RENAME_SECONDS):
            raise OSError(f"{self.folder.where(step)} stays hidden from rank {jax.process_index()}")
        return integrity.digests(self.folder, step, jax.process_index(), self._count_piece)

    def _count_piece(self) -> None:
        self._pieces += 1

    def _excused(self) -> AbstractContextManager[Any]:
        def measure() -> int:
            return self._pieces + integrity.amount_written(self.folder, self._own_step or 0)

        return excused(self._job, "saving a checkpoint", self._size, measure)

    def _emit(self, record: records.Record) -> None:
        if self._job is not None:
            self._job.emit(record)

    def _warn_once(self, topic: str, message: str) -> None:
        if self._job is None:
            warnings.warn(message, stacklevel=4)
        elif self._leads and topic not in self._warned:
            self._warned.add(topic)
            self._job.emit(records.Warning(message))


def _remedy(folder: Folder) -> str:
    if folder.place.scheme == "file":
        return "Change --storage."
    return (
        "The bucket must exist, and the ranks need credentials that may list, read, write and delete in it."
    )


def _becomes_visible(folder: Folder, name: str, patience: float = _VISIBILITY_SECONDS) -> bool:
    deadline = time.monotonic() + patience
    while not (visible := folder.place.exists(name)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return visible


def _checksum(entry: Leaf, leaf: Any) -> int:
    if entry.array is None:
        return zlib.crc32(repr(entry.value).encode())
    if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
        return 0
    return zlib.crc32(_storable(entry, leaf).tobytes())


def _storable(entry: Leaf, leaf: Any) -> Any:
    if isinstance(leaf, jax.ShapeDtypeStruct | jax.core.Tracer):
        raise TypeError(
            f"{leaves.label(entry.path)} has a shape but no values. Call jt.save outside jit, on real arrays."
        )
    if entry.kind == "key":
        leaf = jax.random.key_data(leaf)
    if isinstance(leaf, jax.Array) and (jax.process_count() == 1 or not leaf.is_fully_addressable):
        return leaf
    # Each rank has a copy of its own, and Orbax writes rank 0's.
    return np.array(leaf)
