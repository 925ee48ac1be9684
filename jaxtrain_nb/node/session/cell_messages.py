"""What a session's workers, supervisors and leader say to each other about a cell."""

from dataclasses import field

from ...protocol.records import Failure, Status
from ..messages import Message


class AboutCell(Message):
    cell: str


# Upwards.


class AtGate(AboutCell):
    """The rank has finished a statement of the cell, and waits before the next."""


class AtStep(AboutCell):
    """The rank has come to its nth step on large sharded arrays, and waits for the others before it."""

    step: int


class Draining(AboutCell):
    """The rank has come to the top of a loop after a `Hold`, and its devices are still at work."""


class Held(AboutCell):
    """The rank waits at the top of a loop after a `Hold`, with its devices idle."""

    place: str
    ticks: int


class Handled(AboutCell):
    """The cell has caught its KeyboardInterrupt, and waits with idle devices before its next statement."""


class Returned(AboutCell):
    """The cell's code has ended, though the devices may still work.

    Attributes:
        outcome: "done", "raised" or "stopped".
        ticks: How far it got since the last gate that all ranks passed together.
        broken: Whether a collective has failed.
    """

    outcome: str
    ticks: int = 0
    broken: bool = False


class Rested(AboutCell):
    """All that the rank has launched is computed."""


class Unmatched(AboutCell):
    """The code has ended, and what the devices still work on needs other ranks."""


class Settled(AboutCell):
    """The rank has obeyed `Settle`. If that said to compare, `digests` are those of its variables."""

    saved: bool = False
    digests: dict[str, list[str]] = field(default_factory=dict)


class Raised(Message):
    """From a worker to its supervisor: the cell has failed here, and the session has not."""

    failure: Failure


class WorkerExited(Message):
    """From a supervisor: its worker has died while it waited to be replaced."""


class Packed(Message):
    """The rank's answer to `Pack`.

    With no `size`, it failed for that `problem`. `whole` if nothing was left out.
    """

    size: int | None = None
    whole: bool = False
    problem: str = ""


# Downwards.


class Go(AboutCell):
    """Leave a gate or `Handled`, with all the other ranks if `together`.

    Or leave a hold, for at least that many ticks.
    """

    together: bool = False
    ticks: int = 0


class AllAtStep(AboutCell):
    """Every rank that still runs the cell has come to that step, or to a later one."""

    step: int


class Hold(AboutCell):
    """Wait at the top of the next loop, so that an interrupt can stop all ranks in one iteration."""


class Halt(AboutCell):
    """A rank has raised after that many ticks, so go no further than it did."""

    ticks: int


class Stop(AboutCell):
    """Raise KeyboardInterrupt now. If the cell `may_go_on` and handles that, answer with `Handled`."""

    may_go_on: bool = False


class Settle(AboutCell):
    """The cell did not succeed.

    Attributes:
        ticks: How far to go back, if the ranks stopped at different places.
        donor: If set, the workers are to be replaced: save the variables. That rank's arrays are sound.
        compare: Whether the ranks may have stopped at different places, so that their variables may differ.
    """

    ticks: int | None = None
    donor: int | None = None
    compare: bool = False


class Retire(AboutCell):
    """The workers are to be replaced, and nothing saved."""


class Renew(Message):
    """Start a new worker, which takes up what the old one saved unless it is `fresh`."""

    fresh: bool


class Pack(Message):
    """The session is to pause, so write the blob that the next one takes up.

    `seconds` are those that are left, if the nodes are being taken away.
    """

    seconds: float | None = None


class Stay(Message):
    """The session does not pause after all."""


class CellOver(AboutCell):
    """The cell has ended on all ranks.

    `failure` is one that only the leader saw. The ranks now differ in the `differing` variables.
    """

    status: Status
    failure: Failure | None = None
    differing: list[str] = field(default_factory=list)
