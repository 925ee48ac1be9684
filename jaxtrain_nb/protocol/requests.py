"""What the notebook can ask of a job's nodes. A request that has an answer gets it as records."""

import os
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path

from .files import write_whole
from .typed import Tagged


class Request(Tagged):
    id: str = field(default_factory=lambda: os.urandom(6).hex(), kw_only=True)

    def leave_in(self, inbox: Path) -> bool:
        """Returns False if there is no such inbox."""
        try:
            write_whole(inbox / self.id, [self.encode()])
        except FileNotFoundError:
            return False
        return True

    @staticmethod
    def take_from(inbox: Path) -> Iterator["Request"]:
        for name in os.listdir(inbox):
            if not name.startswith("."):
                line = (inbox / name).read_bytes()
                (inbox / name).unlink()
                if line:  # An empty file is the first release's way to ask.
                    yield Request.decode(line)


class Cancel(Request):
    reason: str | None = None


class GiveUp(Request):
    """A rank is lost for good, so the job has failed."""


class Stacks(Request):
    """Every rank answers with a `Stack`."""


class Run(Request):
    """One job for an allocation.

    Attributes:
        files: Each file of the bundle, as the digests of its blobs.
        arrives_by: "manifest", "exec" or "storage".
        leaves_by: The ways out for a large blob, best first: "storage", "exec".
        keep_warm: How long the allocation waits for another job after this one.
    """

    job: str
    files: dict[str, list[str]]
    arrives_by: str = "manifest"
    leaves_by: list[str] = field(default_factory=list)
    storage: str | None = None
    keep_warm: float = 0

    @property
    def digests(self) -> list[str]:
        return list(dict.fromkeys(digest for pieces in self.files.values() for digest in pieces))


class Release(Request):
    """The job's blobs have been fetched, so its nodes need not wait any longer."""
