"""Local `--gpu`, against a script that answers as nvidia-smi does. No GPU is used."""

import fcntl
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.local import gpus
from jaxtrain_nb.node import tpu_lock
from jaxtrain_nb.node.rank import connection
from jaxtrain_nb.node.rank.speed import traces
from jaxtrain_nb.protocol.errors import SetupError
from jaxtrain_nb.protocol.settings import Placements, Settings


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(free):
        rows = "".join(f"{n}, GPU-{n}{n}{n}, 1000, {mib}\\n" for n, mib in enumerate(free))
        script = tmp_path / "nvidia-smi"
        script.write_text(f'#!/bin/sh\nprintf "{rows}"\n')
        script.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.mark.parametrize(
    ("nodes", "each", "environment", "expected"),
    [
        (2, 2, {}, ["GPU-000,GPU-111", "GPU-333,GPU-444"]),
        (2, 1, {"CUDA_VISIBLE_DEVICES": "4, GPU-11"}, ["GPU-444", "GPU-111"]),
        (1, 1, {"CUDA_VISIBLE_DEVICES": "2", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, ["GPU-222"]),
        (1, 1, {"CUDA_VISIBLE_DEVICES": "2,3", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, ["GPU-333"]),
    ],
)
def test_each_rank_gets_its_own_free_gpus(machine, nodes, each, environment, expected):
    machine([1000, 1000, 100, 1000, 1000])
    assert gpus.assign(nodes, each, environment) == expected


@pytest.mark.parametrize(
    ("free", "kernel_backend", "env", "expected"),
    [
        ([1000], "cpu", {}, "needs 2 GPUs, as each process gets its own, and this machine has 1"),
        ([1000] * 4, "cpu", {"CUDA_VISIBLE_DEVICES": "0,-1,2"}, "CUDA_VISIBLE_DEVICES=0,-1,2 leaves 1"),
        ([200, 1000], "gpu", {}, "This kernel holds GPU memory"),
        ([200, 1000], "cpu", {}, "Another process holds the memory"),
    ],
)
def test_too_few_gpus_are_explained_before_starting(
    machine, monkeypatch, free, kernel_backend, env, expected
):
    machine(free)
    jax.devices()
    monkeypatch.setattr(jax, "default_backend", lambda: kernel_backend)
    before = len(jt.jobs())
    with pytest.raises(jt.SubmitError, match=expected):
        jt.submit(print, nodes=2, gpu=1, env=env)
    assert len(jt.jobs()) == before


def test_a_job_that_fell_back_to_the_cpu_fails_at_start(machine):
    machine([1000, 1000])
    job = jt.submit(lambda: print("trained"), nodes=2, gpu=1, retries=2, env={"JAX_PLATFORMS": "cpu"})
    with pytest.raises(jt.JobFailed, match="asked for a GPU, but JAX fell back to cpu"):
        job.wait()
    assert job.state().attempt == 1
    assert not any("trained" in line for line in job.logs())


def test_jobs_that_start_together_get_different_gpus(machine, tmp_path):
    """Each is held before JAX would take any memory."""
    machine([1000, 1000])
    (tmp_path / "jax.py").write_text("import time; time.sleep(600)")
    held = {"gpu": 1, "env": {"PYTHONPATH": str(tmp_path), "JAXTRAIN_WARM_START": "0"}}
    first, second = (jt.submit(print, name=name, **held) for name in ("gpu-a", "gpu-b"))
    try:
        launches = [Placements.load(job.feed.journal.folder / "launch.json") for job in (first, second)]
        chosen = [each.ranks[0].env["CUDA_VISIBLE_DEVICES"] for each in launches]
        assert chosen == ["GPU-000", "GPU-111"]
        with pytest.raises(jt.SubmitError, match="GPU 0 is taken by your job gpu-a"):
            jt.submit(print, **held)
        second.cancel()
        assert gpus.assign(1, 1, {}) == ["GPU-111"]
    finally:
        for job in (first, second):
            job.cancel()


def test_gpu_ranks_listen_on_loopback_and_tune_apart(machine, tmp_path):
    machine([1000, 1000])
    (tmp_path / "jax_plugins").mkdir()
    plugin = "import os\ndef initialize(): print(os.environ['NCCL_SOCKET_IFNAME'], os.environ['XLA_FLAGS'])"
    (tmp_path / "jax_plugins/telling.py").write_text(plugin)
    job = jt.submit(print, nodes=2, gpu=1, env={"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(tmp_path)})
    with pytest.raises(jt.JobFailed, match="fell back to cpu"):
        job.wait()
    assert any("lo --xla_gpu_shard_autotuning=false" in line for line in job.logs())


PCI = "sys/bus/pci/devices/0000:00:04.0"


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"dev/nvidia3": ""}, "--gpu 1"),
        ({"dev/dxg": ""}, "--gpu 1"),
        ({f"{PCI}/vendor": "0x1ae0\n", f"{PCI}/device": "0x006f\n"}, "JAX_PLATFORMS=tpu,cpu"),
        ({f"{PCI}/vendor": "0x1ae0\n", f"{PCI}/device": "0x0042\n"}, None),
    ],
)
def test_an_accelerator_that_a_job_leaves_idle_is_named(machine, tmp_path, monkeypatch, files, advice):
    machine([1000])
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(gpus, "_ROOT", tmp_path)
    assert advice in gpus.unused() if advice else gpus.unused() is None


