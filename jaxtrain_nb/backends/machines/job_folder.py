"""A job's folder on a host, and the files that go in and out."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from ...history.record import JobRecord, read_shared
from ...node.hosts.machine import layout, relay
from ...options.definitions import Options
from ...protocol.errors import BackendError, SubmitError
from ...protocol.settings import Placement
from ..chunked_bundle import ChunkedBundle
from ..relay import files
from ..relay.link import Reply, ask, call
from .host import Host, greet


@dataclass(frozen=True)
class JobFolder:
    """One folder of a job, on one host.

    `path` is relative to the host's private folder. `ranks` are those that work in it.
    """

    host: Host
    path: str
    ranks: tuple[int, ...]

    def __truediv__(self, name: str) -> str:
        return f"{self.path}/{name}"

    def placement(self, rank: int) -> Placement:
        return layout.placement(self.path, rank)

    @property
    def inboxes(self) -> list[str]:
        return [str(self.placement(rank).inbox) for rank in self.ranks]

    def write(self, name: str, content: bytes) -> Future[Reply]:
        return ask(self.host, "write", self / name, 0, data=content)

    def remove(self) -> Future[Reply]:
        return ask(self.host, "remove", self.path)


def create_all(folders: Sequence[JobFolder], bundle: ChunkedBundle) -> None:
    files.put_bundle(relay.STORE, bundle, [each.host for each in folders])
    for answer in [ask(each.host, "unpack", each.path, bundle.files, each.inboxes) for each in folders]:
        answer.result()


def records_on(host: Host, pattern: str) -> list[JobRecord]:
    """Of the jobs whose folders match."""
    texts = call(host, "texts", f"{pattern}/{layout.RECORD}")
    return [record for text in texts if (record := read_shared(text, f"A job on {host}"))]


def variables(options: Options) -> dict[str, str]:
    """A job that asks for no accelerator takes none."""
    return {**({"JAX_PLATFORMS": "cpu"} if options.platform == "cpu" else {}), **options.env}


def check_storage(options: Options) -> None:
    storage = options.storage
    if storage and "://" not in storage and not storage.startswith(("/", "~")):
        raise SubmitError(
            f"--storage {storage} would lie in the job's own folder on the nodes, and go with it. "
            "Give a path that starts with / or ~, or a URL."
        )


def default_storage(folder: JobFolder, record: JobRecord) -> str:
    """In the job's folder, unless it has none, or is a session, whose checkpoints outlast its ranks."""
    try:
        (said,) = greet([folder.host])
    except BackendError as error:
        raise SubmitError(str(error)) from None
    is_apart = record.is_session or record.warm_nodes is not None
    return f"{said['root']}/{f'checkpoints/{record.id}' if is_apart else folder / 'checkpoints'}"
