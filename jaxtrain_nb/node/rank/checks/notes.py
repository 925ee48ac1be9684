"""Notes that the ranks' checks leave for each other."""

from ....training import key_value_store


class RankNotes:
    """One text for each rank and topic, which every rank can read.

    Each rank posts first and reads afterwards. So the last to come sees them all, and none has to wait.
    """

    def __init__(self, rank: int, nodes: int) -> None:
        self.rank = rank
        self.nodes = nodes

    def post(self, topic: str, text: str = "-") -> None:
        key_value_store.put(f"checks/{topic}/{self.rank}", text)

    def read(self, topic: str, rank: int, patience: float = 0) -> str | None:
        return key_value_store.get(f"checks/{topic}/{rank}", patience)

    def read_all(self, topic: str) -> dict[int, str]:
        return {int(rank): text for rank, text in key_value_store.get_all(f"checks/{topic}").items()}

    def claim(self, duty: str) -> bool:
        """True for the first rank that asks, and for no other."""
        return key_value_store.claim(f"checks/{duty}")
