"""When a rank looks at what has changed, how much of it is kept, and what it tells the notebook."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ....protocol import kept, records
from ....protocol.errors import SetupError
from ....protocol.settings import Placement, Settings
from ....protocol.typed import Tagged
from ....shipping import library_settings, references
from ....shipping.sync import comparing, garbage, pulls
from ....shipping.sync.settings import SharedSettings
from ....shipping.sync.table import Table
from ... import messages
from .. import connection
from . import files
from .clashes import Clashes, is_scratch
from .freezing import CellFreezer

if TYPE_CHECKING:
    from ....shipping.program import Program

_log = logging.getLogger(__name__)
_MOST_NAMES = 300
_FILES_IN_A_RECORD = 100
_RELEASE_INTERVAL = 1.0


class Changes:
    """Keeps the variables and files that a cell has changed, for a pull."""

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        emit: Callable[[Tagged], None],
        keep: Callable[[str], None],
    ) -> None:
        self._settings = settings
        self._placement = placement
        self._emit = emit
        self._keep = keep
        self._lock = threading.Lock()
        self._over = threading.Event()
        self._is_halted = False
        self._program: Program | None = None
        self._library_settings: SharedSettings | None = None
        self._freezer: CellFreezer | None = None
        self._clashes: Clashes | None = None
        self._before: dict[str, files.Stamp] | None = None

    def begin(self, program: "Program", cell: str = "") -> None:
        """The program is loaded, and none of it has run. Of a session's `cell`, only files are followed."""
        settings, placement = self._settings, self._placement
        self._thread, self._folder = threading.get_ident(), Path(placement.cwd).resolve()
        ours = (placement.workdir, placement.cache, placement.bundle, settings.storage)
        self._ours = [Path(each).resolve() for each in ours if each]
        with self._lock:
            with _logged("The files that the job writes are not followed"):
                self._clashes = Clashes(
                    connection.rank(), self._folder, self._ours, self._emit, placement.shared_cwd
                )
                if settings.nodes > 1:
                    self._clashes.watch(cell)
                if settings.keep_files:
                    self._before = files.scan(self._folder, self._ours)
            if program.is_cell and not cell:
                with _logged("What the cell changes is not followed"):
                    self._freezer = CellFreezer(program.namespace)
                    self._library_settings = SharedSettings(library_settings.read())
                    threading.Thread(target=self._release, name="jaxtrain-garbage", daemon=True).start()
            self._program = program
        if (program.is_cell and not cell) or settings.keep_files:
            # Only enough to begin: a worker whose threads cannot run must not hold up a failure.
            self._emit(messages.Keeping(5 if settings.pull else 1))

    def halt(self) -> None:
        """From another thread: the job is ending under the code, which may not even have begun."""
        self._is_halted = True
        self.end(cleanly=False)

    def end(self, cleanly: bool, before_files: Callable[[], None] = lambda: None) -> None:
        """The code has returned, raised or been halted."""
        if self._freezer:
            self._freezer.note_end()
        with self._lock:
            program, self._program = self._program, None
            self._over.set()
            if program:
                self._emit(messages.Keeping(100 if self._settings.pull else 20))
                with _logged("What the cell changed was not kept"):
                    self._keep_variables(program, cleanly)
            if program and self._library_settings:
                program.table.close()
            before_files()
            if program and self._before is not None:
                with _logged("The job's files were not kept"):
                    self._keep_files(self._before, cleanly)
            if program and self._is_halted:  # No further `Flush` comes, whose answer would end the wait.
                self._emit(messages.Flushed())

    def _release(self) -> None:
        """Let go of what the cell drops, such as the first weights."""
        pause = _RELEASE_INTERVAL
        while not self._over.wait(pause):
            with self._lock:
                if self._program:
                    garbage.collect(thorough=True)
            pause *= 2

    def _allowance(self, cleanly: bool, pull: bool) -> pulls.Allowance:
        names = self._settings.pull_names if pull else []
        most = math.inf if pull and not names else kept.VALUE_BYTES
        failed_here = not cleanly and threading.get_ident() == self._thread
        # Most often the other ranks hold what rank 0 does, so they share one allowance.
        leads = connection.rank() == 0 or failed_here
        own = most if leads else kept.VALUE_BYTES / (self._settings.nodes - 1)
        # After a failure, work that waits for the failed rank never ends.
        patience = (600 if pull else 60) if cleanly else (2 if pull else 0.1)
        return pulls.Allowance(own, most, patience, names, leads)

    def _keep_variables(self, program: "Program", cleanly: bool) -> None:
        if not program.is_cell and not self._settings.session:
            self._emit(records.Changed(from_cell=False))
        if not self._library_settings or not self._freezer:
            return
        self._freezer.stop(1 if self._settings.pull else 0.02)
        with Table.at_work():
            outcome = self._write(program, self._library_settings, cleanly)
        known, namespace = program.notebook_names, program.namespace
        for name in sorted(outcome.left, key=lambda name: name not in known)[:_MOST_NAMES]:
            why = "size" if name in outcome.too_large else "unfinished" if name in outcome.unfinished else ""
            self._emit(records.LeftBehind(name, outcome.left[name][:600], why))
        # An import that the notebook has made too is no news.
        news = [name for name in outcome.changed if not references.is_imported(namespace.get(name))]
        digests = {}
        if not cleanly and self._settings.nodes > 1:
            stored = [name for name in news if name not in outcome.too_large][:_MOST_NAMES]
            digests = comparing.digests(namespace, stored, may_compute=False)
        self._emit(records.Changed([name for name in news if name in known][:_MOST_NAMES], digests=digests))

    def _write(self, program: "Program", settings: SharedSettings, cleanly: bool) -> pulls.Outcome:
        """If the backend refuses all that --pull asks for, the small values still go."""
        delivery = program.manifest.get("delivery", {})
        changed_settings = settings.changes("", pulls.is_pulled_setting)
        if threading.get_ident() != self._thread:  # Only the generators are the same for all threads.
            changed_settings = {
                name: each for name, each in changed_settings.items() if name.endswith(":generator")
            }
        deleted = program.manifest.get("surely_deletes", ()) if cleanly else ()
        problem = None
        for pull in dict.fromkeys([self._settings.pull, False]):
            writer = pulls.everything_changed(
                program.table,
                self._allowance(cleanly, pull),
                delivery,
                program.notebook_names,
                deleted,
            )
            outputs = map(self._placement.output, (kept.VALUES, kept.SHARDS))
            try:
                for path in writer.write(*outputs, settings=changed_settings, delivery=delivery):
                    self._keep(path.name)
                break
            except (SetupError, OSError) as error:
                problem = f"was not kept: this rank {error}" if isinstance(error, SetupError) else str(error)
        else:
            writer.outcome.too_large += [n for n in writer.outcome.changed if n not in writer.outcome.left]
        outcome = writer.outcome
        if problem:
            outcome.left |= {name: f"`{name}` {problem}." for name in outcome.too_large}
            outcome.too_large.clear()
        return outcome

    def _keep_files(self, before: dict[str, files.Stamp], cleanly: bool) -> None:
        assert self._clashes
        now = files.scan(self._folder, self._ours)
        written = {name: stamp for name, stamp in now.items() if stamp != before.get(name)}
        if not written:
            return
        packed: set[str] = set()
        limits = [kept.PULLED_FILE_BYTES, kept.FILE_BYTES] if self._settings.pull else [kept.FILE_BYTES]
        for room in limits:
            with _logged("The job's files were not kept"):
                fitting = files.pack(self._folder, written, room, self._placement.output(kept.FILES))
                self._keep(kept.FILES)
                packed = fitting
                break
        listed = [
            records.WrittenFile(name, size, modified / 1e9, name in packed, name in self._clashes.opened)
            for name, (size, modified, _) in sorted(written.items(), key=lambda item: item[0] not in packed)
        ][: 2 * files.MOST_FILES]
        for start in range(0, len(listed), _FILES_IN_A_RECORD):
            self._emit(records.Wrote(listed[start : start + _FILES_IN_A_RECORD], self._clashes.place))
        if cleanly and self._settings.nodes > 1:  # Otherwise the coordinator may be gone.
            for name in sorted(name for name in written if not is_scratch(Path(name))):
                self._clashes.claim(name, seen_opening=False)


@contextmanager
def _logged(loss: str) -> Iterator[None]:
    """Nothing that goes wrong here may fail a job that has trained."""
    try:
        yield
    except Exception:
        _log.warning("jaxtrain: %s.", loss, exc_info=True)
