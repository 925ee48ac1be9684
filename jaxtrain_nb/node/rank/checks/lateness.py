"""Gloo gives a peer 30 seconds to connect, and has no setting for it.

It connects a group of devices at the group's first collective, so there the ranks wait for each other
first. Where it gives up all the same, the rank that had not come is named.
"""

import re
import time
import zlib
from collections.abc import Iterable, Sequence

from ....protocol.wording import name_ranks
from .notes import RankNotes

_TIMED_OUT = re.compile(r"Gloo .*(timed out|timeout)", re.I | re.S)
# When one rank gives up, all that wait with it fail within this time.
_ROLL_CALL = 1.0
_LOOK_AGAIN = 0.5


class Meetings:
    """Has the ranks wait for each other before the first collective of each group of devices."""

    def __init__(self, notes: RankNotes) -> None:
        self._notes = notes
        self._connected: set[str] = set()

    def meet(self, groups: Iterable[str], devices: Sequence[int], ranks: Iterable[int]) -> None:
        """Wait for `ranks` to reach a program with these groups, as HLO writes them, of these devices."""
        topics = {f"meeting/{zlib.crc32(f'{devices} {group}'.encode())}" for group in groups}
        topics -= self._connected
        self._connected |= topics
        for topic in topics:
            self._notes.post(topic)
        for rank in sorted(set(ranks) - {self._notes.rank}):
            for topic in topics:
                self._wait(topic, rank)

    def _wait(self, topic: str, rank: int) -> None:
        """A rank that has finished, or waits at another meeting, may never come. Gloo then has its say."""
        notes = self._notes
        if notes.read(topic, rank, _LOOK_AGAIN):
            return
        notes.post("state", "waiting")
        while not notes.read(topic, rank, _LOOK_AGAIN):
            if notes.read("state", rank) in ("waiting", "finished"):
                break
        notes.post("state", "running")

    def leave(self) -> None:
        self._notes.post("state", "finished")

    def blame(self, error: str) -> str | None:
        """Answer the roll call after an error from Gloo. Returns the rest of "Rank N", if some were late."""
        notes, gave_up = self._notes, bool(_TIMED_OUT.search(error))
        notes.post("failed", "gave up" if gave_up else "cut off")
        if not gave_up:
            # This failure would end the job before the rank that knows the cause has told it.
            time.sleep(_ROLL_CALL / 4)
            if "gave up" in notes.read_all("failed").values():
                time.sleep(2 * _ROLL_CALL)
            return None
        time.sleep(_ROLL_CALL)
        absent = set(range(notes.nodes)) - set(notes.read_all("failed"))
        if finished := [rank for rank in absent if notes.read("state", rank) == "finished"]:
            return (
                f"waited in a collective, but {name_ranks(finished)} had finished without reaching it. "
                "Every rank must run the same computations on global arrays"
            )
        if not absent:
            return None
        late = f"{name_ranks(absent)} {'was' if len(absent) == 1 else 'were'}"
        return (
            f"gave up waiting: {late} more than 30 s late "
            "for a collective, which is JAX's limit on CPUs. After the slow part, and before this one, call "
            '`jax.experimental.multihost_utils.sync_global_devices("ready")`, which waits longer'
        )