def test_local_tpus_are_for_one_rank_which_keeps_the_cpu():
    assert [gpus.checked_platforms(1, each) for each in ("tpu", "tpu,cpu", "")] == ["tpu,cpu", "tpu,cpu", ""]
    with pytest.raises(jt.SubmitError, match="Use --nodes 1"):
        jt.submit(print, nodes=2, env={"JAX_PLATFORMS": "tpu,cpu"})


def test_devices_that_the_user_may_not_open_are_not_blamed_on_packages(monkeypatch):
    def refuse():
        raise RuntimeError("TPU initialization failed: open(/dev/vfio/0): Permission denied")

    monkeypatch.setattr("jax.local_devices", refuse)
    with pytest.raises(SetupError, match=r"may not use the devices\. In a pod, try `--run-as-user 0`"):
        connection._check_world(Settings("", platform="tpu"))


def test_a_tpu_that_is_busy_may_be_tried_again(monkeypatch):
    def refuse():
        raise RuntimeError("ABORTED: The TPU is already in use by process with pid 7")

    monkeypatch.setattr("jax.local_devices", refuse)
    with pytest.raises(SetupError, match="Another process has the devices") as raised:
        connection._check_world(Settings("", platform="tpu"))
    assert not raised.value.fatal


def test_libtpus_lock_file_is_removed_unless_it_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(tpu_lock, "LOCK_FILE", str(path := tmp_path / "lockfile"))
    clear = (
        f"import {tpu_lock.__name__} as m; m.LOCK_FILE = '{path}'; m.clear(m.Settings('', platform='tpu'))"
    )
    with open(path, "wb") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        subprocess.run([sys.executable, "-c", clear], check=True)
    tpu_lock.clear(Settings(""))
    assert path.exists()
    tpu_lock.clear(Settings("", platform="tpu"))
    assert not path.exists()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("%fusion.3 = f32[8] fusion(f32[32] %x), kind=kCustom, calls=%all-reduce-scatter.3", "waiting"),
        ("%async-collective-done.1 = f32[8] fusion(%start)", "waiting"),
        ("%fusion.4 = f32[8] fusion(f32[8] %all-reduce-scatter.3), calls=%fused_computation", "compute"),
    ],
)
def test_a_tpus_collectives_count_as_waiting(name, kind):
    assert traces._kind(SimpleNamespace(name=name, stats=[]), "XLA Ops") == kind
