"""Local jobs on the machines that people have: laptops, editors, Macs, and login nodes with one home."""

import ctypes
import errno
import fcntl
import os
import runpy
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.chunked_bundle import ChunkedBundle
from jaxtrain_nb.backends.local import backend as local
from jaxtrain_nb.capture import capture_call
from jaxtrain_nb.node import bundles, installer, process_tree
from jaxtrain_nb.protocol.blobs import BlobFolder

from ..cluster.wheels import write_wheel
from ..contract import sum_of_ranks
from ..manual import ROOT
from ..waiting import is_running, wait_for_line, wait_until

# Adds the seconds in the file CLOCK_OFFSET to the wall clock.
SHIFTED_CLOCK = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static volatile long *offset;
__attribute__((constructor)) static void map(void) {
    offset = mmap(0, 8, PROT_READ, MAP_SHARED, open(getenv("CLOCK_OFFSET"), O_RDONLY | O_CLOEXEC), 0);
}
int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && offset) time->tv_sec += *offset;
    return status;
}
"""


def sums_until(path):
    import time

    sum_of_ranks()
    print("waiting")
    while not os.path.exists(path):
        time.sleep(0.05)
    return sum_of_ranks()


def sleeps_through_a_jump_of_the_clock(offset_file):
    import time

    import jax

    began = time.time()  # Before the sum, since rank 0 may move the clock straight after it.
    before = sum_of_ranks()
    if jax.process_index() == 0:
        with open(offset_file, "r+b") as file:
            file.write(struct.pack("l", 600))
    while time.time() < began + 500:
        pass
    ctypes.CDLL(None).sleep(3)  # The coordinator looks once a second.
    return before, sum_of_ranks()


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")
def test_a_job_outlasts_a_sleep_of_the_machine(tmp_path):
    library, offset = tmp_path / "clock.so", tmp_path / "offset"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=SHIFTED_CLOCK.encode(), check=True
    )
    offset.write_bytes(bytes(8))
    env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(offset)}
    assert jt.submit(sleeps_through_a_jump_of_the_clock, (str(offset),), nodes=2, env=env).result() == (3, 3)


def test_a_detached_job_is_no_descendant_of_its_kernel(kernel, tmp_path):
    """At a restart, VS Code sends SIGTERM to them all."""
    cell = (
        f"import os, time\nprint('waiting')\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.05)\n7"
    )
    kernel.run(f"%%jaxtrain --detach --name in-vs-code\n{cell}")
    job = jt.attach("in-vs-code")
    wait_for_line(job, "waiting")
    for process in psutil.Process(kernel.pid).children(recursive=True):
        process.terminate()
    (tmp_path / "go").touch()
    assert job.result() == 7


def test_another_login_node_does_not_take_a_job_for_vanished(tmp_path, monkeypatch):
    healthy, lost = (jt.submit(sums_until, (str(tmp_path / name),), nodes=1) for name in ("go", "never"))
    for job in (healthy, lost):
        wait_for_line(job, "waiting")
    keeper = psutil.Process(lost.state().ranks[0].pid).parent().parent()
    processes = [keeper, *keeper.children(recursive=True)]
    monkeypatch.setattr(socket, "gethostname", lambda: "login2")
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # As on GPFS, where a lock holds on one node only.
    monkeypatch.setattr(local, "_CANCEL_PATIENCE", 0.1)
    for process in processes:
        process.kill()
    assert (healthy.status, lost.status) == ("running", "running")
    (tmp_path / "go").touch()
    assert healthy.result() == 1
    lost.cancel()
    assert "did not answer" in lost.state().end_reason


def test_nodes_that_cannot_lock_do_not_spoil_each_others_install(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr(fcntl, "flock", refuse)
    wanted = [f"tinylib @ {write_wheel(tmp_path).as_uri()}"]
    with ThreadPoolExecutor(2) as nodes:
        builds = [nodes.submit(installer.further_environment, wanted, tmp_path, print) for _ in range(2)]
    (python,) = {each.result() for each in builds}
    assert subprocess.check_output([python, "-c", "import tinylib; print(tinylib.ANSWER)"]) == b"42\n"
    assert len(list(tmp_path.glob("pip/*-*"))) == 1


def test_a_bundle_is_unpacked_where_hard_links_are_refused(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    import numpy as np

    (sent := tmp_path / "sent").mkdir()
    capture_call(len, (np.arange(1e6),)).write(sent)
    chunked, store = ChunkedBundle.of(sent), BlobFolder(tmp_path / "store")
    for blob in map(chunked.blob, chunked.pieces):
        store.add(blob, chunked.read(blob))
    monkeypatch.setattr(os, "link", refuse)
    bundles.unpack(chunked.files, store, tmp_path / "arrived")
    (array,) = (tmp_path / "arrived/blobs").iterdir()
    assert array.read_bytes() == (sent / "blobs" / array.name).read_bytes()


def ends_a_tree_as_a_mac_would():
    script = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = subprocess.Popen([sys.executable, "-uc", script], process_group=0, **pipes)
    child = int(worker.stdout.readline())
    sys.platform, process_tree._children = "darwin", list
    process_tree.kill_all(worker.pid)
    sys.platform = "linux"
    wait_until(lambda: not is_running(child), 20)


def test_without_proc_a_child_in_a_session_of_its_own_is_ended():
    code = f"from {__name__} import ends_a_tree_as_a_mac_would as run; run()"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("python", "said"),
    [
        (((3, 14), "darwin", "arm64"), None),
        (((3, 11), "linux", "x86_64"), None),
        (((3, 15), "darwin", "arm64"), "3.11 to 3.14"),
        (((3, 10), "linux", "x86_64"), "3.11 to 3.14"),
        (((3, 12), "darwin", "x86_64"), "Intel Macs"),
    ],
)
def test_make_names_a_python_that_has_no_wheels(python, said):
    problem = runpy.run_path(str(ROOT / "scripts/check_python.py"))["problem"](*python)
    assert said in problem if said else problem is None


def reduce_scatters():
    import jax
    import numpy as np
    from jax.sharding import PartitionSpec as P

    def scatter(rows, check=True, **how):
        inner = lambda x: jax.lax.psum_scatter(x[0], "data", **how)[None]  # noqa: E731
        spread = jax.shard_map(
            inner, mesh=jt.mesh(), in_specs=P("data"), out_specs=P("data"), check_vma=check
        )
        return jax.jit(spread), jt.shard(rows)

    def gathered_loss(w):
        inner = lambda part: (jax.lax.all_gather(part, "data", tiled=True) ** 2).sum()[None]  # noqa: E731
        return jax.shard_map(inner, mesh=jt.mesh(), in_specs=P("data"), out_specs=P("data"))(w).sum()

    rows = np.arange(64, dtype="float32").reshape(4, 4, 4)
    programs = [
        scatter(rows),
        scatter(rows, scatter_dimension=1, tiled=True),
        scatter(rows, tiled=True, axis_index_groups=[[3, 0], [1, 2]]),
        scatter(rows, check=False),
        (jax.jit(jax.grad(gathered_loss)), jt.shard(np.arange(8, dtype="float32"))),
    ]
    has_it = any("reduce-scatter" in program.lower(x).compile().as_text() for program, x in programs)
    return has_it, [program(x) for program, x in programs]


def test_cpu_ranks_keep_away_from_gloos_faulty_reduce_scatter():
    import jax
    import numpy as np

    has_it, found = jt.submit(reduce_scatters, nodes=2, devices=2).result()
    assert has_it == (jax.__version_info__ >= (0, 12, 1))
    rows = np.arange(64).reshape(4, 4, 4)
    total, outer, inner = rows.sum(0), rows[0] + rows[3], rows[1] + rows[2]
    wanted = [
        total,
        total.T[:, :, None],
        [outer[2:], inner[:2], inner[2:], outer[:2]],
        total,
        8 * np.arange(8),
    ]
    for each, right in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(each, right)
