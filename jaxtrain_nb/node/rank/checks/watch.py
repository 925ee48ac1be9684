"""Follows the programs that a rank runs, and tells the checks.

JAX runs a program through Python the first time, whether it was compiled or came from the cache, and
that run is looked at closely. Later runs are only counted. Talking to other ranks is left to a thread.
"""

import logging
import sys
import threading
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax

from ....compat import jax_programs
from ....protocol import records
from ....protocol.errors import SetupError
from ....protocol.settings import Placement, Settings
from ....training.models import keras_fit
from ..speed import activity
from . import alone
from .communication import CommunicationCheck
from .functions import Functions
from .lateness import Meetings
from .notes import RankNotes
from .replicas import Replicas, has_replicas

_log = logging.getLogger(__name__)
_TICK = 0.2
# Counting a call takes a microsecond or two. Past this many, it rests until the next tick.
_CALLS_PER_TICK = 400
# How many programs that are not training steps have their values compared.
_OTHER_PROGRAMS = 8
_PATIENCE = 5.0
# The operations that take a batch out of a data set. Their collectives move rows, and share no work.
_SLICING = ("gather", "dynamic_slice", "slice", "squeeze", "reshape")
_JAX_MODULES = ("jax.", "jaxlib.")
_JAX = f"{Path(jax.__file__).parent}/"
_TRAINING = Path(__file__).parents[3] / "training"
_BOOKKEEPERS = (str(_TRAINING), "/orbax/")
# What these helpers compute is the user's own work.
_MODEL_HELPERS = f"{_TRAINING}/models/"


@dataclass
class _Step:
    """A program that every rank runs equally often, so that its nth results can be compared."""

    name: str
    key: str
    function: Any
    runs: int = 0
    due: int = 1


