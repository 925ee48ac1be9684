"""Runs a small real job where a profile's jobs would run, and says what it found there."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..backends import open_backend
from ..client import api
from ..client.job import Job
from ..node import probe
from ..node.blob_storage import BlobStorage
from ..node.versions import installed_versions
from ..options.definitions import Options
from ..protocol.errors import JaxtrainError
from ..protocol.wording import duration_text, name_ranks, plural, size_text

# Time enough for a cluster to add a node and pull an image.
PATIENCE = 900.0
# Whether all is well, about what, and the words.
Found = tuple[bool, str, str]
Report = Mapping[str, Any]


def run(given: Mapping[str, Any], options: Options) -> list[Found]:
    name, storage = f"probe-{secrets.token_hex(4)}", options.storage
    ours = None
    try:
        if storage and "://" not in storage and open_backend(options).shares_disk:
            ours = BlobStorage(storage := os.path.abspath(os.path.expanduser(storage)), name)
        elif storage and ("://" in storage or os.path.isdir(storage)):
            ours = BlobStorage(storage, name)
        with suppress(OSError):  # Then the ranks do not find it, and say so.
            if ours:
                ours.put(probe.NOTEBOOK, [b"here"])
        seconds, reports = _reports({**given, "nodes": _nodes(options)}, storage, name)
    except (JaxtrainError, TimeoutError) as error:
        return [(False, "job", str(error))]
    finally:
        with suppress(OSError):  # The report already says if the storage does not work.
            if ours:
                ours.remove()
    started = f"{plural(len(reports), 'rank')} started in {duration_text(seconds)}."
    return [(True, "job", started), *_machines(reports), _sums(reports), _storage(storage, reports)]


def _nodes(options: Options) -> int:
    """Two, unless the hardware decides."""
    if options.hosts and options.has_effect("hosts"):
        return len(options.hosts)
    return options.nodes if options.tpu else 2


def _reports(given: Mapping[str, Any], storage: str | None, name: str) -> tuple[float, list[Report]]:
    job = api.submit(
        probe.measure, (storage, name), **{**given, "name": name, "retries": 0, "dry_run": False}
    )
    assert isinstance(job, Job)
    try:
        reports = [job.wait(PATIENCE).result(rank) for rank in range(job.record.nodes)]
        return max((job.state().started or 0) - job.record.created, 0), reports
    except TimeoutError as error:
        raise TimeoutError(f"{error} {job.state().waiting or ''}".strip()) from None
    finally:
        job.delete()


def _machines(reports: list[Report]) -> Iterator[Found]:
    for rank, report in enumerate(reports):
        devices = report["devices"]
        kinds = ", ".join(f"{devices.count(kind)} x {kind}" for kind in dict.fromkeys(devices))
        yield True, "devices", f"Rank {rank} on {report['host']}: {kinds}; {plural(report['cores'], 'core')}"
    first, here = reports[0]["versions"], installed_versions(probe.LIBRARIES)
    listed = (
        f"{name} {version}" + (f" (here {here[name]})" if here.get(name, version) != version else "")
        for name, version in first.items()
    )
    yield True, "versions", ", ".join(listed)
    for rank, report in enumerate(reports):
        if differing := [
            name for name in ("jax", "jaxlib") if report["versions"].get(name) != first.get(name)
        ]:
            theirs = f"Rank {rank} has {differing[0]} {report['versions'].get(differing[0])}"
            yield (
                False,
                "versions",
                f"{theirs}, and rank 0 has {first.get(differing[0])}. Install one on all nodes.",
            )


def _sums(reports: list[Report]) -> Found:
    small, large = (max(report[size] for report in reports) for size in ("small", "large"))
    hosts = {report["host"] for report in reports}
    alone = " The ranks share a host, so no network was tried." if len(hosts) == 1 else ""
    return (
        True,
        "collectives",
        f"A sum over all devices takes {1000 * small:.2f} ms for one number, and {1000 * large:.0f} ms for "
        f"{size_text(probe.LARGE_BYTES)}: {size_text(probe.LARGE_BYTES / large)} a second.{alone}",
    )


def _storage(storage: str | None, reports: list[Report]) -> Found:
    if not storage:
        return True, "storage", "No --storage is set, so none was tried."
    if failed := [rank for rank, report in enumerate(reports) if report["unwritable"]]:
        said = reports[failed[0]]["unwritable"]
        fix = "Let the job's user or credentials write there, or choose another --storage."
        return False, "storage", f"{name_ranks(failed).capitalize()} cannot write to {storage}: {said}. {fix}"
    if blind := [rank for rank, report in enumerate(reports) if report["unseen"]]:
        missed = f"rank {blind[0]} does not see what {name_ranks(reports[blind[0]]['unseen'])} wrote"
        fix = "Mount one file system there on every node, or use a bucket."
        return False, "storage", f"The ranks do not share {storage}: {missed}. {fix}"
    if all(report["notebook"] for report in reports):
        return True, "storage", f"The ranks and this machine share {storage}."
    return (
        True,
        "storage",
        f"The ranks share {storage}. This machine does not, so jt.load_checkpoint cannot read it.",
    )
