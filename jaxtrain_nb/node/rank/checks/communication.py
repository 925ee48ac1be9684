"""The warnings for ranks that do not share their work: they exchange nothing, or all compute the same step.

That is certain only at the end. A job that has been training alone for a while is told earlier.
"""

from collections.abc import Callable

from .notes import RankNotes

# Fewer calls of JAX's own functions than this are a look at some arrays, and not work.
_MANY_CALLS = 100
# Long enough for a baseline on one device, or a warm-up, before the real run.
_SECONDS_ALONE = 10.0
# Fewer gradients than this, outside any loop, are a look at shapes or values.
_MANY_GRADIENTS = 3
_REPEATED = (
    "Every rank computes all of `{}`, so the training is not distributed. If the step slices its batch "
    "out of a whole data set, split the slice, as in `batch = jt.shard(data[rows])`: that also works inside "
    "`jit` and `scan`. The number of rows in a batch must be a multiple of the number of devices."
)
_FIX = (
    "To train one model, pass each batch through `jt.shard(batch)`, with rows that divide among the devices, "
    "or under `pmap` average the gradients with `jax.lax.pmean`. If the ranks are meant to work apart, add "
    "`--independent`."
)


class CommunicationCheck:
    """What this rank has done alone.

    Attributes:
        calls: How many programs have run, or fewer.
        worked: Whether it has run a `pmap`, or a function of its own repeatedly.
        reports: Whether it has reported a metric.
        has_gradient: Whether it has run a program that takes a gradient.
        together: Whether it has shared a computation with another rank.
        shares_gradients: Whether it has run a gradient of which each rank computes a part.
        repeated_step: The name of a training step, run more than once, of which each rank computes all.
    """

    def __init__(self, notes: RankNotes, warn: Callable[[str], None]) -> None:
        self._notes, self._warn = notes, warn
        self.shares_gradients = self._has_told = False
        self.repeated_step: str | None = None
        self.begin_cell("")

    def begin_cell(self, cell: str) -> None:
        """In a session, each cell is judged by what it has run itself."""
        self._cell = cell
        self.calls = self._calls_before = self._gradients = 0
        self.worked = self.reports = self.together = self.has_gradient = False
        self._seconds = 0.0
        self._posted = ""

    @property
    def trains(self) -> bool:
        return self.reports or (self.has_gradient and self.worked)

    def note_gradient(self, in_loop: bool) -> None:
        self.has_gradient = True
        self._gradients += 1
        self.worked |= in_loop or self._gradients >= _MANY_GRADIENTS

    def end_cell(self) -> None:
        """Only training counts in a session, since a cell may merely set things up."""
        if self.trains:
            self.finish()

    def tick(self, seconds: float) -> None:
        """Time counts only while programs run, so compiling and loading data do not."""
        if self.trains and self.calls > self._calls_before:
            self._seconds += seconds
        self._calls_before = self.calls
        if self._seconds >= _SECONDS_ALONE:
            self._tell_of_repeated_step()
        if self.together or self._seconds >= _SECONDS_ALONE:
            self._post("are each training alone: they have never exchanged anything so far")

    def finish(self) -> None:
        self._tell_of_repeated_step()
        # One gradient outside `jit` makes hundreds of calls.
        is_busy = self.calls >= _MANY_CALLS and (self.reports or not self.has_gradient)
        if self.together or self.worked or is_busy:
            self._post("ran JAX work but never exchanged anything, so the job was not distributed")

    def _tell_of_repeated_step(self) -> None:
        """Ranks that are not `together` get the other warning."""
        if self.repeated_step and self.together and not (self.shares_gradients or self._has_told):
            self._has_told = True
            if self._notes.claim("repeated"):
                self._warn(_REPEATED.format(self.repeated_step))

    def _post(self, finding: str) -> None:
        state = "together" if self.together else "alone"
        if state == self._posted:
            return
        self._posted = state
        self._notes.post(f"work{self._cell}", state)
        if self.together:
            return
        states = self._notes.read_all(f"work{self._cell}")
        if len(states) > 1 and "together" not in states.values() and self._notes.claim(f"apart{self._cell}"):
            self._warn(f"The ranks {finding}. {_FIX}")
