"""Carries what a rank holds to its next worker: on this node after an error, or on another after a pause."""

from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

from ....protocol import kept, records
from ....protocol.errors import JaxtrainError
from ....protocol.requests import RunCell
from ....protocol.settings import Placement, Settings
from ...session import messages as say
from ..tracebacks import SetupError
from . import pausing, rescue
from .shell import Shell
from .surroundings import Surroundings
from .variables import Variables

_MOST_NAMED = 10
_RENEWED = "A cell ended while ranks waited for each other, so the session gets new processes."
_RESUMED = "The session has moved to new ranks."


class Carrier:
    """
    Attributes:
        files: The folder of the session's files.
        start: None until `take_up` has given the worker its variables.
    """

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        variables: Variables,
        shell: Shell,
        emit: Callable[[records.Record], None],
    ) -> None:
        self._settings, self._placement, self._emit = settings, placement, emit
        self._variables, self._shell = variables, shell
        self._rescued = placement.output(kept.RESCUED)
        self._resumed: pausing.Contents | None = None
        self.files = Path(placement.cwd) if settings.keep_files else placement.output("files")
        self.start: Surroundings | None = None

    def take_up(self) -> None:
        """What the last worker has saved, if anything. Every rank calls this."""
        variables, resumed, self.start = self._variables, self._resumed, Surroundings(self.files)
        for wanted in resumed.installs if resumed else ():
            self._shell.install(wanted)
        if self._rescued.exists():
            rank = self._placement.rank
            lost, known = rescue.restore(self._rescued, variables, rank, self.files)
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
        self._warn_of(self._save(donor), _RENEWED)

    def pack(self) -> say.Packed:
        """The main thread is idle, or its variables are saved already."""
        unsaved, path = self.start and not self._rescued.exists(), self._placement.output(kept.PAUSED)
        installs = self._resumed.installs if self._resumed and not self.start else self._shell.installs
        try:
            lost = self._save(donor=0) if unsaved else {}
            contents = pausing.pack(path, self._placement, self.files, installs)
            return say.Packed(path.stat().st_size, whole=not (lost or contents.left_out))
        except Exception as error:
            self._emit(records.Warning(f"A rank could not save its variables to pause: {error!r}"))
            return say.Packed()
        finally:
            if unsaved:
                self._rescued.unlink(missing_ok=True)

    def unpack(self, cell: RunCell) -> None:
        """For `take_up`. An error ends the session, so that no cell runs without its variables."""
        try:
            self._resumed = pausing.unpack(cell, self._settings, self._placement, self.files)
        except (OSError, BadZipFile, JaxtrainError, SetupError) as error:
            raise SetupError(
                f"could not take up what the paused session had left ({error}). If that is gone for good, "
                "the session's `restart()` starts empty ranks"
            ) from None

    def _save(self, donor: int) -> dict[str, str]:
        """Returns why each variable is lost that the notebook cannot send again."""
        assert self.start
        return rescue.save(self._variables, self.start, self._rescued, is_donor=donor == self._placement.rank)

    def _warn_of(self, lost: dict[str, str], lead: str) -> None:
        if lost:
            reasons = list(lost.values())[:_MOST_NAMED]
            reasons += [f"So were {', '.join(list(lost)[_MOST_NAMED:])}."] * (len(lost) > _MOST_NAMED)
            self._emit(
                records.Warning(f"{lead} It has kept all its variables but these: {' '.join(reasons)}")
            )
