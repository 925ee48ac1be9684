"""Joins the lines that several ranks print alike, so that the text view shows each once."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(slots=True)
class _Held:
    text: str
    since: float
    is_taken: bool = False


class SharedLines:
    """Holds a line until every rank has printed it, or it is due. Each rank's lines keep their order."""

    def __init__(self, nodes: int) -> None:
        self._nodes = nodes
        self._arrivals: deque[_Held] = deque()
        self._queues: defaultdict[int, deque[_Held]] = defaultdict(deque)
        self._printers: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def __len__(self) -> int:
        return len(self._arrivals)

    def add(self, rank: int, text: str, now: float) -> None:
        line = _Held(text, now)
        self._arrivals.append(line)
        self._queues[rank].append(line)
        self._printers[text][rank] += 1

    def release(self, before: float) -> Iterator[tuple[list[int], str]]:
        """Lines, each with the ranks that printed it. Those that came before that time wait no longer."""
        while self._arrivals:
            oldest = self._arrivals[0]
            if not oldest.is_taken:
                printers = list(self._printers[oldest.text])
                if len(printers) < self._nodes and oldest.since >= before:
                    return
                for rank in printers:
                    while (earlier := self._queues[rank][0].text) != oldest.text:
                        yield self._take(earlier)
                yield self._take(oldest.text)
            self._arrivals.popleft()

    def _take(self, text: str) -> tuple[list[int], str]:
        """From every rank whose next line it is."""
        printers = self._printers[text]
        ranks = sorted(rank for rank in printers if self._queues[rank][0].text == text)
        for rank in ranks:
            self._queues[rank].popleft().is_taken = True
        printers -= Counter(ranks)
        if not printers:
            del self._printers[text]
        return ranks, text
