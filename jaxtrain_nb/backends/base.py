"""What a backend must do: start N copies of the runner, and hand back their records.

Capture, state, errors and display are written once, above this protocol. `tests/contract.py`
holds the behaviour that every backend is tested for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..history.journal import Journal
from ..history.record import JobRecord
from ..options.definitions import Options
from ..protocol.settings import Settings


@dataclass(frozen=True)
class Launch:
    """A job that is ready to start.

    Attributes:
        bundle: The folder with the code, the values and `settings.json`. It lasts until the job
            has ended. The runner that reads it is `jaxtrain_nb.backends.runtime.runtime_folder()`.
        attached: Whether a cell waits for the job.
    """

    record: JobRecord
    options: Options
    settings: Settings
    bundle: Path
    attached: bool = False


class Backend(Protocol):
    """`describe` and `submit` raise SubmitError; the other methods raise BackendError."""

    @property
    def location(self) -> dict[str, str]:
        """The options that find this backend again, with defaults filled in and no secret."""

    def describe(self, launch: Launch) -> str:
        """What `submit` would create, with secrets masked. Creates nothing."""

    def submit(self, launch: Launch, journal: Journal) -> None:
        """Start the job and return. If it raises, or is interrupted, nothing is left behind."""

    def sync(self, journal: Journal, attempt: int) -> None:
        """Bring the journal up to date, without waiting for news.

        Called under the journal's lock, many times a second while someone watches, so a backend
        that makes requests paces them itself. It appends the ranks' records, and notes what only
        it can see: `waiting`, `failure`, and `ended` once it has appended all that it ever will.
        `attempt` is the latest that the journal knows.
        """

    def request_stacks(self, journal: Journal) -> None:
        """Ask every rank to write a `stack` record."""

    def fetch_result(self, journal: Journal, rank: int) -> Path:
        """A local copy of a rank's result file."""

    def stop(self, journal: Journal) -> None:
        """Free the compute, so that a later `sync` finds the job cancelled. Holds no lock."""

    def delete(self, journal: Journal) -> None:
        """Remove all that the finished job has on the backend. Harmless if it is gone."""

    def check(self) -> Sequence[tuple[bool, str]]:
        """For `doctor`: whether each thing that jobs need is in order, and if not, how to fix it."""

    def list(self) -> list[JobRecord]:
        """The jobs that the backend itself remembers."""
