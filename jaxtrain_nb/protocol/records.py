"""What can be said about a job: one class for each kind of record.

These are stored, so a field is never removed or renamed, and a new one has a default.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from .typed import Tagged

# A step, its time, and the values that were reported.
Row = tuple[int, float, dict[str, float]]


class Status(StrEnum):
    """Where a job is in its life."""

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self in (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)


class Record(Tagged):
    pass


class Phase(Record):
    phase: str


class Ready(Record):
    """JAX is connected. On a TPU slice, `process_index` need not be the number of the node."""

    host: str
    pid: int
    devices: list[str]
    versions: dict[str, str]
    process_index: int | None = None


class Output(Record):
    """A piece of stdout or stderr, cut anywhere."""

    stream: str
    text: str


class Metrics(Record):
    """Rows of `jt.report`: each is a step, a time and the values.

    `counted` if the steps only count this attempt's reports: none was given, and nothing was restored.
    """

    rows: list[Row]
    total_steps: int | None = None
    counted: bool = False


class Usage(Record):
    """Percent of a core, and bytes."""

    cpu: float | None = None
    memory: float | None = None
    device_memory: float | None = None
    device_memory_limit: float | None = None


class Display(Record):
    mime: str
    content: str


class Rich(Record):
    """An output of IPython's on a rank.

    Attributes:
        message: Jupyter's name for it, such as "display_data" or "clear_output".
        content: That message's content as JSON, less the picture.
        mime: The type of the bundle's bitmap, if it has one. `bitmap` is that in base 64.
    """

    message: str
    content: str
    display_id: str | None = None
    mime: str | None = None
    bitmap: str = ""

    @property
    def picture(self) -> Display | None:
        return Display(self.mime, self.bitmap) if self.mime else None


class Lacks(Record):
    """A node's Python lacks some of a job's `Needs`.

    Attributes:
        key: The same for all nodes and jobs that the same `Supply` would serve.
        installed: The version of each distribution that it has.
        markers: The values that conditions in requirements are tested against.
        abi: Its Python's, such as "cp311". `glibc` is that library's version, or empty.
        cached: The digests of the copies that it has from earlier jobs.
    """

    key: str
    names: list[str]
    installed: dict[str, str]
    markers: dict[str, str]
    abi: str
    glibc: str
    cached: list[str]


class Checkpoint(Record):
    step: int
    action: str
    folder: str | None = None


class Inherited(Record):
    """The job has resumed from a checkpoint that it did not write.

    Attributes:
        writer: The name of the job that did, if that is known.
        changes: Lines that say how this job's code and values differ from that one's.
        is_storage: Whether the folder is the job's `--storage`, to which `--fresh` applies.
        is_idle: Whether the job has ended well, and `jt.save` got no later step.
    """

    step: int
    folder: str
    writer: str | None = None
    changes: list[str] = field(default_factory=list)
    is_storage: bool = True
    is_idle: bool = False


class Note(Record):
    """Something that people should see, and that is no cause for a warning."""

    message: str


class Doing(StrEnum):
    """What a rank's devices are at. With `PYTHON` they are idle, so the rank waits for no other."""

    WITH_PEERS = "with peers"
    COMPUTING = "computing"
    PYTHON = "python"


class Stack(Record):
    """Where a rank's code is now.

    `busy` says why a pause is expected. `request` is the id of the one that this answers.
    `calls` grows while the rank calls compiled programs.
    """

    where: str
    text: str = ""
    busy: str | None = None
    request: str | None = None
    doing: Doing | None = None
    calls: int = 0


class Stall(Record):
    """A notice that the job makes no progress. With no `message`, it has moved again.

    `held_up` if some ranks are known to wait for others. Their stacks say which.
    """

    message: str | None
    held_up: bool = False


class Waiting(Record):
    reason: str | None = None
    queued: bool = False


class Warning(Record):
    message: str


class Failure(Record):
    """One reason why an attempt or a job failed.

    With a rank, the message continues "Rank N". `leaving` marks a SIGTERM to the whole node.
    """

    cause: str
    message: str
    traceback: str = ""
    consequence: bool = False
    leaving: bool = False
    fatal: bool = False


class Stopping(Record):
    """What would have been a failure, had the job not been cancelled."""

    cause: str
    message: str
    leaving: bool = False


class Blob(Record):
    """A file that crosses the pipe. As a record, one that a rank has left to be fetched.

    Attributes:
        digest: Its SHA-256. None where it never leaves the notebook's disk.
        way: Where it went, if the backend has several ways out, and `problem` why not a better one.
    """

    name: str = "result"
    size: int | None = None
    digest: str | None = None
    way: str | None = None
    problem: str | None = None


