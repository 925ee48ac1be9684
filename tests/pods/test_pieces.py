"""A bundle's way into a pod: cut into pieces, through the door, and from peer to peer."""

import io
import socket
import threading
from dataclasses import replace

import numpy as np
import pytest

from jaxtrain_nb.backends.chunked_bundle import ChunkedBundle
from jaxtrain_nb.backends.pods.archives import (
    MOST_IN_A_SECRET,
    as_arguments,
    for_secret,
    runner,
    with_plan,
)
from jaxtrain_nb.capture import capture_call
from jaxtrain_nb.node import bundles
from jaxtrain_nb.node.hosts.pod import exec_server, peers
from jaxtrain_nb.node.hosts.pod.plan import PodFolder, PodPlan
from jaxtrain_nb.protocol.blobs import Damaged
from jaxtrain_nb.protocol.requests import RunJob

PLAN = PodPlan(2, "host-{rank}", "key", first="one")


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


def deliver(store, chunked, job, spoil=False):
    """The blobs that the pod lacked, or None if it did not take the job."""

    def talk(said):
        answers = io.BytesIO()
        exec_server.serve(store, job, io.BytesIO(said), answers)
        return exec_server.Receipt.decode(answers.getvalue())

    order = RunJob(job, chunked.files).encode()
    if not (first := talk(order)).heard:
        return None
    lacking = map(chunked.blob, first.missing)
    data = b"".join(blob.encode() + b"".join(chunked.read(blob))[spoil:] for blob in lacking)
    assert talk(data + order).missing == []
    return first.missing


def finish(store, job):
    (store.jobs / job).mkdir()
    (store.jobs / job / "verdict").touch()


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".archive"]
    return {path.relative_to(folder): (path.read_bytes(), path.stat().st_mode & 0o100) for path in files}


def test_a_bundle_arrives_as_it_was_and_only_what_changed_is_sent_again(tmp_path):
    store = store_at(tmp_path / "pod")
    deliver(store, chunked_of(tmp_path / "a", noise(0), noise(1), noise(2, 17_000_000)), "one")
    finish(store, "one")
    chunked = chunked_of(tmp_path / "b", noise(3, 3000), noise(4), noise(1), noise(2, 17_000_000))
    assert 300_000 < sum(chunked.blob(digest).size for digest in deliver(store, chunked, "two")) < 350_000
    store.blobs.trim(chunked.pieces, spare=0)
    assert {path.name for path in store.blobs.folder.iterdir()} == set(chunked.pieces)
    bundles.unpack(chunked.files, store.blobs, tmp_path / "unpacked")
    assert contents(tmp_path / "unpacked") == contents(tmp_path / "b")


def test_a_pool_takes_one_job_at_a_time(tmp_path):
    store, chunked = store_at(tmp_path / "pod"), chunked_of(tmp_path / "a")
    assert deliver(store, chunked, "two") is None, "the pool is promised to its first job"
    assert deliver(store, chunked, "one")
    assert deliver(store, chunked, "one") == []
    assert deliver(store, chunked, "two") is None
    assert store.order_count() == 1
    finish(store, "one")
    with store.claim():
        assert deliver(store, chunked, "two") is None
    store.closed.touch()
    assert deliver(store, chunked, "two") is None
    store.closed.unlink()
    assert deliver(store, chunked, "two") == []
    assert store.order_count() == 2


def test_a_damaged_piece_is_not_kept_and_starts_nothing(tmp_path):
    store = store_at(tmp_path / "pod")
    with pytest.raises(Damaged):
        deliver(store, chunked_of(tmp_path / "a", noise(0)), "one", spoil=True)
    assert not [*store.blobs.folder.iterdir(), *store.orders.iterdir()]


def test_what_a_pod_starts_from_fits_a_secret_etcd_and_the_arguments_of_a_process(tmp_path):
    room = MOST_IN_A_SECRET
    assert for_secret(chunked_of(tmp_path / "large", noise(0, room))) is None
    assert len(with_plan(for_secret(chunked_of(tmp_path / "a", noise(0, room - 10_000))), PLAN)) < 1 << 20
    assert for_secret(chunked_of(tmp_path / "zeros", np.zeros(5_000_000, np.uint8)))
    arguments = as_arguments(with_plan(runner(), PLAN))
    assert max(map(len, arguments)) <= 131_071
    assert sum(map(len, arguments)) < 1_350_000


def test_peers_hand_out_only_pieces_and_orders_and_only_with_the_key(tmp_path):
    source, target, chunked = (
        store_at(tmp_path / "0"),
        store_at(tmp_path / "1"),
        chunked_of(tmp_path / "a", noise(0)),
    )
    deliver(source, chunked, "one")

    def fetch(name, key="key"):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=lambda: peers.answer(listener.accept()[0], source))
            thread.start()
            try:
                target.plan = replace(PLAN, key=key)
                return peers.fetch(listener.getsockname(), name, target)
            finally:
                thread.join()

    first, *others = chunked.pieces
    for name, key in (("orders/1", "another"), (f"pieces/{first}", "another"), ("plan.json", "key")):
        with pytest.raises(Damaged):
            fetch(name, key)
    assert not fetch("pieces/" + "0" * 64)
    assert all(map(fetch, ["orders/1", *(f"pieces/{digest}" for digest in others)]))
    (source.blobs.folder / first).write_bytes(b"something else")
    with pytest.raises(Damaged):
        fetch(f"pieces/{first}")
    assert target.blobs.missing(chunked.pieces) == [first]
    source.closed.touch()
    with pytest.raises(peers.Closed):
        fetch("orders/2")
