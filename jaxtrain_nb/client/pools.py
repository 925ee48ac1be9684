"""Warm pods, as the jobs table and the command line see them. With none on record, no cluster is asked."""

import time
from collections.abc import Mapping
from typing import Any

from ..backends import open_backend
from ..backends.pods.pool_records import PoolRecord, pool_records
from ..options.definitions import Options, checked
from ..protocol.errors import BackendError, SubmitError
from ..protocol.wording import duration_text


def rows(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    found = []
    for pool in _chosen(options):
        try:
            facts, problem = _backend(pool).warm_pool(pool), None
        except (BackendError, SubmitError) as error:
            facts, problem = {"state": "unknown", "job": None, "expires": None}, str(error)
        if facts is None:
            continue
        left = facts["expires"] and max(facts["expires"] - time.time(), 0)
        found.append(
            {
                "kind": "warm pods",
                "name": pool.name,
                "backend": "kubernetes",
                "nodes": pool.nodes,
                "created": pool.created,
                "status": facts["state"],
                **dict.fromkeys(("started", "ended", "step")),
                "metrics": {},
                "note": f"ends in {duration_text(left)}" if left else facts["job"] and f"runs {facts['job']}",
                "problem": problem,
            }
        )
    return found


def stop(name: str, options: Mapping[str, Any]) -> bool:
    """Returns False if this user has no warm pods of that name."""
    return any(_backend(pool).stop_pool(name) for pool in _chosen(options) if pool.name == name)


def _chosen(options: Mapping[str, Any]) -> list[PoolRecord]:
    given = checked(options)
    return [
        pool
        for pool in pool_records()
        if all(
            given.get(name, value) == value
            for name, value in {"backend": "kubernetes", **pool.location}.items()
        )
    ]


def _backend(pool: PoolRecord) -> Any:
    location: dict[str, Any] = dict(pool.location)
    return open_backend(Options(backend="kubernetes", **location))
