"""Writes one step's checkpoint in the background, on all ranks together."""

import itertools
import threading
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ..protocol import records
from ..shipping import generators
from . import host_copies, integrity, leaves, manifests, rank_parts
from .agreement import gather
from .array_writers import writer_for
from .context import JobContext
from .folders import Folder
from .manifests import CheckpointManifest, Leaf
from .places import cause_of
from .probing import becomes_visible
from .provenance import Provenance
from .randomness import States
from .scores import Score, Scores
from .stall_excuses import excused

# Past the longest that NFS caches anything by default.
_RENAME_SECONDS = 90.0


@dataclass(frozen=True)
class Contents:
    """What one rank has to save.

    Attributes:
        arrays: By `Leaf.array`. A NumPy array is the rank's own copy, and a JAX array is shared by all.
        generators: Gives the global random generators. `first_generators` gives them as the run began.
    """

    entries: list[Leaf]
    arrays: dict[str, Any]
    generators: Callable[[], States]
    first_generators: Callable[[], States]
    unsaved_generators: list[str]
    next_report: int
    score: Score | None
    provenance: Provenance


class _PeerFailed(Exception):
    """Another rank could not write its part of a checkpoint."""


class StepWriter:
    """Writes to one folder, one step at a time.

    Args:
        channel: A name that all ranks have, and no other writer.
        warn: Takes a topic and a message.
    """

    def __init__(
        self, folder: Folder, job: JobContext | None, channel: str, warn: Callable[[str, str], None]
    ) -> None:
        self._folder = folder
        self._job = job
        self._channel = channel
        self._channels = itertools.count()
        self._warn = warn
        self._rank = jax.process_index()
        self._arrays: Any = None
        self._scores = Scores(folder)
        self._pending: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._step = 0
        self._size = 0  # The bytes of the last save.
        self._pieces = 0  # Of the work that follows the writing. It shows that a save gets on.

    @property
    def is_busy(self) -> bool:
        return self._pending is not None and self._pending.is_alive()

    def new_channel(self) -> str:
        return f"{self._channel}/{next(self._channels)}"

    def start(self, step: int, contents: Contents, earlier: list[int], keep: int | None) -> None:
        """Returns once the arrays are on the host. `earlier` are the steps that the folder has."""
        self._step, self._size = step, manifests.size(contents.entries)
        if self._arrays is None:
            with generators.unmoved_by_imports():
                self._arrays = writer_for(self._folder, self._exchange)
        arrays = {
            name: array
            for name, array in contents.arrays.items()
            if self._rank == 0 or isinstance(array, jax.Array)
        }
        # Orbax refuses an empty tree, which a state of only Python values would be.
        arrays = arrays or {"nothing": np.zeros(())}
        unstarted = host_copies.of(arrays)
        if unstarted is None:
            with self._excused():
                self._arrays.start(step, arrays)
        # No device array is held on to, so that the program can free or donate it.
        on_host = {name: array for name, array in contents.arrays.items() if isinstance(array, np.ndarray)}
        self._pending = threading.Thread(
            target=self._finish,
            args=(unstarted, replace(contents, arrays=on_host), [*earlier, step], keep),
            name="jaxtrain-checkpoint",
            daemon=True,
        )
        self._pending.start()

    def add_score(self, step: int, score: Score) -> None:
        self._folder.commit(step, replace(self._folder.manifest(step), score=score[0], mode=score[1]))
        self._scores.note(step, score)

    def join(self) -> None:
        if self._pending:
            self._pending.join()

    def wait(self) -> None:
        """Block until the last save is done. If it failed anywhere, every rank raises here."""
        if self.is_busy:
            with self._excused():
                self.join()
        self.raise_failure()

    def raise_failure(self) -> None:
        """Ranks learn of it at different moments, so only a lone process may call this without `wait`."""
        if (failure := self._failure) is not None:
            self._failure = None
            raise OSError(
                f"The checkpoint of step {self._step} could not be written to {self._folder}. "
                f"Earlier ones are intact. The cause: {cause_of(failure)}"
            ) from failure

    def _finish(self, unstarted: Any, contents: Contents, steps: list[int], keep: int | None) -> None:
        try:
            if unstarted:
                self._arrays.start(self._step, host_copies.rebuilt(unstarted))
        except BaseException as error:  # The peers may wait inside Orbax, where they cannot be told.
            self._failure = error
            return
        try:
            self._arrays.finish()
            replies = self._exchange(self._write_own_part(contents))
            if self._rank == 0:
                self._folder.commit(self._step, _manifest(contents, replies))
                self._scores.note(self._step, contents.score)
                if self._job:
                    self._job.emit(records.Checkpoint(self._step, "saved", str(self._folder)))
            self._exchange()
        except BaseException as error:
            self._give_up(error)
            return
        try:
            for old in self._scores.stale(steps, keep) if self._rank == 0 else ():
                self._folder.remove(old)
                self._count_piece()
        except Exception as error:
            self._warn("removal", f"An old checkpoint could not be removed: {error}")

    def _write_own_part(self, contents: Contents) -> dict[str, Any]:
        """Returns what the manifest needs to know of this rank."""
        folder, step, rank = self._folder, self._step, self._rank
        own = self._differing(contents)
        # Rank 0 has only just given the folder its name.
        if not becomes_visible(folder, folder.name(step), _RENAME_SECONDS):
            raise OSError(f"{folder.where(step)} stays hidden from rank {rank}")
        states, first = contents.generators(), contents.first_generators()
        rank_parts.write(folder, step, rank, rank_parts.RankPart(states, own, contents.arrays))
        share = [entry.array for entry in contents.entries if entry.array][rank :: jax.process_count()]
        return {
            "files": integrity.digests(folder, step, rank, self._count_piece),
            "sums": integrity.array_sums(folder, step, share, self._count_piece),
            "own": [leaves.label(entry.path) for entry in own],
            "generators": {name: zlib.crc32(repr(state).encode()) for name, state in states.items()},
            "drawn": [name for name in states if states[name] != first.get(name)],
            "unsaved": contents.unsaved_generators,
            "next_report": contents.next_report,
        }

    def _differing(self, contents: Contents) -> list[Leaf]:
        """The leaves in which this rank differs from rank 0."""
        if jax.process_count() == 1:
            return []
        sums = [rank_parts.checksum(e, contents.arrays.get(e.array or "")) for e in contents.entries]
        firsts = self._exchange(sums if self._rank == 0 else None)[0]
        return [
            entry
            for entry, ours, theirs in zip(contents.entries, sums, firsts, strict=True)
            if ours != theirs and (entry.array is None or entry.array in contents.arrays)
        ]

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
            if self._rank == 0:
                with suppress(OSError):  # The next save tries again.
                    self._folder.remove_leftovers()
        finally:
            self._failure = error

    def _count_piece(self) -> None:
        self._pieces += 1

    def _excused(self) -> AbstractContextManager[Any]:
        def measure() -> int:
            return self._pieces + integrity.amount_written(self._folder, self._step)

        return excused(self._job, "saving a checkpoint", self._size, measure)


def _manifest(contents: Contents, replies: list[dict[str, Any]]) -> CheckpointManifest:
    def union(key: str) -> list[str]:
        return list(dict.fromkeys(name for reply in replies for name in reply[key]))

    differing = [
        name for name in union("generators") if len({r["generators"].get(name) for r in replies}) > 1
    ]
    score, mode = contents.score or (None, "min")
    return CheckpointManifest(
        contents.entries,
        files={name: digest for reply in replies for name, digest in reply["files"].items()},
        sums={name: total for reply in replies for name, total in reply["sums"].items()},
        next_reports=[reply["next_report"] for reply in replies],
        ranks=len(replies),
        own_leaves=union("own"),
        own_generators=differing,
        drawn_generators=union("drawn"),
        unsaved_generators=union("unsaved"),
        score=score,
        mode=mode,
        writer=contents.provenance,
    )
