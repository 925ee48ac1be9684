"""A bundle's way to a node: cut into pieces, through the relay, and from peer to peer."""

import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.chunked_bundle import ChunkedBundle
from jaxtrain_nb.backends.pods.archives import MOST_IN_A_SECRET, as_arguments, for_secret, runner, with_plan
from jaxtrain_nb.backends.relay import files, link
from jaxtrain_nb.backends.runtime import runtime_folder
from jaxtrain_nb.capture import capture_call
from jaxtrain_nb.node import bundles, peers
from jaxtrain_nb.node.hosts.pod import presence
from jaxtrain_nb.node.hosts.pod.plan import PIECES, Order, PodFolder, PodPlan
from jaxtrain_nb.node.inbox import Inbox
from jaxtrain_nb.node.loop import Loop
from jaxtrain_nb.protocol.blobs import Damaged
from jaxtrain_nb.protocol.requests import Stacks

from ..waiting import wait_until

PLAN = PodPlan(2, "host-{rank}", "key", Order("one", {}))


@dataclass(frozen=True)
class Folder:
    """A node whose relay is started as a pod's is, but without a cluster."""

    most_missed_beats = 12
    most_idle_beats = None
    path: Path

    def connect(self):
        return Piped([sys.executable, "-I", "-S", runtime_folder(), "relay", self.path])


class Piped:
    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.questions, self.answers, self.cut = self.process.stdin, self.process.stdout, self.process.kill

    def close(self):
        self.process.communicate()
        return jt.BackendError("The relay has ended.")


@pytest.fixture
def node(tmp_path):
    node = Folder(store_at(tmp_path / "pod").root)
    yield node
    link.connection_to(node).cut()
    wait_until(lambda: not link.connection_to(node))


def noise(seed, size=300_000):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8)


def chunked_of(folder, *values):
    folder.mkdir()
    capture_call(len, (values,)).write(folder)
    script = folder / "files" / "run.sh"
    script.write_text("exit 0")
    script.chmod(0o755)
    return ChunkedBundle.of(folder)


def store_at(folder):
    folder.mkdir()
    (folder / "plan.json").write_bytes(PLAN.encode())
    return PodFolder(folder)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".archive"]
    return {path.relative_to(folder): (path.read_bytes(), path.stat().st_mode & 0o100) for path in files}


def test_a_bundle_arrives_as_it_was_and_only_what_changed_is_sent_again(tmp_path, node):
    store = PodFolder(node.path).blobs
    files.put_bundle(PIECES, chunked_of(tmp_path / "a", noise(0), noise(1), noise(2, 17_000_000)), [node])
    before = {path.stat().st_ino for path in store.folder.iterdir()}
    chunked = chunked_of(tmp_path / "b", noise(3, 3000), noise(4), noise(1), noise(2, 17_000_000))
    files.put_bundle(PIECES, chunked, [node])
    written = [path.stat() for path in store.folder.iterdir() if path.stat().st_ino not in before]
    assert 300_000 < sum(each.st_size for each in written) < 350_000
    store.trim(chunked.pieces, spare=0)
    assert {path.name for path in store.folder.iterdir()} == set(chunked.pieces)
    bundles.unpack(chunked.files, store, tmp_path / "unpacked")
    assert contents(tmp_path / "unpacked") == contents(tmp_path / "b")


def test_a_damaged_piece_is_not_kept(tmp_path, node):
    chunked = chunked_of(tmp_path / "a", noise(0))
    blob = chunked.blob(next(iter(chunked.pieces)))
    with pytest.raises(link.RelayError, match="checksum"):
        files.put(PIECES, [(blob, [b"".join(chunked.read(blob))[::-1]], [node])])
    assert not list((node.path / PIECES).iterdir())


def test_a_request_that_is_sent_again_is_taken_once(node):
    taken, request, loop = [], Stacks(), Loop()
    assert not link.call(node, "leave", ["requests"], data=request.encode())
    inbox = Inbox(node.path / "requests", loop, taken.append)
    for _ in range(2):
        assert link.call(node, "leave", ["requests"], data=request.encode())
        inbox.look()
    loop.close()
    assert taken == [request]


def test_what_a_pod_starts_from_fits_a_secret_etcd_and_the_arguments_of_a_process(tmp_path):
    room = MOST_IN_A_SECRET
    assert for_secret(chunked_of(tmp_path / "large", noise(0, room))) is None
    assert len(with_plan(for_secret(chunked_of(tmp_path / "a", noise(0, room - 10_000))), PLAN)) < 1 << 20
    assert for_secret(chunked_of(tmp_path / "zeros", np.zeros(5_000_000, np.uint8)))
    arguments = as_arguments(with_plan(runner(), PLAN))
    assert max(map(len, arguments)) <= 131_071
    assert sum(map(len, arguments)) < 1_350_000


def test_peers_hand_out_only_pieces_and_only_with_the_key(tmp_path):
    source, target = store_at(tmp_path / "0"), store_at(tmp_path / "1")
    chunked = chunked_of(tmp_path / "a", noise(0))
    for blob in map(chunked.blob, chunked.pieces):
        source.blobs.add(blob, chunked.read(blob))

    def fetch(digest, key="key"):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=lambda: presence.answer(listener.accept()[0], source))
            thread.start()
            try:
                return peers.fetch(listener.getsockname(), digest, target.blobs, key)
            finally:
                thread.join()

    first, *others = chunked.pieces
    for digest, key in ((first, "another"), ("../plan.json", "key")):
        with pytest.raises(Damaged):
            fetch(digest, key)
    assert not fetch("0" * 64)
    assert all(map(fetch, others))
    (source.blobs.folder / first).write_bytes(b"something else")
    with pytest.raises(Damaged):
        fetch(first)
    assert target.blobs.missing(chunked.pieces) == [first]
