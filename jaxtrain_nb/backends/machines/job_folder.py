"""A job's folder on a host, and the files that go in and out."""

import hashlib
import itertools
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from ...history.journal import Journal
from ...history.record import JobRecord, read_shared, slug
from ...node.hosts.machine import layout, relay
from ...options.definitions import Options
from ...protocol.blobs import CHUNK
from ...protocol.errors import SubmitError
from ...protocol.records import Blob
from ...protocol.settings import Placement
from ..base import Launch
from ..chunked_bundle import ChunkedBundle
from .host import Host
from .link import Answer, ask, call

# Chunks that are under way at once, so that a far host is not waited for after each.
_WINDOW = 8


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

    def write(self, name: str, content: bytes) -> Future[Answer]:
        return ask(self.host, "write", self / name, 0, data=content)

    def remove(self) -> Future[Answer]:
        return ask(self.host, "remove", self.path)

    def get(self, path: str, size: int | None) -> Iterator[bytes]:
        asked: deque[Future[Answer]] = deque()
        offset = 0
        while True:
            while not asked or (len(asked) < _WINDOW and offset < (size or 0)):
                asked.append(ask(self.host, "read", path, offset, CHUNK))
                offset += CHUNK
            yield (part := asked.popleft().result().data)
            if len(part) < CHUNK:
                return


def create_all(folders: Sequence[JobFolder], bundle: ChunkedBundle) -> None:
    """Each host is sent only what it lacks."""
    asked = {each.host: ask(each.host, "missing", list(bundle.pieces)) for each in folders}
    lacking = {host: set(answer.result().value) for host, answer in asked.items()}
    wanted = ((bundle.blob(each), [h for h in lacking if each in lacking[h]]) for each in bundle.pieces)
    put(relay.STORE, ((blob, bundle.read(blob), hosts) for blob, hosts in wanted if hosts))
    for answer in [ask(each.host, "unpack", each.path, bundle.files, each.inboxes) for each in folders]:
        answer.result()


def put(blob_folder: str, blobs: Iterable[tuple[Blob, Iterable[bytes], list[Host]]]) -> None:
    """Get each blob into that `BlobFolder` of its hosts, to all of them at once."""
    sent: deque[Future[Answer]] = deque()
    # Hosts may share a disk.
    drafts: dict[Host, str] = defaultdict(lambda: f"{blob_folder}/.draft-{os.urandom(6).hex()}")
    try:
        for blob, parts, hosts in blobs:
            offset = 0
            for part in itertools.chain(parts, [b""] if not blob.size else []):
                sent += [ask(host, "write", drafts[host], offset, data=bytes(part)) for host in hosts]
                offset += len(part)
                while len(sent) > _WINDOW * len(hosts):
                    sent.popleft().result()
            sent += [ask(host, "keep", drafts[host], blob_folder, blob.size, blob.digest) for host in hosts]
        for answer in sent:
            answer.result()
    except BaseException:
        for host, draft in drafts.items():
            ask(host, "remove", draft)
        raise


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


def keep_checkpoints_in(root: str, folder: JobFolder, launch: Launch, journal: Journal) -> None:
    """Unless `--storage` has named a place. A session's outlast its ranks, for the next of that name."""
    if launch.settings.storage:
        return
    name = journal.record.name
    of_session = f"checkpoints/{slug(name)}.{hashlib.sha256(ascii(name).encode()).hexdigest()[:10]}"
    journal.amend(storage=f"{root}/{of_session if journal.record.is_session else folder / 'checkpoints'}")
    replace(launch.settings, storage=journal.record.storage).write(launch.bundle)
