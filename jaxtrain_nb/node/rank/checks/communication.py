"""The warning for ranks that each do JAX work, and never exchange anything.

That is certain only at the end. A job that has been training alone for a while is told earlier.
"""

from collections.abc import Callable

from .notes import RankNotes

# Fewer calls of JAX's own functions than this are a look at some arrays, and not work.
_MANY_CALLS = 100
# Long enough for a baseline on one device, or a warm-up, before the real run.
_SECONDS_ALONE = 10.0
_FIX = (
    "To train one model, pass each batch through `jt.shard(batch)`, or under `pmap` average the gradients "
    "with `jax.lax.pmean`. If the ranks are meant to work apart, add `--independent`."
)


class CommunicationCheck:
    """What this rank has done alone.

    Attributes:
        calls: How many programs have run, or fewer.
        worked: Whether it has run a `pmap`, or a jitted function of its own repeatedly.
        trains: Whether it has taken a gradient or reported a metric.
        together: Whether it has shared a computation with another rank.
    """

    def __init__(self, notes: RankNotes, warn: Callable[[str], None]) -> None:
        self._notes, self._warn = notes, warn
        self.calls = self._calls_before = 0
        self.worked = self.trains = self.together = False
        self._seconds = 0.0
        self._posted = ""

    def tick(self, seconds: float) -> None:
        """Time counts only while programs run, so compiling and loading data do not."""
        if self.trains and self.calls > self._calls_before:
            self._seconds += seconds
        self._calls_before = self.calls
        if self.together or self._seconds >= _SECONDS_ALONE:
            self._post("are each training alone: they have never exchanged anything so far")

    def finish(self) -> None:
        if self.together or self.worked or self.calls >= _MANY_CALLS:
            self._post("ran JAX work but never exchanged anything, so the job was not distributed")

    def _post(self, finding: str) -> None:
        state = "together" if self.together else "alone"
        if state == self._posted:
            return
        self._posted = state
        self._notes.post("work", state)
        if self.together:
            return
        states = self._notes.read_all("work")
        if len(states) > 1 and "together" not in states.values() and self._notes.claim("apart"):
            self._warn(f"The ranks {finding}. {_FIX}")
