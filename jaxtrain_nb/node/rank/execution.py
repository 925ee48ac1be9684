"""One attempt on one rank: connect JAX, load the program, run it, store its result.

Nothing here needs the main thread or a process of its own, so it also runs inside a Ray actor.
"""

import hashlib
import os
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ...compat import python_private
from ...protocol import records
from ...protocol.errors import SetupError
from ...protocol.origins import Origin
from ...protocol.requests import Answer, Attending
from ...protocol.settings import Placement, Settings
from ...protocol.typed import Tagged
from ...training import context, reporting
from ..versions import installed_versions, mismatch
from . import compile_cache, connection, display, empty_listings, finalizers, trial_folder, tuning, usage
from .changes import Changes
from .checks import hooks
from .debugger import Debugger
from .speed import activity, recompiles
from .tracebacks import describe_failure, describe_stack

if TYPE_CHECKING:
    from ...shipping.program import Program
    from .checks.watch import Watch
    from .children import ChildReports

Outcome = Literal["done", "failed", "preempted"]
_FLUSH_INTERVAL = 0.2
# Between a session's cells, only a thread that one of them left running can report.
_IDLE_INTERVAL = 2.0


class Execution:
    """Runs the user's program on this rank.

    `run` is called on the thread that is to run the user's code; the rest from any other.

    Args:
        emit: Hands the supervisor a record or a message.
        keep: Makes the file at `placement.output(name)` a blob that the notebook can fetch.
    """

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        attempt: int,
        emit: Callable[[Tagged], None],
        keep: Callable[[str], None],
    ) -> None:
        self._settings = settings
        self._placement = placement
        self._emit = emit
        self._keep = keep
        self._context = context.JobContext(
            placement.rank, settings.nodes, attempt, settings.storage, self._on_record, self._set_busy
        )
        unnamed = Origin(hashlib.sha256(settings.token.encode()).hexdigest()[:16])
        self._context.origin = self._origin = Origin.read(Path(placement.bundle)) or unnamed
        self._reporter = reporting.Reporter(self._on_record)
        self._changes = Changes(settings, placement, emit, keep)
        self._debugger = Debugger(emit, settings.attended)
        self._watch: Watch | None = None
        self._children: ChildReports | None = None
        self._thread: int | None = None
        self._busy: str | None = "starting"
        self._over = threading.Event()
        self._at_work = threading.Event()
        self._at_work.set()
        self._outcome: Outcome | None = None
        self._reported = 0

    @property
    def thread(self) -> int | None:
        """The one that runs the user's code, while it does."""
        return None if self._outcome else self._thread

    def run(self, port: int, own_process: bool) -> Outcome:
        """Run to an outcome. A failure is written as a record, not raised.

        In a process of its own, the code's threads are joined and its exit handlers run.
        """
        self._thread = threading.get_ident()
        try:
            self._outcome = self._run(port, own_process)
        except BaseException as error:
            failure = self._describe(error)
            if self._settings.pdb and failure.cause == "exception" and not failure.consequence:
                self._debugger.post_mortem(error, error.__traceback__)
            if self._watch:
                self._watch.stop()
            self._context.end()
            self._changes.end(cleanly=False)
            self._emit(failure)
            self._outcome = "failed"
        finally:
            self._over.set()
        if self._outcome == "done":
            self._emit(records.Phase("done"))
        return self._outcome

    def obey(self, order: Tagged) -> None:
        if isinstance(order, Answer | Attending):
            self._debugger.hear(order)

    def flush(self, wait: bool = False) -> None:
        if self._children:
            self._children.collect()
        self._reporter.flush(wait=wait)

    def halt(self, final: bool) -> None:
        """This process is about to be killed; with no attempt to follow, if `final`."""
        self.flush()
        if final:
            self._changes.halt()

    def stack(self) -> records.Stack:
        frame = sys._current_frames().get(self._thread or 0)
        if self._outcome or frame is None:
            return records.Stack("finished", "This rank's code has finished.")
        stack = describe_stack(frame)
        if busy := "debugging" if self._debugger.is_waiting else self._busy or stack.busy:
            return replace(stack, busy=busy)
        if not self._watch:
            activity.calls.await_next()
        return replace(stack, doing=activity.doing(frame), calls=activity.calls.count)

    def preempt(self) -> bool:
        """Give the program the chance to save. Returns False if it does not use checkpoints."""
        for callback in list(self._context.on_preemption):
            threading.Thread(target=callback, name="jaxtrain-preemption", daemon=True).start()
        return bool(self._context.on_preemption)

    def _set_busy(self, reason: str | None) -> None:
        self._busy = reason

    def _on_record(self, record: records.Record) -> None:
        if isinstance(record, records.Checkpoint):
            self.flush()
        elif isinstance(record, records.Metrics):
            self._reported += len(record.rows)
            if self._watch:
                self._watch.note_metrics()
        self._emit(record)

    def _describe(self, error: BaseException) -> records.Failure:
        failure = describe_failure(self._watch.explain(error) if self._watch else error)
        self.flush()
        return failure

    def _set_up(self, port: int) -> None:
        from . import children

        self._connect(port)
        context.activate(self._context)
        reporting.activate(self._reporter)
        display.install(self._emit)
        self._debugger.install(bool(self._settings.session) or "pdb" in self._settings.imports)
        children.allow_spawning()
        child_reports = children.ChildReports(self._placement.output("child-reports"))
        child_reports.open()
        self._children = child_reports
        threading.Thread(target=self._keep_reporting, name="jaxtrain-reports", daemon=True).start()

    def _start_checks(self) -> None:
        from .checks.watch import Watch

        recompiles.watch(self._emit, lambda: self._reported + len(self._reporter.pending))
        if self._settings.nodes > 1:
            self._watch = Watch(self._settings, self._placement, self._emit)
            self._watch.start()

    def _run(self, port: int, own_process: bool) -> Outcome:
        from ...shipping import program, results
        from . import children

        self._set_up(port)
        self._emit(records.Phase("loading"))
        if self._origin.tree:
            own = replace(self._placement, cwd=trial_folder.enter(self._origin.tree, self._placement.cwd))
            self._changes = Changes(replace(self._settings, keep_files=True), own, self._emit, self._keep)
        try:
            loaded = program.load(Path(self._placement.bundle))
        except program.LoadError as error:
            raise SetupError(f"could not load the job: {error}") from error.__cause__
        self._changes.begin(loaded)
        if self._settings.keep_files:
            empty_listings.watch(loaded.manifest.get("stayed_behind", []), self._placement.cwd, self._emit)
        self._note_inputs(loaded, Path(self._placement.bundle, "files").absolute())
        self._start_checks()
        variables = vars(sys.modules["__main__"])
        self._emit(records.Phase("running"))
        self._busy = None
        value, preempted = None, False
        with display.showing(loaded.manifest, self._placement.output("ipython")):
            try:
                value = children.in_parent_only(loaded.run)
            except context.Preempted:
                preempted = True
            except SystemExit as stop:
                if stop.code not in (0, None):
                    raise
            for callback in list(self._context.on_return):
                callback()
            self._context.end()
            self.flush(wait=True)
            display.show_last_value(value, loaded.manifest, connection.rank())
            display.show_figures()
        if preempted:
            return "preempted"
        try:
            results.write_result(value, self._placement.output("result"))
        except results.ResultError as error:
            raise SetupError(f"returned a result that cannot travel: {error}", cause="result") from None
        self._keep("result")
        if self._watch:
            self._watch.finish({"result": value, **variables})
        if own_process:
            python_private.join_threads()
        # Exit handlers and finalizers spoil values, and complete files.
        self._changes.end(cleanly=True, before_files=lambda: finalizers.run(variables, own_process))
        self.flush(wait=True)
        return "done"

    def _note_inputs(self, loaded: "Program", files: Path) -> None:
        """A session's cell also reads variables that the ranks have already."""
        values, delivery = loaded.manifest["values"], loaded.manifest.get("delivery", {})
        read = {*delivery.get("mentions", ())} - {*delivery.get("rebinds", ())}
        read.update(name for key, name in values if key is None)
        labels = {key: "the function" if key == "function" else name for key, name in values}
        arguments = {labels[key]: value for key, value in loaded._values.items()}
        existing = frozenset(loaded.namespace)
        self._context.inputs = context.Inputs(existing & read, existing, arguments, files)

    def _connect(self, port: int) -> None:
        settings, placement = self._settings, self._placement
        self._emit(records.Phase("connecting"))
        versions = installed_versions(settings.versions)
        if placement.rank == 0 and (warning := mismatch(settings.versions, versions)):
            self._emit(records.Warning(warning))
        tuning.tune(settings, placement)
        compile_cache.enable(settings, placement)
        devices = connection.connect(settings, placement, port)
        hooks.check(settings, placement, self._emit)
        self._emit(records.Ready(socket.gethostname(), os.getpid(), devices, versions, connection.rank()))

    def _keep_reporting(self) -> None:
        meter = usage.Meter()
        while not self._over.wait(_FLUSH_INTERVAL):
            self._at_work.wait(_IDLE_INTERVAL)
            self.flush()
            if meter.due():
                self._emit(meter.read())
