"""What the notebook, the driver and the actors of a Ray job agree on. Nothing here imports Ray.

The job's working folder holds the user's files, and the rest of the bundle in a hidden folder. The
Jobs API returns no files, and its log only whole. So the driver writes to a folder among its node's
logs, whose files the dashboard serves one at a time: records in short segments, and blobs by digest.
Requests and large blobs go in as packages, which the dashboard puts into the cluster's store.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....protocol.blobs import read_file, verified
from ....protocol.files import locked
from ....protocol.records import Blob
from ....protocol.typed import Stored

BUNDLE = ".jaxtrain"
PLAN = "ray.json"
# The last line of a segment of records that has a successor.
CONTINUED = b"continued\n"
# In the job's folder: a file with the folder's own path.
WHERE = "where"
# Seconds between the controller's looks at the workers. `ray.train.report` takes one; Ray's own is 2.
POLL_INTERVAL = "0.1"


@dataclass(frozen=True)
class RayPlan(Stored):
    """The part of a job that only Ray needs.

    Attributes:
        scaling: The keywords of `ScalingConfig`.
        datasets: The names of the bundle's extras that build Ray Datasets.
        result_limit: The most bytes that a rank's blob may take on the driver's node.
        pieces: For each file that was too large for the working folder, the digests of its blobs.
    """

    id: str
    scaling: dict[str, Any]
    datasets: list[str]
    result_limit: int
    pieces: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, bundle: Path) -> "RayPlan":
        return cls.decode((bundle / PLAN).read_bytes(), "The plan of the Ray job")


def folder_name(job_id: str) -> str:
    return f"jaxtrain-{job_id}"


def segment_name(number: int) -> str:
    return f"records-{number:06d}.jsonl"


def package_name(job_id: str, part: str) -> str:
    return f"_ray_pkg_{folder_name(job_id)}-{part}"


def pace(since_news: float, slowest: float) -> float:
    """Seconds until the next look. Neither way of the pipe can be waited on, so both ends poll.

    Requests come in bursts and are answered soon, so they look often just after one.
    """
    return min(max(since_news / 20, 0.005), slowest)


def open_bundle() -> Path:
    """Complete the bundle in the working folder, which the job's processes on one node share."""
    bundle = Path(BUNDLE).absolute()
    with locked(bundle / PLAN):
        if not (bundle / "files").exists():
            for name, pieces in RayPlan.read(bundle).pieces.items():
                _join(bundle.parent / name, pieces)
            (bundle / "files").symlink_to("..")
    return bundle


def _join(target: Path, pieces: list[str]) -> None:
    """Each blob came as one of the runtime environment's `py_modules`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(target, "wb") as whole:
        for digest in pieces:
            found = next(path for folder in sys.path if (path := Path(folder, digest)).is_file())
            whole.writelines(verified(read_file(found), Blob(digest=digest)))
    target.chmod(found.stat().st_mode)
