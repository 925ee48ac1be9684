"""What the notebook, the driver and the actors of a Ray job agree on. Nothing here imports Ray.

The job's working folder holds the user's files, and the rest of the bundle in a hidden folder. The
Jobs API returns no files, and its log only whole. So the driver writes to a folder among its node's
logs, whose files the dashboard serves one at a time: records in short segments, then results.
"""

import fcntl
import json
import os
import shutil
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ....protocol.events import check_format

FORMAT = 1
BUNDLE = ".jaxtrain"
PLAN = "ray.json"
# The last line of a segment of records that has a successor.
CONTINUED = b"continued\n"
# In the job's folder: a file with the folder's own path, and one that orders the ranks' stacks.
WHERE = "where"
STACKS = "stacks"
# Ray expands `$NAME` in the variables of a runtime environment, so such values travel in this one.
VERBATIM = "JAXTRAIN_RAY_VERBATIM"
# Seconds between the controller's looks at the workers. `ray.train.report` takes one; Ray's own is 2.
POLL_INTERVAL = "0.1"


@dataclass(frozen=True)
class RayPlan:
    """The part of a job that only Ray needs.

    Attributes:
        scaling: The keywords of `ScalingConfig`.
        datasets: The names of the bundle's extras that build Ray Datasets.
        result_limit: The most bytes that a rank's result may take on the driver's node.
        pieces: For each file that was too large for the working folder, the pieces that make it.
    """

    id: str
    scaling: dict[str, Any]
    datasets: list[str]
    result_limit: int
    pieces: dict[str, list[str]] = field(default_factory=dict)

    def encode(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, bundle: Path) -> "RayPlan":
        stored = json.loads((bundle / PLAN).read_bytes())
        check_format(stored.pop("format"), FORMAT, "The plan of the Ray job")
        return cls(**stored)


def folder_name(job_id: str) -> str:
    return f"jaxtrain-{job_id}"


def segment_name(number: int) -> str:
    return f"records-{number:06d}.jsonl"


def result_name(rank: int) -> str:
    return f"result-{rank}"


def stored_result(storage: str, job_id: str, rank: int) -> str:
    """Where a result goes that is past the limit."""
    return f"{storage.rstrip('/')}/{folder_name(job_id)}-{result_name(rank)}"


def verbatim_variables() -> dict[str, str]:
    return dict(json.loads(bytes.fromhex(os.environ.get(VERBATIM, "")) or "{}"))


def open_bundle() -> Path:
    """Complete the bundle in the working folder, which the job's processes on one node share."""
    bundle = Path(BUNDLE).absolute()
    with open(bundle / PLAN, "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (bundle / "files").exists():
            for name, pieces in RayPlan.read(bundle).pieces.items():
                _join(bundle.parent / name, pieces)
            (bundle / "files").symlink_to("..")
    return bundle


def _join(target: Path, pieces: list[str]) -> None:
    """Each piece came as one of the runtime environment's `py_modules`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(target, "wb") as whole:
        for piece in pieces:
            found = next(path for folder in sys.path if (path := Path(folder, piece)).is_file())
            with open(found, "rb") as part:
                shutil.copyfileobj(part, whole)
            shutil.copymode(found, target)
