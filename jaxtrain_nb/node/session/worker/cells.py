"""Takes a session's cells one after another, and tells the leader how each stands."""

import builtins
import json
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax

from ....protocol import blobs, kept, records
from ....protocol.errors import SetupError
from ....protocol.manifest import Manifest
from ....protocol.origins import Origin
from ....protocol.requests import LinkNews, RunCell, Task
from ....protocol.typed import Tagged
from ....shipping import library_settings, program, results
from ....training import context, reporting, sharding
from ... import messages
from ...rank import children, display, finalizers, outputs
from ...rank.changes import Changes
from ...rank.execution import Execution, Outcome
from .. import cell_messages
from . import arrivals, inspecting, pulling
from .cell_control import CellControl, Halted
from .devices import Devices
from .handover import Handover
from .installs import Installs
from .variables import Variables


@dataclass
class _Turn:
    cell: RunCell
    control: CellControl
    # The cell's manifest, once it is loaded and until its effects are noted.
    manifest: Manifest | None = None
    # Set once the variables are no longer being restored or received.
    loaded: threading.Event = field(default_factory=threading.Event)
    code_ended: threading.Event = field(default_factory=threading.Event)

    @property
    def news(self) -> LinkNews:
        assert self.cell.link
        return self.cell.link


class Cells(Execution):
    """The execution of a session: one turn after another in the same process."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._variables = Variables(self._emit, self._placement.output(kept.REPLACED))
        self._turns: queue.SimpleQueue[_Turn] = queue.SimpleQueue()
        self._turn: _Turn | None = None
        self._error: BaseException | None = None
        self._installs = Installs(self._placement, self._emit)
        self._handover = Handover(
            self._settings, self._placement, self._variables, self._installs, self._emit
        )

    @property
    def thread(self) -> int | None:
        return self._thread if self._turn and not self._turn.code_ended.is_set() else None

    def obey(self, order: Tagged) -> None:
        turn = self._turn
        match order:
            case RunCell():
                has_peers = self._settings.nodes > 1
                self._turn = _Turn(
                    order, CellControl(order.cell, self._variables.namespace, has_peers, self._emit)
                )
                self._debugger.begin_cell(order.attended)
                if self._handover.saved:  # The main thread may be stuck in a collective.
                    _aside(self._answer_aside, self._turn)
                else:
                    self._turns.put(self._turn)
            case cell_messages.Pack():
                _aside(lambda: self._emit(self._handover.pack(order.seconds)))
            case cell_messages.Settle() if turn:
                turn.control.close()
                _aside(self._settle, turn, order)
            case cell_messages.AboutCell() if turn and order.cell == turn.cell.cell:
                if isinstance(order, cell_messages.Hold | cell_messages.Stop):
                    self._debugger.give_up()
                turn.control.obey(order)
            case _:
                super().obey(order)

    def stack(self) -> records.Stack:
        if self._turn and self._turn.code_ended.is_set() and not self._debugger.is_waiting:
            return records.Stack("finished", "This rank's code has finished.")
        return super().stack()

    def preempt(self) -> bool:
        return self.thread is not None and self._context.saving.is_set() and super().preempt()

    def halt(self, final: bool) -> None:
        self.flush()
        finalizers.flush_open_files()

    def _run(self, port: int, own_process: bool) -> Outcome:
        self._set_up(port)
        self._devices = Devices()
        library_settings.watch_seeds()
        vars(builtins)["input"] = self._debugger.input
        while True:
            turn = self._turns.get()
            self._at_work.set()
            self._take(turn)
            self._at_work.clear()

    def _take(self, turn: _Turn) -> None:
        cell, control = turn.cell, turn.control
        self._busy = "starting"
        if cell.task is Task.RESUME:
            self._handover.unpack(cell)
        elif not self._handover.start:  # In a cell's turn, so that it gets any warning.
            self._handover.take_up()
            self._start_checks()
        self._handover.look_around()
        outcome, failure = "done", None
        try:
            if cell.task is Task.RUN:
                self._run_cell(turn)
            else:
                turn.loaded.set()
                self._answer(cell)
        except context.Preempted:
            self._emit(messages.Finished(preempted=True))
            outcome = "stopped"
        except BaseException as error:
            self._context.end()
            turn.loaded.set()
            stopped = isinstance(error, Halted | KeyboardInterrupt) and control.has_stopped_it
            outcome = "stopped" if stopped else "raised"
            if not stopped and not control.is_closed:
                failure = self._on_error(cell, error)
        self._context.end()
        self._handover.look_around()
        turn.code_ended.set()
        if not control.is_closed:
            self._rest(
                turn, outcome, broken=bool(failure and (failure.consequence or failure.cause == "late"))
            )

    def _rest(self, turn: _Turn, outcome: str, broken: bool) -> None:
        cell, control = turn.cell.cell, turn.control
        self._emit(cell_messages.Returned(cell, outcome, control.undo.ticks, broken))
        try:
            if not self._devices.drain(
                lambda: not control.is_closed, lambda: self._emit(cell_messages.Unmatched(cell))
            ):
                return
        except RuntimeError as error:
            if not control.is_closed:
                self._emit(cell_messages.Raised(self._describe(error)))
            self._emit(cell_messages.Returned(cell, "raised", control.undo.ticks, broken=True))
        self.flush()
        self._emit(cell_messages.Rested(cell))

    def _on_error(self, cell: RunCell, error: BaseException) -> records.Failure:
        if isinstance(error, NameError) and (why := self._variables.lost.get(error.name or "")):
            error.add_note(f"It was lost when the session got new processes: {why}")
        failure = self._describe(error)
        if cell.task is Task.RUN:
            self._error = error
        if cell.pdb and failure.cause == "exception" and not failure.consequence:
            self._debugger.post_mortem(error, error.__traceback__)
        self._emit(cell_messages.Raised(failure))
        return failure

    def _run_cell(self, turn: _Turn) -> None:
        cell, placement, self._error = turn.cell, self._placement, None
        self._prepare_helpers(cell)
        files = self._handover.files
        with arrivals.bundle_of(cell, self._settings, placement) as bundle:
            try:
                manifest = program.read_manifest(bundle)
                self._context.origin = replace(
                    Origin.read(bundle) or Origin(cell.cell),
                    is_in_session=True,
                    has_named_storage=self._origin.has_named_storage,
                )
                arrivals.settle_in(bundle, manifest, files, self._settings, placement, self._emit)
                loaded = self._variables.receive(
                    lambda table: program.load_into(
                        self._variables.main, bundle, manifest, files, table, turn.control.rewrite
                    ),
                    manifest,
                    turn.news,
                )
            except program.LoadError as error:
                raise SetupError(f"could not load the cell: {error}") from error.__cause__
        loaded.before, turn.manifest = turn.control.before, manifest
        self._changes = Changes(self._settings, placement, self._emit, self._keep_for(cell))
        self._changes.begin(loaded, cell.cell)
        self._note_inputs(loaded, files)
        turn.loaded.set()
        self._emit(records.Phase("running"))
        self._busy = None
        self._handover.look_around()
        _aside(self._variables.collect_garbage, turn.code_ended)
        with display.showing(manifest, placement.output("ipython")) as shell:
            if shell:
                shell.register_magic_function(self._installs.pip, "line", "pip")
            self._finish(turn, turn.control.run(lambda: _to_its_end(loaded), self._devices))

    def _prepare_helpers(self, cell: RunCell) -> None:
        self._context.on_return.remove(self._reporter.finish)
        self._reporter = reporting.Reporter(self._on_record)
        reporting.activate(self._reporter)
        self._context.warned.clear()
        self._context.saving.clear()
        sharding.recount(cell.cell)
        if self._watch:
            self._watch.begin_cell(cell.cell, self._settings.independent or cell.independent)

    def _finish(self, turn: _Turn, value: Any) -> None:
        """The cell's code has returned. What follows may wait for values, so for peers that have failed."""
        cell, manifest = turn.cell, turn.manifest
        self._emit(cell_messages.Returned(cell.cell, "done", turn.control.undo.ticks))
        turn.code_ended.set()
        if not self._devices.drain(
            lambda: not turn.control.is_closed, lambda: self._emit(cell_messages.Unmatched(cell.cell))
        ):
            return
        for callback in list(self._context.on_return):
            callback()
        if manifest:
            display.show_last_value(value, manifest, jax.process_index())
        display.show_figures()
        outputs.until_end.close()
        try:
            results.write_result(value if cell.result else None, self._placement.output("result"))
            self._keep_for(cell)("result")
        except results.ResultError as error:
            self._emit(records.Warning(f"The cell has run, but its value cannot be had as a result: {error}"))
        if self._watch:
            self._watch.review()
        self._changes.end(cleanly=True)
        if manifest:
            self._variables.note_effects(manifest, turn.news, completed=True)

    def _keep_for(self, cell: RunCell) -> Callable[[str], None]:
        def keep(name: str) -> None:
            path = self._placement.output(name).replace(self._placement.cell_output(cell.cell, name))
            far = self._settings.keep_files
            self._emit(
                blobs.describe(blobs.read_file(path), name)
                if far
                else records.Blob(name, path.stat().st_size)
            )

        return keep

    def _settle(self, turn: _Turn, order: cell_messages.Settle) -> None:
        """The main thread is idle, or is stuck for good. If this fails, the session ends."""
        turn.loaded.wait()
        try:
            self._go_back(turn, order)
            digests = {}
            if order.compare and turn.manifest:
                digests = self._variables.digests(turn.manifest, may_compute=order.donor is None)
            if order.donor is not None:
                self._handover.save(order.donor)
        except Exception as error:
            self._emit(records.Failure("rescue", f"could not keep its variables after an error: {error!r}"))
        else:
            self._emit(cell_messages.Settled(order.cell, order.donor is not None, digests))

    def _go_back(self, turn: _Turn, order: cell_messages.Settle) -> None:
        if order.ticks is not None:
            turn.control.undo.go_back(order.ticks)
        turn.control.undo.clear()
        if turn.manifest:
            self.flush()
            if order.donor is None:
                display.show_figures()
            self._changes.end(cleanly=False)
            self._variables.note_effects(turn.manifest, turn.news, completed=False)

    def _answer_aside(self, turn: _Turn) -> None:
        """Do a task that only looks, in a worker that waits to be replaced."""
        cell, outcome = turn.cell, "done"
        try:
            self._answer(cell)
        except Exception as error:
            self._emit(cell_messages.Raised(self._describe(error)))
            outcome = "raised"
        turn.loaded.set()
        turn.code_ended.set()
        self._emit(cell_messages.Returned(cell.cell, outcome))
        self._emit(cell_messages.Rested(cell.cell))

    def _answer(self, cell: RunCell) -> None:
        variables, saved = self._variables, self._handover.saved
        match cell.task:
            case Task.PULL:
                values, shards = map(self._placement.output, (kept.VALUES, kept.SHARDS))
                for path in pulling.write(variables, cell, values, shards, saved, self._emit):
                    self._keep_for(cell)(path.name)
                self._handover.save_again()
            case Task.REVERT:
                self._revert(cell)
            case Task.VARIABLES:
                lost = saved.lost if saved else {}
                held = {name: value for name, value in variables.all().items() if name not in lost}
                self._reply(cell, inspecting.describe(held))
            case Task.COMPLETE:
                self._reply(cell, inspecting.complete(cell.names[0], variables.namespace))
            case Task.INSPECT:
                name, detail = cell.names
                self._reply(cell, inspecting.explain(name, detail, self._placement.output("ipython")))
            case Task.DEBUG if self._error:
                self._emit(records.Phase("running"))
                self._debugger.post_mortem(self._error, self._error.__traceback__)

    def _reply(self, cell: RunCell, answer: Any) -> None:
        self._placement.output(kept.ANSWER).write_text(json.dumps(answer), encoding="utf-8")
        self._keep_for(cell)(kept.ANSWER)

    def _revert(self, cell: RunCell) -> None:
        """A rank with nothing to go back to keeps what it has, since only others may have changed it."""
        assert cell.link
        found = [name for name in cell.names if name in self._variables.replaced]
        self._variables.revert(found, cell.link)
        self._reply(cell, found)


def _to_its_end(loaded: program.Program) -> Any:
    try:
        return children.in_parent_only(loaded.run)
    except SystemExit as stop:
        if stop.code not in (0, None):
            raise
    return None


def _aside(work: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, name="jaxtrain-session", daemon=True).start()
