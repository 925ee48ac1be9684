"""What the cell that shows a job does once it has finished, so that no view says the same."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ending:
    raises: bool = False
    pulls: bool = False


NOTHING = Ending()
