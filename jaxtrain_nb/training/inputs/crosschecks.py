"""Comparing values between ranks while none of them waits.

Each rank posts its values at JAX's coordinator, a bundle at a time, and compares them with those
of the rank before it. So the cost to a rank does not grow with their number.
"""

import itertools
import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import jax

from .. import context, key_value_store

# Given the values of two ranks, by rank. It may warn, or raise.
Complaint = Callable[[dict[int, Any]], None]

_INTERVAL = 0.5
_PATIENCE = 10.0
_log = logging.getLogger(__name__)


class CrossCheck:
    """Compares this rank's values with those of its neighbour among `ranks`, on a thread of its own."""

    def __init__(self, ranks: Sequence[int]) -> None:
        self._rank = jax.process_index()
        self._peer = ranks[ranks.index(self._rank) - 1]
        self._folder = f"checks/{hash(tuple(ranks))}"
        self._fresh: deque[tuple[str, Any, Complaint]] = deque()
        self._mine: dict[str, tuple[Any, Complaint]] = {}
        self._theirs: dict[str, Any] = {}
        self._bundles = itertools.count()
        self._lock = threading.Lock()
        self._failure: Exception | None = None
        self._job: context.JobContext | None = None
        threading.Thread(target=self._keep_comparing, name="jaxtrain-checks", daemon=True).start()

    def add(self, key: str, value: Any, complain: Complaint) -> None:
        """Have `value`, which JSON must give back unchanged, compared soon and before the job ends."""
        self._fresh.append((key, value, complain))
        job = context.current()
        if job is not None and job is not self._job:
            self._job = job
            job.on_return.append(self._finish)

    def wait_for(self, key: str) -> None:
        """Wait until that value has been compared, unless the other rank is far behind."""
        deadline, pause = time.monotonic() + _PATIENCE, 0.0005
        self._compare()
        while key in self._mine and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(1.5 * pause, 0.05)
            self._compare()

    def raise_failure(self) -> None:
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure

    def _finish(self) -> None:
        self._compare()  # Whichever rank ends later sees the last values of both.
        self.raise_failure()

    def _keep_comparing(self) -> None:
        while True:
            time.sleep(_INTERVAL)
            try:
                if self._fresh or self._mine:
                    self._compare()
            except Exception as error:  # The coordinator has gone, and the job with it.
                _log.info("The ranks' data is no longer compared: %s", error)
                return

    def _compare(self) -> None:
        with self._lock:
            if fresh := [self._fresh.popleft() for _ in range(len(self._fresh))]:
                self._mine |= {key: (value, complain) for key, value, complain in fresh}
                bundle = json.dumps({key: value for key, value, _ in fresh})
                key_value_store.put(f"{self._folder}/{self._rank}/{next(self._bundles)}", bundle)
            for name, bundle in key_value_store.get_all(f"{self._folder}/{self._peer}").items():
                self._theirs |= json.loads(bundle)
                key_value_store.delete(f"{self._folder}/{self._peer}/{name}")
            for key in [key for key in self._mine if key in self._theirs]:
                (mine, complain), theirs = self._mine[key], self._theirs.pop(key)
                try:
                    if mine != theirs:
                        complain(dict(sorted({self._rank: mine, self._peer: theirs}.items())))
                except Exception as error:
                    self._failure = self._failure or error
                del self._mine[key]


_checks: dict[tuple[int, ...], CrossCheck] = {}
_making = threading.Lock()


def among(ranks: Sequence[int]) -> CrossCheck:
    """The one that this process uses with these ranks."""
    with _making:
        if (key := tuple(ranks)) not in _checks:
            _checks[key] = CrossCheck(key)
        return _checks[key]
