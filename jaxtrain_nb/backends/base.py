"""What a backend must do: start N supervisors, and supply a pipe to them.

Capture, state, errors and display are written once, above this. `tests/contract.py` holds the
behaviour that every backend is tested for.
"""

import base64
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..history.journal import Journal
from ..history.record import JobRecord
from ..history.state import JobState
from ..options.definitions import Options
from ..protocol.blobs import Damaged, verified
from ..protocol.errors import BackendError
from ..protocol.events import decode
from ..protocol.files import locked, write_whole
from ..protocol.records import Blob
from ..protocol.requests import Cancel, Interrupt, Request
from ..protocol.settings import Settings
from .chunked_bundle import ChunkedBundle

_TRIES = 3
_OTHER_VERSION = (
    "Job {name} was started by another version of jaxtrain-nb. This version can watch, cancel and delete it. "
    "For anything else, use the version that started it."
)


@dataclass(frozen=True)
class Launch:
    """A job that is ready to start.

    Attributes:
        bundle: The folder with the code, the values and `settings.json`. It lasts until the job
            has ended. The runner that reads it is `runtime.runtime_folder()`.
        attached: Whether a cell waits for the job.
        folder: The notebook's working folder.
    """

    record: JobRecord
    options: Options
    settings: Settings
    bundle: Path
    attached: bool = False
    folder: str = "."


class Pipe(ABC):
    """The one way to and from a job's nodes. Every method may raise BackendError."""

    # Whether a request that is sent before the ranks have started waits for them.
    holds_early_requests = False

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def send(self, request: Request) -> None:
        """Leave a request in rank 0's inbox, after those sent before it.

        A job of another version can only be stopped, since its nodes may not know any other request.
        """
        if self.journal.record.is_of_another_version and not isinstance(request, Cancel | Interrupt):
            raise BackendError(_OTHER_VERSION.format(name=self.journal.record.name))
        self.transmit(request)

    @abstractmethod
    def transmit(self, request: Request) -> None:
        """Deliver a request of any kind. A `Cancel` must free the compute even if no rank has started."""

    @abstractmethod
    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        """Get a blob into rank 0's `Placement.received`, ahead of any later request."""

    def put_bundle(self, bundle: ChunkedBundle) -> None:
        """The same for a bundle's pieces. A pipe that can tell leaves out those that are there."""
        for blob in map(bundle.blob, bundle.pieces):
            self.put(blob, bundle.read(blob))

    @abstractmethod
    def get(self, rank: int, blob: Blob) -> Iterator[bytes]:
        """The bytes at a rank's `Placement.output(blob.name)`, also in mid-job. `fetch` checks them."""

    @abstractmethod
    def read(self, attempt: int) -> None:
        """Append the new records to the journal, which keeps the cursor. Never wait for news.

        Called under the journal's lock, many times a second while someone watches, so a backend
        that makes requests paces them itself. It also notes what only it can see: `Waiting`,
        `Failure`, and `Ended` if the ranks do not. `attempt` is the latest that the journal knows.
        """

    @property
    def blob_place(self) -> str:
        """Where blobs lie until they are fetched, for people to read."""
        return "the job's folder on the cluster"

    def wait(self, seconds: float) -> None:
        """Rest between two reads. A pipe that can tell returns as soon as there is news."""
        time.sleep(seconds)

    def conclude(self, state: JobState) -> None:  # noqa: B027
        """The job has just been seen to end."""

    def detach(self) -> None:  # noqa: B027
        """The cell that waited for the job no longer does."""

    def delete(self) -> None:  # noqa: B027
        """Remove all that the finished job has on the backend. Harmless if it is gone."""

    def fetch(self, rank: int, blob: Blob) -> Path:
        """A whole copy in the journal. One that was cut is fetched again, and never kept."""
        if path := fetched(self.journal, rank, blob):
            return path
        path = _place(self.journal, rank, blob)
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f"{path.name}.lock")):
            for tries_left in reversed(range(_TRIES)):
                try:
                    if not path.exists():
                        write_whole(path, verified(self.get(rank, blob), blob))
                except (Damaged, BackendError) as error:
                    if not tries_left:
                        raise BackendError(self._why_not_fetched(rank, blob, error)) from None
        return path

    def _why_not_fetched(self, rank: int, blob: Blob, error: Exception) -> str:
        record = self.journal.record
        message = f"Rank {rank}'s {blob.name} of job {record.name} could not be fetched: {error}"
        if record.is_of_another_version:
            message += "\n" + _OTHER_VERSION.format(name=record.name)
        return message


def fetched(journal: Journal, rank: int, blob: Blob) -> Path | None:
    """The blob, if it is in the journal already. That needs no backend."""
    path = _place(journal, rank, blob)
    return path if path.exists() else None


def inline_blob(stream: Path, name: str) -> Iterator[bytes]:
    """A blob that came among the records of a stream."""
    with suppress(FileNotFoundError), open(stream, "rb") as lines:  # With no record, it reads as empty.
        for line in lines:
            if b'"kind":"result"' in line[:300] and (event := decode(line)) and event.data.name == name:
                yield from map(base64.b64decode, event.data.parts)


def _place(journal: Journal, rank: int, blob: Blob) -> Path:
    # Ranks that left the same bytes share one file. A name from a node is never used as it came.
    if blob.digest:
        return journal.folder / f"result-{bytes.fromhex(blob.digest).hex()}"
    return journal.rank_folder(rank) / Path(blob.name).name


class Backend(ABC):
    """Starts jobs on one kind of system, and finds them again.

    `describe` and `submit` raise SubmitError; the other methods raise BackendError.
    """

    # Whether the ranks see the notebook's files, and write straight into the journal.
    shares_disk = False

    @property
    def location(self) -> dict[str, str]:
        """The options that find this backend again, with defaults filled in and no secret."""
        return {}

    @abstractmethod
    def describe(self, launch: Launch) -> str:
        """What `submit` would create, with secrets masked. Creates nothing."""

    @abstractmethod
    def submit(self, launch: Launch, journal: Journal) -> None:
        """Start the job and return. If it raises, or is interrupted, nothing is left behind."""

    @abstractmethod
    def pipe(self, journal: Journal) -> Pipe:
        """Makes no request."""

    def warm_up(self, options: Options) -> None:  # noqa: B027
        """Prepare for a job that may never come. It must take nothing that others could want."""

    def cool_down(self) -> None:  # noqa: B027
        """End what `warm_up` has started, unless a job has used it."""

    def shape(self, launch: Launch) -> object:
        """What a job must share with warm nodes to run there, besides its options. It is made into JSON."""
        return None

    def sends_packages_ahead(self, launch: Launch) -> bool:
        """Whether `submit` gives the nodes the packages that they lack. Otherwise the ranks ask for them."""
        return False

    def default_storage(self, journal: Journal) -> str | None:
        """Where a job with no `--storage` keeps its checkpoints, if all its ranks see one disk."""
        return str(journal.folder / "checkpoints") if self.shares_disk else None

    def remove_default_storage(self, storage: str) -> None:  # noqa: B027
        """Its job is being deleted."""

    def check(self) -> Sequence[tuple[bool, str]]:
        """For `doctor`: whether each thing that jobs need is in order, and if not, how to fix it."""
        return []

    def list(self) -> list[JobRecord]:
        """The jobs that the backend itself remembers."""
        return []
