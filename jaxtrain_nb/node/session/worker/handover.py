"""Carries what a rank holds to its next worker: on this node after an error, or on another after a pause."""

from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

from ....protocol import kept, records
from ....protocol.errors import JaxtrainError, SetupError
from ....protocol.files import DISK_FULL
from ....protocol.requests import RunCell
from ....protocol.settings import Placement, Settings
from .. import cell_messages
from ..rescue_file import RescueFile
from . import pausing, rescue
from .installs import Installs
from .surroundings import Surroundings
from .variables import Variables

_MOST_NAMED = 10
_RENEWED = "A cell ended while ranks waited for each other, so the session gets new processes."
_RESUMED = "The session has moved to new ranks."
_OTHER_OPTIONS = (
    "could not take up all variables under the new options: {reasons} Resume it with the devices and "
    "packages that it had"
)


class Handover:
    """Saves this worker's variables and files, and takes up those of the last worker.

    Attributes:
        files: The folder of the session's files.
        start: None until `take_up` has given the worker its variables.
        saved: Set once its collectives are out of step, and it waits to be replaced.
    """

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        variables: Variables,
        installs: Installs,
        emit: Callable[[records.Record], None],
    ) -> None:
        self._settings = settings
        self._placement = placement
        self._emit = emit
        self._variables, self._installs = variables, installs
        self._rescued = RescueFile(placement)
        self._resumed: pausing.PauseContents | None = None
        self._must_be_whole = False
        self.files = Path(placement.cwd) if settings.keep_files else placement.output("files")
        self.start: Surroundings | None = None
        self.saved: rescue.Saved | None = None

    def take_up(self) -> None:
        """What the last worker has saved, if anything. Every rank calls this."""
        variables, resumed, self.start = self._variables, self._resumed, Surroundings(self.files)
        for wanted in resumed.installs if resumed else ():
            self._installs.install(wanted)
        if rescued := self._rescued.find():
            lost, known = rescue.restore(rescued, variables, self._placement.rank, self.files)
            if self._must_be_whole and (unloaded := [why for name, why in lost.items() if name not in known]):
                raise SetupError(_OTHER_OPTIONS.format(reasons=" ".join(unloaded[:_MOST_NAMED])))
            self._rescued.clear()
            news = lost.keys() if resumed else lost.keys() - known
            untold = {name: why for name, why in variables.lost.items() if name in news}
            self._warn_of(untold, _RESUMED if resumed else _RENEWED)
        else:
            self._emit(records.Names(afresh=True))
        if resumed:
            if resumed.left_out:
                self._emit(records.Names(lost_files=resumed.left_out))
                self._emit(records.Warning(f"{_RESUMED} {resumed.why_left_out}"))
            self._emit(records.Resumed())

    def look_around(self) -> None:
        if self.start:
            self.start.look()

    def save(self, donor: int) -> None:
        if not self.saved:
            self.saved = self._save(is_donor=donor == self._placement.rank)
            self._warn_of(self.saved.lost, _RENEWED)

    def save_again(self) -> None:
        """After a pull, since the next worker must know what the notebook has got."""
        if self.saved:
            self.saved = self._save(is_donor=bool(self.saved.donor))

    def pack(self, seconds: float | None) -> cell_messages.Packed:
        """Write the blob of a pause. The main thread must be idle, or have had its variables saved."""
        unsaved = self.start and not self._rescued.find()
        installs = self._resumed.installs if self._resumed and not self.start else self._installs.so_far
        try:
            lost = self._save(is_donor=self._placement.rank == 0).lost if unsaved else {}
            contents = pausing.pack(self._placement, self._rescued.find(), self.files, installs, seconds)
            size = self._placement.output(kept.PAUSED).stat().st_size
            return cell_messages.Packed(size, whole=not (lost or contents.left_out))
        except Exception as error:
            is_full = isinstance(error, OSError) and error.errno in DISK_FULL
            return cell_messages.Packed(
                problem=f"its disk is full, at {self._placement.workdir}" if is_full else repr(error)
            )
        finally:
            if unsaved:
                self._rescued.clear()

    def unpack(self, cell: RunCell) -> None:
        """For `take_up`. An error ends the session, so that no cell runs without its variables."""
        self._must_be_whole = cell.has_other_options
        try:
            self._resumed = pausing.unpack(cell, self._settings, self._placement, self.files)
        except (OSError, BadZipFile, JaxtrainError, SetupError) as error:
            raise SetupError(
                f"could not take up what the paused session had left ({error}). If that is gone for good, "
                "the session's `restart()` starts empty ranks"
            ) from None

    def _save(self, is_donor: bool) -> rescue.Saved:
        assert self.start
        return rescue.save(self._variables, self.start, self._rescued, is_donor)

    def _warn_of(self, lost: dict[str, str], lead: str) -> None:
        if lost:
            reasons = list(lost.values())[:_MOST_NAMED]
            if others := list(lost)[_MOST_NAMED:]:
                reasons.append(f"So were {', '.join(others)}.")
            self._emit(
                records.Warning(f"{lead} It has kept all its variables but these: {' '.join(reasons)}")
            )
