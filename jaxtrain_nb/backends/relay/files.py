"""Files that go through a relay, in both directions."""

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from ...protocol.blobs import CHUNK
from ...protocol.records import Blob
from ..chunked_bundle import ChunkedBundle
from .link import RelayHost, Reply, ask

# Chunks that are under way at once, so that a far node is not waited for after each.
_WINDOW = 8


def get(node: RelayHost, path: str, size: int | None) -> Iterator[bytes]:
    asked: deque[Future[Reply]] = deque()
    offset = 0
    while True:
        while not asked or (len(asked) < _WINDOW and offset < (size or 0)):
            asked.append(ask(node, "read", path, offset, CHUNK))
            offset += CHUNK
        yield (part := asked.popleft().result().data)
        if len(part) < CHUNK:
            return


def put(blob_folder: str, blobs: Iterable[tuple[Blob, Iterable[bytes], list[RelayHost]]]) -> None:
    """Get each blob into that `BlobFolder` of its nodes, to all of them at once."""
    sent: deque[Future[Reply]] = deque()
    # Nodes may share a disk.
    drafts: dict[RelayHost, str] = defaultdict(lambda: f"{blob_folder}/.draft-{os.urandom(6).hex()}")
    try:
        for blob, parts, nodes in blobs:
            offset = 0
            for part in itertools.chain(parts, [b""] if not blob.size else []):
                sent += [ask(node, "write", drafts[node], offset, data=bytes(part)) for node in nodes]
                offset += len(part)
                while len(sent) > _WINDOW * len(nodes):
                    sent.popleft().result()
            sent += [ask(node, "keep", drafts[node], blob_folder, blob.size, blob.digest) for node in nodes]
        for answer in sent:
            answer.result()
    except BaseException:
        for node, draft in drafts.items():
            ask(node, "remove", draft)
        raise


def put_bundle(blob_folder: str, bundle: ChunkedBundle, nodes: Iterable[RelayHost]) -> None:
    """Each node is sent only the pieces that it lacks."""
    asked = {node: ask(node, "missing", blob_folder, list(bundle.pieces)) for node in set(nodes)}
    lacking = {node: set(answer.result().value) for node, answer in asked.items()}
    wanted = ((bundle.blob(each), [n for n in lacking if each in lacking[n]]) for each in bundle.pieces)
    put(blob_folder, ((blob, bundle.read(blob), nodes) for blob, nodes in wanted if nodes))
