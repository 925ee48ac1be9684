"""Workers are fitted to the cores that they have. These test the settings, not the speed."""

import functools
import os
import sys

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.node import control_groups
from jaxtrain_nb.node.rank import tuning

from ..contract import sum_of_ranks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tuning uses Linux's interfaces")


@pytest.fixture(autouse=True)
def nothing_chosen(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC", "NPROC"):
        monkeypatch.delenv(name, raising=False)


def surroundings():
    import threadpoolctl

    assert sum_of_ranks() == 3
    assert (np.ones((300, 300)) @ np.ones((300, 300))).min() == 300
    policies, names = set(), []
    for thread in os.listdir("/proc/self/task"):
        try:
            policies.add(os.sched_getscheduler(int(thread)))
            with open(f"/proc/self/task/{thread}/comm") as file:
                names.append(file.read())
        except (ProcessLookupError, FileNotFoundError):
            continue
    return {
        "policies": policies,
        "supervisor": os.sched_getscheduler(os.getppid()),
        "xla": sum("XLAEigen" in name for name in names),
        "blas": {each["num_threads"] for each in threadpoolctl.threadpool_info()},
        "openmp": os.environ.get("OMP_NUM_THREADS"),
    }


def test_each_rank_gets_its_share_and_the_batch_policy():
    share = control_groups.share_of_cores(2)
    assert jt.submit(surroundings, nodes=2).result(1) == {
        "policies": {os.SCHED_BATCH},
        "supervisor": os.SCHED_OTHER,
        "xla": share,
        "blas": {share},
        "openmp": str(share),
    }


def test_what_the_user_set_wins():
    found = jt.submit(surroundings, nodes=2, env={"PJRT_NPROC": "3", "OMP_NUM_THREADS": "2"}).result()
    assert (found["xla"], found["blas"], found["openmp"]) == (3, {2}, "2")


def test_one_setting_turns_it_off():
    found = jt.submit(surroundings, nodes=2, env={"JAXTRAIN_TUNE": "0"}).result()
    assert (found["policies"], found["openmp"]) == ({os.SCHED_OTHER}, None)
    assert found["xla"] == len(os.sched_getaffinity(0))


def test_a_refusal_is_no_error(monkeypatch):
    asked = []

    def refuse(thread, *_):
        asked.append(thread)
        raise PermissionError

    monkeypatch.setattr(os, "sched_setscheduler", refuse)
    tuning._schedule_as_batch()
    assert os.getpid() in asked


def test_one_rank_needs_no_sockets_and_keeps_its_helpers():
    def train():
        from jaxtrain_nb.compat import jax_private

        batch = next(iter(jt.batches(np.arange(4.0), 4)))
        total = float(batch.sum())
        jt.save(1, {"batch": batch})
        step, restored = jt.restore({"batch": batch})
        gloo = jax_private.coordinator().key_value_dir_get_bytes("cpu:gloo")
        return total, step, restored["batch"].tolist(), gloo, os.sched_getscheduler(0)

    assert jt.submit(train, devices=2).result() == (6, 1, [0, 1, 2, 3], [], os.SCHED_OTHER)


def test_a_loop_that_never_waits_for_its_devices_does_not_starve_them():
    """With one XLA thread for each device, as bare JAX has on two cores, this hangs."""

    def train():
        import jax

        @jax.jit
        def step(layers, batch):
            def loss(layers):
                return functools.reduce(lambda x, w: jax.numpy.tanh(x @ w), layers, batch).mean()

            return [w - slope for w, slope in zip(layers, jax.grad(loss)(layers), strict=True)]

        layers = [np.zeros((256, 256), np.float32)] * 6
        for _ in range(300):
            layers = step(layers, jt.shard(np.ones((128, 256), np.float32)))
        return float(abs(layers[0]).sum())

    assert jt.submit(train, devices=2, timeout="30s").result() == 0


@pytest.mark.parametrize(
    ("group", "files", "ranks", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 4, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 1, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 2, 1),
        ("0::/job/step", {"job/cpu.max": "800000 100000", "job/step/cpu.max": "max 100000"}, 2, 4),
        ("0::/", {"cpu.max": "6400000 100000"}, 1, 16),
        ("2:cpu,cpuacct:/pod", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 1, 2),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1, 16),
    ],
)
def test_the_share_follows_affinity_and_limits(tmp_path, monkeypatch, group, files, ranks, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": group}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(control_groups, "ROOT", tmp_path)
    assert control_groups.share_of_cores(ranks) == expected
