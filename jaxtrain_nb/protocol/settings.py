"""What a supervisor is told: the job's settings, and its own place in the job."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .typed import Stored

# Requests to the warm parent are padded to one size, so that two never run together.
REQUEST_SIZE = 4096


def may_retry(attempt: int, retries: int, fatal: bool = False) -> bool:
    """Whether another attempt may follow one that has failed. Attempts count from 1."""
    return not fatal and attempt <= retries


def cell_file(cell: str, name: str) -> str:
    """What a blob of one of its cells is called in a session's working folder."""
    return f"{cell}.{name}"


@dataclass(frozen=True)
class Settings(Stored):
    """The same on every rank; stored in the bundle. Durations are in seconds.

    Attributes:
        token: Shows the leader that a supervisor belongs to this job.
        key: Signs the requests that lead to code being run. It never crosses a port.
        platform: "gpu" or "tpu" if the job must not run on anything else.
        imports: The installed modules that the program imports.
        versions: The notebook's Python and libraries.
        jax_config: JAX options that the notebook has changed.
        pull: Whether all that the cell changes is wanted back, whatever its size; or only `pull_names`.
        independent: Whether the ranks are meant to work apart.
        keep_files: Whether the files that the job writes are lost unless it keeps them.
        session: If the job is a session, which runs cells, how long it may idle.
        is_warm: Whether that session is a set of warm nodes: each of its cells is a job in fresh workers.
        pdb: Whether a rank that raises opens the debugger.
        attended: Whether a cell waits for the job from its start.
    """

    token: str
    nodes: int = 1
    retries: int = 0
    timeout: float | None = None
    stall_timeout: float | None = None
    grace: float = 30.0
    storage: str | None = None
    platform: str = "cpu"
    devices: int | None = None
    pip: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    jax_config: dict[str, Any] = field(default_factory=dict)
    pull: bool = False
    pull_names: list[str] = field(default_factory=list)
    independent: bool = False
    keep_files: bool = False
    session: float | None = None
    is_warm: bool = False
    key: str = ""
    pdb: bool = False
    attended: bool = False

    def write(self, bundle: Path) -> None:
        (bundle / "settings.json").write_bytes(self.encode())

    @classmethod
    def read(cls, bundle: Path) -> "Settings":
        return cls.decode((bundle / "settings.json").read_bytes(), "The bundle")


@dataclass(frozen=True)
class Placement:
    """One rank's surroundings, as its backend arranged them.

    Attributes:
        workdir: This rank's own writable folder, with its inbox and the blobs that it leaves.
        cwd: Where the user's code runs.
        cache: A writable folder for installed packages and compiled programs.
        host: The address of rank 0. On 127.0.0.1, nothing listens on any other interface.
        address: This node's own address, for CPU collectives. By default, the one that leads to rank 0.
        control_port: Where rank 0's supervisor leads the others.
        coordinator_port: JAX's port; 0 picks a free one for each attempt.
        attempt: The first attempt that this supervisor may join; above 1 on a replaced node.
        replaceable: Whether a lost node comes back, so that waiting for it makes sense.
        patience: How long to wait for the other ranks before failing. With None, rank 0 must
            be listening already, unless nodes are replaceable.
        forkable: Whether the worker may be forked from the supervisor, keeping its imports.
        owner: A file that the waiting kernel has locked. If it is there but unlocked, the
            kernel has died and the job is cancelled.
        env: Variables for this rank's worker alone.
        path: Folders to add to the end of the worker's `sys.path`.
        shared_cwd: Whether ranks on other machines have the very same `cwd`, on a shared disk.
        is_scratch: Whether `workdir` goes with the node, so that its blobs must leave over the network first.
    """

    rank: int
    bundle: str
    workdir: str
    cwd: str
    cache: str
    host: str = "127.0.0.1"
    control_port: int = 29501
    coordinator_port: int = 0
    attempt: int = 1
    replaceable: bool = False
    patience: float | None = None
    forkable: bool = False
    owner: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    address: str | None = None
    shared_cwd: bool = False
    is_scratch: bool = False

    @property
    def listen_on(self) -> str:
        return self.host if self.host == "127.0.0.1" else ""

    def output(self, name: str) -> Path:
        """Where the worker writes a file before it announces it with a `Blob` record."""
        return Path(self.workdir, name)

    def cell_output(self, cell: str, name: str) -> Path:
        return self.output(cell_file(cell, name))

    @property
    def inbox(self) -> Path:
        return Path(self.workdir, "requests")

    @property
    def received(self) -> Path:
        """On rank 0, the `BlobFolder` that the pipe's `put` fills."""
        return Path(self.workdir, "blobs")


@dataclass(frozen=True)
class Placements(Stored):
    """Those of all ranks of a local job, which the warm parent starts together."""

    ranks: list[Placement]
