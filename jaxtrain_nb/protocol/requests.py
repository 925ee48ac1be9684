"""What the notebook can ask of a job's nodes. A request that has an answer gets it as records."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from .blobs import digests_in
from .files import write_whole
from .records import Blob
from .typed import Tagged

# A named pipe in an inbox. A byte in it wakes the supervisor, which otherwise looks ten times a second.
WAKEUP_PIPE = ".wakeup"


class Request(Tagged):
    id: str = field(default_factory=lambda: os.urandom(6).hex(), kw_only=True)

    def leave_in(self, inbox: Path) -> bool:
        """Returns False if there is no such inbox."""
        try:
            write_whole(inbox / f"{time.time_ns()}-{self.id}", [self.encode()])
        except FileNotFoundError:
            return False
        # The supervisor also polls its inbox.
        with (
            suppress(OSError),
            open(os.open(inbox / WAKEUP_PIPE, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe,
        ):
            pipe.write(b".")
        return True

    @staticmethod
    def take_from(inbox: Path) -> Iterator["Request"]:
        for name in sorted(os.listdir(inbox)):
            if not name.startswith("."):
                line = (inbox / name).read_bytes()
                (inbox / name).unlink()
                with suppress(ValueError):  # A request that cannot be read must not end the job.
                    yield Request.decode(line)


class Cancel(Request):
    reason: str | None = None


class GiveUp(Request):
    """A rank is lost for good, so the job has failed."""


class Stacks(Request):
    """Asks where each rank is. Every rank answers with a `Stack`."""


class ForWorkers(Request):
    """A request that the leader passes on to every rank's worker."""


class Answer(ForWorkers):
    """A line for the debuggers that wait at these prompts, given as rank and number.

    With no line, nobody can answer. `shared` if it counts among a stop's moves.
    """

    prompts: list[list[int]]
    line: str | None = None
    shared: bool = False


class Attending(ForWorkers):
    """Somebody is still at the debugger's prompt."""


@dataclass(frozen=True)
class LinkNews:
    """A notebook's position, which goes with each of its turns.

    Attributes:
        link: The notebook's id in the session.
        delivery: What the ranks confirm once they have taken this turn's values.
        turn: Later than those of all cells that were sent before.
        received: The pulls that the notebook has applied.
        released: The numbers of the objects that it has given up, as runs.
    """

    link: str
    delivery: str
    turn: int
    received: list[str]
    released: list[list[int]]


@dataclass(frozen=True)
class Pull:
    """What is wanted of a session's variables, besides the `names` of the request.

    Attributes:
        choice: "named" for just those, even if the notebook has them; "all"; or "cell" for those and
            what a cell that `mentions` these may have changed.
        group: The names by which the objects came that such a cell could reach.
        again: The numbers of objects to send whole, as runs, since the notebook has them otherwise.
        from_another_rank: Whether the notebook's last pull was.
    """

    choice: str
    mentions: list[str] = field(default_factory=list)
    group: list[str] = field(default_factory=list)
    again: list[list[int]] = field(default_factory=list)
    from_another_rank: bool = False


class Task(StrEnum):
    """What a session's ranks do in one turn."""

    RUN = "run"
    VARIABLES = "variables"
    PULL = "pull"
    REVERT = "revert"
    COMPLETE = "complete"
    INSPECT = "inspect"
    DEBUG = "debug"
    RESTART = "restart"
    RESUME = "resume"
    # The second half of a restart: it ends as soon as the new workers are up.
    NOTHING = "nothing"


# These compute nothing and change no variable, so workers that a failed cell has left stuck can do them.
LOOKING = (Task.DEBUG, Task.COMPLETE, Task.INSPECT, Task.VARIABLES, Task.PULL)


class RunCell(Request):
    """A turn on a session's ranks.

    Attributes:
        cell: The id of the job that gets its records.
        folder: The bundle, if the ranks see the notebook's disk.
        files: Otherwise each file of the bundle, as the digests of its pieces.
        names: What to pull or revert, or the text to complete.
        rank: Whose values or frame.
        result: Whether to keep what the cell returns.
        parts: To resume, each node's blob. It is in `folder`, or was put, unless its way is "storage".
        saved_by: The id of the session that left the parts.
        has_other_options: Whether that one had other options, under which more may be loadable.
    """

    cell: str
    task: Task = Task.RUN
    folder: str | None = None
    files: dict[str, list[str]] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    rank: int | None = None
    result: bool = True
    pdb: bool = False
    attended: bool = False
    independent: bool = False
    timeout: float | None = None
    stall_timeout: float | None = None
    parts: list[Blob] = field(default_factory=list)
    saved_by: str = ""
    has_other_options: bool = False
    link: LinkNews | None = None
    pull: Pull | None = None

    @property
    def digests(self) -> list[str]:
        return digests_in(self.files)


class RunJob(RunCell):
    """A job for warm nodes.

    Attributes:
        description: Its `JobRecord`, as far as others may read it.
        attempt: Above 1 if it is sent again, after a queue has taken the nodes away for a time.
        keep_warm: How long the nodes wait for another job after this one.
    """

    description: str = ""
    attempt: int = 1
    keep_warm: float = 0


class GiveWay(Request):
    """Others want an allocation's nodes.

    Warm nodes end if they are idle. A session pauses if it has long been so, and all fits `room` bytes.
    """

    room: int | None = None


class Interrupt(Request):
    """Stop one cell of a session, or the job on warm nodes, or take it out of the queue."""

    cell: str


class SoftInterrupt(Interrupt):
    """As Stop in a notebook: a cell that handles the KeyboardInterrupt on all ranks goes on."""


class Discard(Request):
    """The notebook has a blob of a session's cell, or wants none. None stands for every rank, or name."""

    cell: str
    rank: int | None = None
    name: str | None = None


class Profile(ForWorkers):
    """Asks for a profile of that many seconds. Every rank answers with a `Profiled`."""

    seconds: float


class Supply(ForWorkers):
    """The notebook's answer to `Lacks`.

    Attributes:
        copies: For each distribution, the digest of a zip file of the notebook's.
        pip: The requirements to install besides.
        problem: What cannot be had, and the fix. It continues "Rank N".
        is_fatal: Whether the job is sure to need that.
    """

    key: str
    copies: dict[str, str]
    pip: list[str]
    problem: str | None = None
    is_fatal: bool = False
