"""What workers, supervisors and the leader say to each other, beside records and requests."""

import hmac
from dataclasses import field

from ..protocol.records import Stack, Status
from ..protocol.requests import Request
from ..protocol.typed import Tagged


class Message(Tagged):
    """Anything that the processes of a job say to each other.

    `attempt` is the one that the message is about.
    """

    attempt: int = field(default=0, kw_only=True)


# Upwards: from a worker to its supervisor, and from a supervisor to the leader.


class Hello(Message):
    """A supervisor's first message to the leader.

    `started` is when the job's time began, for a leader that replaces a lost one.
    """

    token: str
    rank: int
    started: float | None = None


class Idle(Message):
    """A worker of warm nodes has imported its libraries, and waits for a job."""


class Prepared(Message):
    pass


class Progress(Message):
    metrics: int = 0


class Excused(Message):
    """The time since the last progress was spent in the debugger."""


class Located(Message):
    stack: Stack


class Signalled(Message):
    """A SIGTERM. It is `leaving` if the whole node got it, and not the worker alone."""

    leaving: bool = False


class Finished(Message):
    preempted: bool = False
    cannot_save: bool = False


class Failed(Message):
    fatal: bool = False


class Keeping(Message):
    """A worker's notice that, when the job ends, it needs up to `seconds` from `Flush` to `Flushed`."""

    seconds: float


class Flushed(Message):
    pass


# In both directions.


class Signed(Message):
    """A request that leads to code being run. Only one that came through the backend's pipe is signed."""

    line: str
    proof: str

    @classmethod
    def of(cls, request: Request, key: str) -> "Signed":
        line = request.encode()
        return cls(line.decode(), hmac.digest(key.encode(), line, "sha256").hex())

    def opened(self, key: str) -> Request | None:
        line = self.line.encode(errors="replace")
        proof = hmac.digest(key.encode(), line, "sha256").hex().encode()
        return (
            Request.decode(line) if hmac.compare_digest(proof, self.proof.encode(errors="replace")) else None
        )


# Downwards.


class Join(Message):
    """The job is at a later attempt."""


class Start(Message):
    port: int
    started: float


class Preempt(Message):
    leaving: int | None = None


class Abort(Message):
    """Another attempt follows."""


class End(Message):
    status: Status
    reason: str | None = None


class Replaced(Message):
    """Another supervisor has come for this rank."""


class Recorded(Message):
    """The worker's `Rich` record has been written, after all that it had printed."""


class Flush(Message):
    """The worker is about to be killed; for good, if this is `final`."""

    final: bool
