"""A sweep on disk: its description, the one bundle of all its trials, and which of them have started."""

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...capture import Capture, Item
from ...capture.bundle import StoredCapture
from ...capture.header import Header
from ...capture.trials import manifest_of
from ...history.journal import Journal, private_folder
from ...options.config import home
from ...protocol.errors import JobNotFound
from ...protocol.files import locked, write_whole
from ...protocol.packages import Needs
from ...protocol.typed import Stored
from ...shipping.program import MANIFEST


@dataclass(frozen=True)
class SweepRecord(Stored):
    """All that is needed to start the trials, but for secrets.

    Attributes:
        swept: The names of the arguments that the grid gives.
        trials: As in the bundle's manifest.
        options: Those in force, less the ones in `withheld`.
        withheld: The options that may hold secrets, with the names of `--env`.
    """

    name: str
    id: str
    created: float
    swept: list[str]
    trials: list[dict[str, Any]]
    options: dict[str, Any]
    withheld: dict[str, list[str]]
    jax_config: dict[str, Any]
    program: str
    inventory: list[Item]
    imports: list[str]
    versions: dict[str, str]
    warnings: list[str]
    header: Header
    source: str
    needs: Needs = field(default_factory=Needs)
    needs_own_folder: bool = False
    secrets: list[str] = field(default_factory=list)


class SweepFolder:
    """One sweep's folder."""

    def __init__(self, path: Path, record: SweepRecord) -> None:
        self.path, self.record = path, record
        self.bundle = path / "bundle"

    @classmethod
    def create(cls, record: SweepRecord, capture: Capture) -> "SweepFolder":
        """If a job or a sweep has the name, the record gets the next free one."""
        draft = Path(tempfile.mkdtemp(prefix=".new-", dir=private_folder("sweeps")))
        try:
            (draft / "bundle").mkdir()
            (draft / "started").mkdir()
            replace(capture, _manifest={**capture._manifest, "trials": []}).write(draft / "bundle")
            with locked(draft.parent / ".names"):
                taken = {each.record.name for each in cls.all()}
                names = (record.name if n == 1 else f"{record.name}-{n}" for n in itertools.count(1))
                record = replace(
                    record, name=next(n for n in names if n not in taken and not Journal.find(n))
                )
                record.store(draft / "sweep.json")
                return cls(draft.rename(draft.with_name(record.id)), record)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @classmethod
    def all(cls) -> Iterator["SweepFolder"]:
        for file in (home() / "sweeps").glob("[!.]*/sweep.json"):
            with suppress(OSError, ValueError, TypeError):  # Deleted meanwhile, or damaged.
                yield cls(file.parent, SweepRecord.decode(file.read_bytes(), file))

    def trial_name(self, index: int) -> str:
        return f"{self.record.name}.{index + 1}"

    def capture(self, index: int) -> Capture:
        """One trial's program, whose files are links to the sweep's."""
        record, trial = self.record, self.record.trials[index]
        return StoredCapture(
            record.program,
            record.inventory,
            trial["arguments"],
            record.imports,
            record.versions,
            manifest_of(json.loads((self.bundle / MANIFEST).read_bytes()), trial),
            b"",
            [],
            {},
            warnings=tuple(record.warnings),
            header=record.header,
            source=record.source + _swept_text(record.swept, trial["arguments"]),
            needs=record.needs,
            needs_own_folder=record.needs_own_folder,
            secrets=tuple(record.secrets),
            sweep=record.id,
            jax_config=record.jax_config,
            origin=self.bundle,
        )

    def count_started(self) -> int:
        """Trials start in order."""
        try:
            return sum(name.isdecimal() for name in os.listdir(self.path / "started"))
        except FileNotFoundError:
            raise self.gone() from None

    def note_start(self, index: int, name: str) -> None:
        write_whole(self.path / "started" / str(index), [name.encode()])

    def journal(self, index: int) -> Journal | None:
        """None if that trial has no job, or its job has been deleted."""
        name = self.trial_name(index)
        with suppress(FileNotFoundError):  # The trial has not started.
            name = (self.path / "started" / str(index)).read_bytes().decode()
        journal = Journal.find(name)
        return journal if journal and journal.record.sweep == self.record.id else None

    def turn(self) -> AbstractContextManager[bool]:
        """Held to start a trial, to cancel, and to take or test the `driver` lock."""
        if not self.path.exists():
            raise self.gone()
        return locked(self.path / "turn")

    def driver(self) -> AbstractContextManager[bool]:
        """Held by the one process that starts the waiting trials, so it is free once that has gone."""
        return locked(self.path / "driver", wait=False)

    @property
    def cancelled(self) -> bool:
        return (self.path / "cancelled").exists()

    def cancel(self) -> None:
        with self.turn():
            (self.path / "cancelled").touch()
            self.drop_bundle()

    def drop_bundle(self) -> None:
        shutil.rmtree(self.bundle, ignore_errors=True)

    def gone(self) -> JobNotFound:
        return JobNotFound(f"Sweep {self.record.name} has been deleted.")

    def remove(self) -> None:
        (self.path / "sweep.json").unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)


def _swept_text(swept: list[str], arguments: dict[str, str]) -> str:
    return "\n# ---- This trial\n" + "".join(
        f"{name} = {arguments[name]}\n" for name in swept if name in arguments
    )
