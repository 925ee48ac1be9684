"""Small values shared among ranks through JAX's coordinator.

No device takes part, so an exchange neither waits for the running step nor can be interleaved
wrongly with its collectives.
"""

import itertools
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax

from . import key_value_store

# A rank that never comes is for stall detection to report: only the user knows how long is too long.
PATIENCE = 7 * 24 * 3600

_rounds: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def gather(purpose: str, value: Any, ranks: Sequence[int] | None = None, channel: str = "main") -> list[Any]:
    """Every rank's `value`, in rank order, after a trip through JSON.

    Args:
        purpose: The user's call that this serves; ranks that have come for different ones fail.
        ranks: Those that take part; all by default.
        channel: Exchanges on one channel are matched in order, so each thread needs its own.
    """
    ranks = range(jax.process_count()) if ranks is None else ranks
    message = json.dumps([purpose, value])
    if len(ranks) == 1:
        return [json.loads(message)[1]]
    replies = json.loads(_exchange(message, ranks, channel))
    purposes = [reply[0] for reply in replies]
    if len(set(purposes)) > 1:
        raise RuntimeError(
            f"The ranks are out of step: {by_rank(purposes, ranks)}. Every rank must make the same "
            "calls to jt.batches, jt.save and jt.restore, in the same order."
        )
    return [reply[1] for reply in replies]


def on_rank_0(purpose: str, work: Callable[[], Any]) -> Any:
    """Only rank 0 does the work. Every rank gets its result, or its OSError."""
    return outcome(gather(purpose, attempt(work) if jax.process_index() == 0 else None)[0])


def attempt(work: Callable[[], Any]) -> dict[str, Any]:
    """The result or the OSError, as JSON for `outcome`."""
    try:
        return {"value": work()}
    except OSError as error:
        return {"error": str(error), "is_missing": isinstance(error, FileNotFoundError)}


def outcome(attempted: dict[str, Any]) -> Any:
    if "error" in attempted:
        raise (FileNotFoundError if attempted["is_missing"] else OSError)(attempted["error"])
    return attempted["value"]


def by_rank(values: Iterable[Any], ranks: Iterable[int] | None = None) -> str:
    """For an error message: `rank 0, 2: a; rank 1: b`."""
    groups = defaultdict(list)
    for rank, value in zip(ranks or itertools.count(), values, strict=False):
        groups[str(value)].append(str(rank))
    return "; ".join(f"rank {', '.join(members)}: {value}" for value, members in groups.items())


def _exchange(message: str, ranks: Sequence[int], channel: str) -> str:
    prefix = f"{channel}/{zlib.crc32(str(list(ranks)).encode())}"
    number = next(_rounds[prefix])
    folder = f"{prefix}/{number}"
    if jax.process_index() != ranks[0]:
        key_value_store.put(f"{folder}/{jax.process_index()}", message)
        return key_value_store.wait_for(f"{folder}/all", PATIENCE)
    others = [key_value_store.wait_for(f"{folder}/{rank}", PATIENCE) for rank in ranks[1:]]
    replies = "[" + ",".join([message, *others]) + "]"
    key_value_store.put(f"{folder}/all", replies)
    # Every rank has come to this round, so none still reads the last.
    key_value_store.delete(f"{prefix}/{number - 1}/")
    return replies
