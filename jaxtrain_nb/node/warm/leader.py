"""The leader of warm nodes: it leads one job after another, and ends the nodes once they have been idle."""

from collections import deque
from dataclasses import replace

from ...protocol.records import Status
from ...protocol.requests import Cancel, Discard, GiveWay, Interrupt, Request, RunJob
from ...protocol.settings import Settings
from ...protocol.typed import Tagged
from ...protocol.wording import duration_text
from .. import messages
from ..leader import Leader, World
from ..session.cell_messages import CellOver, Settled

# However short --keep-warm is, the first job has this long to arrive.
_LEAST_FIRST_WAIT = 300.0


class WarmLeader(Leader):
    """Starts a job once every rank has an idle worker. The end of a job is not that of the nodes."""

    def __init__(self, world: World, settings: Settings) -> None:
        super().__init__(world, settings, replaceable=False)
        self._queue: deque[RunJob] = deque()
        self._seen: deque[str] = deque(maxlen=1000)
        self._job: RunJob | None = None
        self._idle_ranks: set[int] = set()
        # The ranks that are still stopping the last job's worker. What they say is about that job.
        self._stopping_ranks: set[int] = set()
        self._idle_since = world.monotonic()
        self._idle_limit = max(settings.session or 0, _LEAST_FIRST_WAIT)

    def lose(self, rank: int) -> None:
        self._leaving = True
        super().lose(rank)

    def hear(self, rank: int, message: Tagged) -> None:
        if self.verdict:
            return
        match message:
            case Cancel():
                super()._end(Status.CANCELLED, message.reason)
            case Interrupt():
                self._interrupt(message.cell)
            case Discard():
                self._broadcast(message)
            case GiveWay():
                if self._seen and self._is_idle:
                    super()._end(Status.CANCELLED, "they were idle, and gave way to another job")
            case messages.Idle():
                self._idle_ranks.add(rank)
            case Settled():
                self._stopping_ranks.discard(rank)
            case _ if rank not in self._stopping_ranks or isinstance(message, messages.Signed):
                super().hear(rank, message)
        self._begin_next()

    def tick(self) -> None:
        now = self._world.monotonic()
        if not self._is_idle or (not self._seen and len(self._idle_ranks) < self._settings.nodes):
            self._idle_since = now
        elif not self.verdict and now > self._idle_since + self._idle_limit:
            super()._end(Status.CANCELLED, f"they were idle for {duration_text(self._idle_limit)}")
        super().tick()

    @property
    def _is_idle(self) -> bool:
        return not (self._job or self._queue)

    def _on_signed(self, signed: messages.Signed, request: Request) -> None:
        if not isinstance(request, RunJob):
            super()._on_signed(signed, request)
        elif request.cell not in self._seen:  # A notebook that was interrupted sends it again.
            self._seen.append(request.cell)
            self._queue.append(request)

    def _begin_next(self) -> None:
        if self.verdict or self._job or not self._queue or len(self._idle_ranks) < self._settings.nodes:
            return
        self._job = job = self._queue.popleft()
        self._settings = replace(self._settings, timeout=job.timeout, stall_timeout=job.stall_timeout)
        self._idle_ranks, self._idle_limit = set(), job.keep_warm
        self._broadcast(messages.Signed.of(job, self._settings.key))

    def _interrupt(self, cell: str) -> None:
        if self._job and self._job.cell == cell:
            self._end(Status.CANCELLED)
        elif cell not in self._seen or any(each.cell == cell for each in self._queue):
            self._seen.append(cell)
            self._queue = deque(each for each in self._queue if each.cell != cell)
            self._broadcast(CellOver(cell, Status.CANCELLED))

    def _end(self, status: Status, reason: str | None = None) -> None:
        """End the job. One that fails with its nodes gets no end here, since they may be admitted again."""
        job, self._job = self._job, None
        if job and (status is not Status.FAILED or not self._leaving):
            self._broadcast(CellOver(job.cell, status))
        if self._leaving or not job:
            super()._end(Status.FAILED)
        self._running, self._probe, self._started, self._ready = None, None, None, {}
        self._stopping_ranks, self._idle_since = set(self.members), self._world.monotonic()
