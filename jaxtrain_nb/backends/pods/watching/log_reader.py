"""Follows one pod's log through cuts, silences, rotations and restarts of its container.

While an allocation's pod runs, its records are read by exec instead: `PodLog` says why.
"""

import queue
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ....history.record import JobRecord
from ....node.hosts.pod.plan import CONTAINER, WORKDIR
from ....node.record_file import RECORDS
from ....protocol.errors import JaxtrainError
from ....protocol.events import PREFIX, Event, decode
from ...relay import link
from ..cluster import ApiError, Cluster, Json
from ..pod_exec import PodNode
from ..workloads import Pod
from .watcher import Watcher

# A pod that runs a job writes at least every ten seconds. A stream can go dead when its log rotates.
SILENCE_SECONDS = 15.0
_TRIES_AFTER_THE_END = 3
_QUIET_EXEC_FAILURES = 8
_RECORDS = f"{WORKDIR}/{RECORDS}"
# How long a question for more records stays open.
_OPEN_FOR = 5.0


@dataclass(frozen=True)
class Batch:
    """Records from one pod. After a `last` batch there are no more."""

    uid: str
    events: list[Event[Any]]
    last: bool = False


class LogReader:
    """Puts a job's records into `batches`. A reconnection repeats some, which the journal drops.

    Attributes:
        caught_up: Whether it has read all that was there when it began.
    """

    def __init__(
        self,
        cluster: Cluster,
        watcher: Watcher,
        pod: Pod,
        job: JobRecord,
        batches: queue.Queue[Batch],
    ) -> None:
        self._watcher = watcher
        self._uid = pod.uid
        self._batches = batches
        self._path = cluster.path("pods", pod.name, "log")
        self._prefix = f"{job.id}."
        has_relay = job.is_allocation and not job.is_of_another_version
        self._by_exec = PodNode.of(cluster, pod.name) if has_relay else None
        self._offset = 0
        self._exec_failures = 0
        self._since: float | None = None
        self._restarts = 0
        self._has_verdict = False
        self.caught_up = False
        self._source: str | None = None
        self._earlier_words: list[str] = []
        self._words: deque[str] = deque(maxlen=12)

    @property
    def last_words(self) -> list[str]:
        """What followed the last record of each container, such as Python's own complaints."""
        return list(dict.fromkeys([*self._earlier_words, *list(self._words)]))[-12:]

    def run(self, catch_up: bool) -> None:
        watcher, failures, pause = self._watcher, 0, 0.0
        while not self._has_verdict and watcher.rest(pause):
            pod = watcher.pods.get(self._uid)
            if pod is None:
                break
            over, began = pod.over, time.monotonic()
            try:
                self._read(pod, follow=not (over or catch_up))
                if over:
                    break
            except ApiError as error:
                failures += over and error.status > 0
                if error.status in (401, 403):
                    watcher.problems[self._path] = error
                elif failures >= _TRIES_AFTER_THE_END:
                    break
            except JaxtrainError as error:  # A format that is too new.
                watcher.problems[self._path] = ApiError(str(error))
            quick = catch_up or time.monotonic() > began + 2
            pause = 0.0 if quick else min(2 * pause + 0.05, 2)
            self.caught_up, catch_up = True, False
        watcher.problems.pop(self._path, None)
        self._put(Batch(self._uid, self._from_termination_message(), last=True))
        self.caught_up = True

    def _read(self, pod: Pod, follow: bool) -> None:
        if pod.restarts > self._restarts:
            with suppress(ApiError):  # That log is gone, which shows as a gap.
                self._stream({"previous": "true"})
            self._restarts = pod.restarts
        if self._by_exec and pod.running and not pod.over:
            try:
                self._follow_by_exec(self._by_exec)
                return
            except ApiError as error:
                # The pod may be unpacking the runner, or have just ended. The log is no way round a
                # failure: reading it would put on record as lost what only its rotation had removed.
                self._exec_failures += 1
                if error.status != 403:
                    if self._exec_failures >= _QUIET_EXEC_FAILURES:
                        self._watcher.problems[self._path] = error
                    raise
                self._by_exec = None
        self._stream({"follow": "true"} if follow else {})

    def _follow_by_exec(self, node: PodNode) -> None:
        while self._watcher.rest(0):
            seconds = _OPEN_FOR if self.caught_up else 0
            try:
                answer = link.ask(node, "follow", {_RECORDS: self._offset}, None, seconds).result()
            except link.RelayError as error:
                raise ApiError(str(error)) from None
            self._exec_failures = 0
            self._watcher.problems.pop(self._path, None)
            self._offset += len(answer.data)
            if not self._take(answer.data.split(b"\n")):
                return
            self.caught_up |= not answer.value["more"]

    def _stream(self, query: Json) -> None:
        if self._since:
            # A record's time is from the clock that stamps the log, and never later than its stamp.
            query["sinceTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._since - 1))
        self._watcher.stream(self._path, {"container": CONTAINER, **query}, SILENCE_SECONDS, self._take)

    def _take(self, lines: list[bytes]) -> bool:
        events = []
        for line in lines:
            if event := self._record(line):
                events.append(event)
                if event.source != self._source:
                    self._source, self._earlier_words = event.source, self.last_words
                self._words.clear()
                self._since = event.time
                self._has_verdict |= event.kind == "verdict"
            elif line.strip() and not line.startswith(PREFIX) and len(line) < 2000:
                self._words.append(line.decode(errors="replace").rstrip())
        if events:
            self._put(Batch(self._uid, events))
        return not self._has_verdict

    def _record(self, line: bytes) -> Event[Any] | None:
        """None for what only looks like one of this job's records."""
        event = decode(line)
        return event if event and str(event.source).startswith(self._prefix) else None

    def _from_termination_message(self) -> list[Event[Any]]:
        """The verdict outlives the log there."""
        pod = self._watcher.pods.get(self._uid) or self._watcher.departed.get(self._uid)
        message = (pod and pod.state("terminated")) or {}
        event = self._record(message.get("message", "").encode())
        return [event] if event else []

    def _put(self, batch: Batch) -> None:
        while self._watcher.rest(0):
            with suppress(queue.Full):  # The loop tries again.
                self._batches.put(batch, timeout=1)
                self._watcher.announce()
                return