class Watch:
    """Watches one rank's programs for signs that the job is not distributed as it should be."""

    def __init__(
        self, settings: Settings, placement: Placement, emit: Callable[[records.Record], None]
    ) -> None:
        def warn(message: str) -> None:
            emit(records.Warning(message))

        self.independent = settings.independent
        notes, self._on_cpus = RankNotes(jax.process_index(), settings.nodes), jax.default_backend() == "cpu"
        self._communication = CommunicationCheck(
            notes, lambda message: None if self.independent else warn(message)
        )
        self._replicas = Replicas(notes, warn, exact=self._on_cpus and bool(placement.listen_on))
        self._meetings = Meetings(notes)
        self._seen: weakref.WeakKeyDictionary[Any, _Step | None] = weakref.WeakKeyDictionary()
        self._shared: set[str] = set()
        self._functions = Functions()
        self._compared: Counter[str] = Counter()
        self._steps: dict[int, _Step] = {}
        self._others = self._allowance = 0
        # The names of the gradient programs of which every rank computes all, by the `id` of their function.
        self._repeated: dict[int, tuple[Any, str]] = {}
        self._differentiated = self._in_loop = self._watching = False
        self._variables: Mapping[str, Any] | None = None
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_checking, name="jaxtrain-checks", daemon=True)

    def start(self) -> None:
        keras_fit.install(lambda: self.independent)
        self._watching = jax_programs.watch_launches(self._launch) is not None
        if self._watching:
            jax_programs.watch_gradients(self._on_gradient)
            self._count_calls()
        self._thread.start()

    def note_metrics(self) -> None:
        self._communication.reports = True

    def finish(self, variables: Mapping[str, Any]) -> None:
        """The code has returned, and left these."""
        self._variables = variables
        self._over.set()
        self._thread.join(_PATIENCE)

    def begin_cell(self, cell: str, independent: bool) -> None:
        self.independent = independent
        self._communication.begin_cell(f"-{cell}")

    def review(self) -> None:
        """A session's cell has ended."""
        with _harmless():
            if self._watching:
                self._communication.end_cell()
            self._replicas.compare()

    def stop(self) -> None:
        self._over.set()

    def explain(self, error: BaseException) -> BaseException:
        """The code has failed. Returns the error to report."""
        late: list[str | None] = []

        def ask() -> None:
            with _harmless():
                late.append(self._meetings.blame(str(error)))

        with _harmless():
            if "Gloo " in str(error):
                # The coordinator may be what has died.
                asking = threading.Thread(target=ask, name="jaxtrain-roll-call", daemon=True)
                asking.start()
                asking.join(_PATIENCE)
        if not (late and late[0]):
            return error
        named = SetupError(late[0], cause="late", fatal=False)
        named.__cause__ = error
        return named

    # On the threads of the user's code

    def _on_gradient(self, in_loop: bool) -> None:
        self._differentiated, self._in_loop = True, in_loop
        self._communication.note_gradient(in_loop)

    def _launch(self, launch: jax_programs.ProgramLaunch) -> Callable[[Any], None] | None:
        """Before a run that goes through Python. Returns what is to see its results."""
        step = None
        if alone.applies():
            if launch.spans_processes and launch.collectives:
                raise alone.refusal()
            return None
        with _harmless():
            self._communication.calls += 1
            activity.calls.note_launch(launch)
            if launch.program not in self._seen:
                self._seen[launch.program] = None
                step = self._seen[launch.program] = self._first_run(launch)
            else:
                self._on_rerun(launch.function, [value for value, _ in launch.inputs])
                step = self._seen[launch.program]
                if step and self._steps.get(id(step.function)) is not step:
                    step = None
        return partial(self._on_results, step) if step else None

    def _first_run(self, launch: jax_programs.ProgramLaunch) -> _Step | None:
        trains, self._differentiated = self._differentiated, False
        # Later runs are not seen if the program was compiled ahead, or `jax_debug_nans` has the hook.
        is_last_sight = trains and not (launch.function and self._count_calls())
        self._communication.worked |= launch.in_pmap or is_last_sight
        if not launch.spans_processes:
            self._functions.note(launch.function, trains, together=False)
            return None
        if trains:
            self._judge_gradient(launch, runs_again=self._in_loop or is_last_sight)
        bookkeeping = _is_bookkeeping()
        # A pmap is split among the ranks whether or not it combines anything.
        split = not launch.in_pmap and not all(each.is_fully_replicated for each in launch.shardings)
        compared = not (bookkeeping or launch.in_pmap) and (trains or self._others < _OTHER_PROGRAMS)
        known = split or bookkeeping or self._communication.together
        needs_text = self._on_cpus or not known or (compared and not trains)
        groups = {each.groups for each in launch.collectives} if needs_text else set()
        if not bookkeeping:
            self._communication.together |= split or bool(groups)
            self._functions.note(launch.function, trains, split or bool(groups) or not needs_text)
            self._shared.add(launch.signature)
        if groups and self._on_cpus:
            devices = launch.devices
            self._meetings.meet(
                groups, [each.id for each in devices], {each.process_index for each in devices}
            )
        # One rank may run any other program without its peers, so its first run need not be theirs.
        if not (compared and (trains or groups)):
            return None
        self._compared[launch.signature] += 1
        key = f"{zlib.crc32(launch.signature.encode())}/{self._compared[launch.signature]}"
        step = _Step(launch.name, key, launch.function)
        given = [value for value, whole in launch.inputs if whole or has_replicas(value)]
        self._replicas.sample(f"{key}/in", [(f"an argument of `{step.name}`", value) for value in given])
        if not trains:
            self._others += 1
        elif step.function and self._count_calls():
            self._steps[id(step.function)] = step
        return step

    def _judge_gradient(self, launch: jax_programs.ProgramLaunch, runs_again: bool) -> None:
        if launch.in_pmap or not _is_repeated_by_all(launch):
            self._communication.shares_gradients = True
        elif launch.takes_gradient and (
            self._in_loop or not _home_of(launch.function).startswith(_JAX_MODULES)
        ):
            self._repeated[id(launch.function)] = launch.function, launch.name
            if runs_again:
                self._communication.repeated_step = launch.name

    def _on_rerun(self, function: Any, arguments: Any) -> None:
        communication = self._communication
        if repeated := self._repeated.get(id(function)):
            communication.repeated_step = repeated[1]
        if function is None:  # Nothing is known of it, so it may well be shared.
            communication.together |= self._functions.has_nameless_shared
            return
        communication.has_gradient = communication.has_gradient or self._functions.trains(function)
        if communication.together and communication.worked:
            return
        communication.together = communication.together or self._functions.is_shared(function, arguments)
        home = _home_of(function)
        if home == "jax.experimental.multihost_utils":
            # `process_allgather` may reuse the program of an earlier barrier.
            communication.together |= not _is_bookkeeping()
        elif not home.startswith(_JAX_MODULES):
            communication.worked = True

    def _on_results(self, step: _Step, results: Any) -> None:
        step.runs += 1
        if step.runs == step.due:
            step.due *= 10 if step.due < 1000 else 2
            with _harmless():
                name = f"a result of `{step.name}`, call {step.runs}"
                arrays = [(name, leaf) for leaf in jax.tree.leaves(results) if has_replicas(leaf)]
                self._replicas.sample(f"{step.key}/{step.runs}", arrays)

    def _count_calls(self) -> bool:
        self._allowance = _CALLS_PER_TICK
        return jax_programs.watch_calls(self._on_call)

    def _on_call(self, jitted: Any, args: Any, kwargs: Any, results: Any) -> None:
        communication, function = self._communication, jax_programs.function_of(jitted)
        communication.calls += 1
        activity.calls.note_return(sys._getframe(1), results)
        self._on_rerun(function, (args, kwargs))
        if step := self._steps.get(id(function)):
            self._on_results(step, results)
        self._allowance -= 1
        if self._allowance < 0:
            self._steps.clear()  # Their counts are about to go wrong.
            jax_programs.stop_watching_calls(self._on_call)

    # On our own thread

    def _keep_checking(self) -> None:
        while not self._over.wait(_TICK):
            with _harmless():
                if self._watching and not self._count_calls():
                    self._steps.clear()
                self._communication.tick(_TICK)
                self._replicas.compare()
        if self._variables is None:
            return
        with _harmless():
            self._meetings.leave()
            if self._watching:
                self._communication.finish()
        with _harmless():
            # Ranks that ran different programs may well have different values under one name.
            path = zlib.crc32(str(sorted(self._shared)).encode())
            self._replicas.sample_variables(f"end/{path}", self._variables)
            self._replicas.compare(patience=1.0)


def _is_bookkeeping() -> bool:
    """Whether the running program is a barrier, JAX's own check of `device_put`, or a helper's work."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_filename in (__file__, jax_programs.__file__):
        frame = frame.f_back
    while frame and frame.f_code.co_filename.startswith(_JAX):
        if frame.f_code.co_name == "assert_equal":
            return True
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return any(place in file for place in _BOOKKEEPERS) and not file.startswith(_MODEL_HELPERS)


def _home_of(function: Any) -> str:
    return str(getattr(function, "__module__", ""))


def _is_repeated_by_all(launch: jax_programs.ProgramLaunch) -> bool:
    """Whether every rank computes all of a program: each has all results, and none sends another its own."""
    return launch.returns_replicas_only and all(
        each.origin.rpartition("/")[2] in _SLICING for each in launch.collectives
    )


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception:  # A check only warns, so its own fault must not fail the job.
        _log.debug("A check of the ranks was left out.", exc_info=True)
