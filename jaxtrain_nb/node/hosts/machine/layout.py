"""Where a job's things lie in its folder on a host."""

from pathlib import PurePosixPath

from ....protocol.settings import Placement

RECORD = "job.json"
LOG = "log"
ALIVE = "alive"
# On Slurm: the values of --env, and a mark that no further round may start.
ENVIRONMENT = "environment.sh"
CANCELLED = "cancelled"


def placement(folder: str, rank: int) -> Placement:
    """`folder` lies two levels below the private one."""
    return Placement(
        rank,
        bundle=f"{folder}/bundle",
        workdir=f"{folder}/ranks/{rank}",
        cwd=f"{folder}/bundle/files",
        cache=str(PurePosixPath(folder).parents[1] / "cache"),
    )