class Profiled(Record):
    """A rank's answer to a profile `request`. `problem` continues "Rank N".

    Attributes:
        shares: Of its time: compute, waiting, input and compiling, and what is `untraced` in
            computations with its peers.
        calls: How often it called each compiled function.
        where: The user's line at which most of the input time went.
        files: Its traces, to be fetched while the job runs.
    """

    request: str
    shares: dict[str, float] = field(default_factory=dict)
    where: str = ""
    files: list[Blob] = field(default_factory=list)
    problem: str | None = None
    calls: dict[str, int] = field(default_factory=dict)


class Result(Record):
    """A piece of a blob, in base64, where records are the only way out. In a list, it is not masked."""

    parts: list[str]
    name: str = "result"


class Changed(Record):
    """A rank has kept its changes. `names` are those of them that the notebook had variables for.

    After a failure, `digests` has one for each changed variable, by which ranks are compared.
    """

    names: list[str] = field(default_factory=list)
    from_cell: bool = True
    digests: dict[str, list[str]] = field(default_factory=dict)


class LeftBehind(Record):
    """A variable that the cell changed, and that was not kept. `cause` is "size", "unfinished" or empty."""

    name: str
    reason: str
    cause: str = ""


@dataclass(frozen=True)
class WrittenFile:
    """A file that a job wrote.

    `opened` if this rank was seen to write it, and did not only find it.
    """

    path: str
    size: int
    modified: float
    kept: bool
    opened: bool


class Wrote(Record):
    """Some of the files that are new in a rank's working folder. Ranks that share it give one `place`."""

    files: list[WrittenFile]
    place: str


# How the `stop` of a prompt begins that `input()` has opened.
INPUT = "input#"


class Prompt(Record):
    """A rank waits in the debugger or in `input()`, or with no `stop`, has gone on.

    Attributes:
        number: Counts the rank's prompts, so that an answer is taken once.
        text: What the debugger has printed since the last one.
        stop: The breakpoint, and which time it was reached. It is the same on ranks that stop alike.
        moves: How many commands for all such ranks it has taken since.
    """

    number: int
    text: str = ""
    stop: str | None = None
    moves: int = 0


class InCell(Record):
    """In format 1 of a session's stream, a line of the stream of one of its cells."""

    cell: str
    line: str


class Submitted(Record):
    """The first record of a job on warm nodes. Other machines find the job by its `description`."""

    description: str


class Names(Record):
    """In a session's stream, news of the variables that a rank has.

    Attributes:
        turns: For each name, the turn that last gave it a value, or `deleted` it.
        gone: Names that the rank has lost, and that the notebook may send again.
        uses: Globals that the session's functions read or assign.
        groups: Names that a cell has used together, so that one may lead to another's objects.
        links: The notebooks that the rank shares objects with.
        received: Their deliveries that it has applied.
        released: For each of them, the numbers that the rank has given up, as runs.
        lost_files: Files that a pause has left behind.
        afresh: Whether all earlier news is void.
        stamps: In format 1, the rank's names and files with times. `own` were those it had assigned.
    """

    stamps: dict[str, float] = field(default_factory=dict)
    own: list[str] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)
    afresh: bool = False
    turns: dict[str, int] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    groups: list[list[str]] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    received: list[str] = field(default_factory=list)
    released: dict[str, list[list[int]]] = field(default_factory=dict)
    lost_files: list[str] = field(default_factory=list)


class Resumed(Record):
    """In a session's stream: this rank has taken up what the paused session before it had left."""


class Touched(Record):
    """The variables that a session's cell assigned or deleted, and the others that it `mentions`."""

    names: list[str]
    mentions: list[str] = field(default_factory=list)


class Gap(Record):
    """That many records of this source were lost."""

    count: int


class Cancelling(Record):
    pass


class Verdict(Record):
    """A pod's outcome. `absent` if it knows of a rank that never heard of the end."""

    status: Status
    reason: str | None = None
    absent: bool = False
    blobs: list[Blob] = field(default_factory=list)
    # The only blob that a pod of the first release had.
    result: Blob | None = None

    @property
    def outputs(self) -> list[Blob]:
        return [self.result] if self.result else self.blobs


class Ended(Record):
    status: Status
    reason: str | None = None
    at: float | None = None


class Unknown(Record):
    """A kind from a later release, or one with damaged data. It keeps its place in the sequence."""

    name: str
    data: dict[str, Any]
