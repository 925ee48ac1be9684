"""The pipe to ranks that keep their records in files. A question for news is always open at each host."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from ...history import cells
from ...history.job_files import JobFile
from ...history.journal import Journal
from ...node.hosts.machine import layout
from ...node.record_file import RECORDS
from ...protocol import events
from ...protocol.errors import BackendError
from ...protocol.masking import without_credentials
from ...protocol.records import Blob, Ended, Record, Status
from ...protocol.requests import Cancel, GiveUp, Request
from ..base import Pipe
from ..chunked_bundle import ChunkedBundle
from ..relay import files
from ..relay.link import Reply, ask, call
from .host import ask_routinely
from .job_folder import JobFolder

_OPEN_FOR = 20.0
# An answer that has lain longer than this says nothing about now.
_FRESH = 0.25
_CATCH_UP = 3.0
_LOG_TAIL = 8000


@dataclass
class FolderCursor(JobFile):
    """How far the journal has got.

    Attributes:
        endings: The status of each rank that has said its last word, by its number as text.
        logs: For each folder, the last of what was printed outside the workers.
    """

    FILE = "cursor.json"

    offsets: dict[str, int] = field(default_factory=dict)
    endings: dict[str, str] = field(default_factory=dict)
    logs: dict[str, str] = field(default_factory=dict)
    attempt: int = 1


@dataclass
class Following:
    """The open question about one folder. It is `behind` until an answer is known to be all there is.

    It `is_known` once its host has said that its ranks live, or has given all that they left.
    """

    folder: JobFolder
    question: Future[Reply] | None = None
    behind: bool = True
    is_known: bool = False
    alive: bool = True
    problem: BackendError | None = None
    failing_since: float = 0.0
    retry_at: float = 0.0


class FolderPipe(Pipe):
    """A backend adds `_watch`, for what the ranks cannot say themselves."""

    holds_early_requests = True
    # A file in each folder that is locked as long as its ranks live.
    _lock_name: str | None = None

    def __init__(self, journal: Journal, folders: Sequence[JobFolder]) -> None:
        super().__init__(journal)
        self._folders = folders
        self._followings = [Following(folder) for folder in folders]
        self._announced: set[Future[Reply]] = set()
        self._stored_at = 0.0
        self._told_the_rest = False

    @cached_property
    def _cursor(self) -> FolderCursor:
        return FolderCursor.of(self.journal) or FolderCursor()

    @property
    def blob_place(self) -> str:
        hosts = ", ".join(dict.fromkeys(str(folder.host) for folder in self._folders))
        return f"{self._folders[0].host.root} on {hosts}"

    def transmit(self, request: Request) -> None:
        first = self._folders[0]
        if not isinstance(request, Cancel):
            call(first.host, "leave", first.inboxes[:1], data=request.encode())
            return
        # One rank that hears it is enough, if the others are connected to it.
        asked = self._tell_all(request)
        if all(answer.exception() for answer in futures.as_completed(asked)):
            asked[0].result()

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        first = self._folders[0]
        files.put(str(first.placement(0).received), [(blob, parts, [first.host])])

    def put_bundle(self, bundle: ChunkedBundle) -> None:
        first = self._folders[0]
        files.put_bundle(str(first.placement(0).received), bundle, [first.host])

    def get(self, rank: int, blob: Blob) -> Iterator[bytes]:
        folder = next(folder for folder in self._folders if rank in folder.ranks)
        return files.get(folder.host, str(folder.placement(rank).output(blob.name)), blob.size)

    def read(self, attempt: int) -> None:
        self._cursor.attempt = max(self._cursor.attempt, attempt)
        self._catch_up()
        unfinished = [each for each in self._followings if self._silent_ranks(each.folder)]
        if unfinished:
            self._spread_failure()
            self._watch(unfinished)
        else:
            self._tidy()
        if problems := [each.problem for each in unfinished if each.problem]:
            raise BackendError("\n".join(dict.fromkeys(map(str, problems))))

    def wait(self, seconds: float) -> None:
        # An answer that nobody takes must not end every wait.
        questions = {each.question for each in self._followings if each.question} - self._announced
        if not questions:
            time.sleep(seconds)
            return
        self._announced |= futures.wait(questions, seconds, futures.FIRST_COMPLETED).done

    def delete(self) -> None:
        for answer in [folder.remove() for folder in self._folders]:
            answer.result()

    def _watch(self, unfinished: list[Following]) -> None:
        raise NotImplementedError

    def _on_records(self) -> None:
        pass

    def _on_log(self, text: str) -> None:
        pass

    def _note(self, record: Record, rank: int | None = None) -> None:
        self.journal.note(record, rank, self._cursor.attempt)

    def _last_words(self, log: str) -> str:
        said = without_credentials(log.strip()[-3000:])
        return f" The last of its log:\n{said}" if said else ""

    def _silent_ranks(self, folder: JobFolder) -> list[int]:
        return [rank for rank in folder.ranks if str(rank) not in self._cursor.endings]

    @property
    def _bad_ending(self) -> Status | None:
        endings = self._cursor.endings.values()
        return next((each for each in (Status.CANCELLED, Status.FAILED) if each in endings), None)

    def _tell_all(self, request: Request) -> list[Future[Reply]]:
        return [ask(each.host, "leave", each.inboxes, data=request.encode()) for each in self._folders]

    def _spread_failure(self) -> None:
        """A rank that never met the leader would wait for minutes."""
        if self._bad_ending and not self._told_the_rest:
            self._told_the_rest = True
            self._tell_all(Cancel() if self._bad_ending is Status.CANCELLED else GiveUp())

    def _tidy(self) -> None:
        for folder in self._folders:
            received = [str(folder.placement(rank).received) for rank in folder.ranks]
            unneeded = [folder / name for name in ("bundle/blobs", "bundle-of-job", layout.ENVIRONMENT)]
            ask(folder.host, "remove", *unneeded, *received)

    def _catch_up(self) -> None:
        deadline = time.monotonic() + _CATCH_UP
        while True:
            for each in self._followings:
                if each.question and each.question.done():
                    self._take(each, each.question)
                if not each.question and self._silent_ranks(each.folder) and time.monotonic() > each.retry_at:
                    self._ask(each)
            # A slow host is left for later, unless nothing is known of it: its ranks may have ended long ago.
            is_late = time.monotonic() > deadline
            behind = [
                each.question
                for each in self._followings
                if each.question and each.behind and not each.problem and not (is_late and each.is_known)
            ]
            if not behind:
                return
            futures.wait(behind, _CATCH_UP, futures.FIRST_COMPLETED)

    def _ask(self, each: Following) -> None:
        folder = each.folder
        paths = [str(folder.placement(rank).output(RECORDS)) for rank in self._silent_ranks(folder)]
        # The log is read first: when it says that all is over, the records that follow are complete.
        offsets = {path: self._cursor.offsets.get(path, 0) for path in [folder / layout.LOG, *paths]}
        lock = self._lock_name and folder / self._lock_name
        each.question = ask_routinely(folder.host, "follow", offsets, lock, 0 if each.behind else _OPEN_FOR)

    def _take(self, each: Following, question: Future[Reply]) -> None:
        cursor, now = self._cursor, time.monotonic()
        each.question = None
        self._announced &= {other.question for other in self._followings}
        try:
            answer = question.result()
        except BackendError as error:
            each.failing_since = each.failing_since if each.problem else now
            each.problem, each.behind, each.retry_at = error, True, now + (now - each.failing_since) / 4
            return
        start = 0
        for path, size in answer.value["sizes"].items():
            lines, start = answer.data[start : start + size], start + size
            if size and PurePosixPath(path).name == layout.LOG:
                text = lines.decode(errors="replace")
                cursor.logs[each.folder.path] = (cursor.logs.get(each.folder.path, "") + text)[-_LOG_TAIL:]
                self._on_log(text)
            elif size:
                self._append(lines)
            cursor.offsets[path] = cursor.offsets.get(path, 0) + size
        each.problem, each.behind = None, answer.value["more"] or now > answer.arrived + _FRESH
        each.alive = answer.value["alive"] or answer.value["more"]
        each.is_known |= answer.value["alive"] or not answer.value["more"]
        if now > self._stored_at + 1:
            self._stored_at = now
            cursor.save(self.journal)

    def _append(self, lines: bytes) -> None:
        found = cells.sort_out(self.journal, filter(None, map(events.decode, lines.split(b"\n"))))
        self.journal.append(found)
        for event in found:
            self._cursor.attempt = max(self._cursor.attempt, event.attempt)
            if isinstance(event.data, Ended):
                self._cursor.endings[str(event.rank)] = event.data.status
        self._on_records()
