"""Jobs are forked from a warm parent, and still start from fresh state."""

import os
import subprocess
import sys
import time
import zipfile

import numpy as np
import psutil
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.node.rank.compile_cache import CompiledPrograms

from ..contract import sum_of_ranks
from ..kernel import Kernel
from ..waiting import is_running, wait_until


def parent_and_python():
    """The warm parent's pid, and whether this worker is a fork of it."""
    return psutil.Process(os.getppid()).parent().ppid(), sys.orig_argv[3] == "hosts.local"


def make_wheel(folder, version):
    path = folder / f"tiny_pkg-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("tiny_pkg.py", f"VERSION = {version!r}")
        info = f"tiny_pkg-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny-pkg\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def test_jobs_share_a_parent_and_no_state():
    def spoil():
        import jax
        import numpy as np

        seen = (
            hasattr(jax, "spoiled"),
            jax.config.jax_enable_x64,
            os.environ.get("SPOILED"),
            jax.device_count(),
        )
        jax.spoiled = os.environ["SPOILED"] = "yes"
        jax.config.update("jax_enable_x64", True)
        return parent_and_python(), seen, np.random.random()

    first, second = jt.submit(spoil, nodes=2).wait(), jt.submit(spoil, devices=3).wait()
    assert first.result()[0] == second.result()[0]
    assert first.result()[0][1] == (sys.platform == "linux")
    assert second.result()[1] == (False, False, None, 3)
    assert len({first.result(0)[2], first.result(1)[2], second.result()[2]}) == 3


def test_an_edited_module_and_a_changed_flag_take_effect(kernel):
    cell = "%%jaxtrain\nimport helper, jax\nhelper.VALUE, jax.numpy.ones(1).dtype.name, jax.device_count()"
    module = kernel.folder / "helper.py"
    module.write_text("VALUE = 1")
    kernel.run(cell)
    assert kernel.value("_job.result()") == (1, "float32", 1)
    module.write_text("VALUE = 2")
    kernel.run(cell)
    assert kernel.value("_job.result()") == (2, "float32", 1)
    kernel.run("import jax\njax.config.update('jax_enable_x64', True)")
    kernel.run("%env XLA_FLAGS=--xla_force_host_platform_device_count=2")
    kernel.run(cell)
    assert kernel.value("_job.result()") == (2, "float64", 2)


def test_an_upgraded_library_that_the_parent_had_imported_takes_effect(tmp_path, monkeypatch):
    library = tmp_path / "site-packages" / "optax.py"  # One of those that the parent imports.
    library.parent.mkdir()
    library.write_text("VERSION = 1")

    def version():
        import optax

        return optax.VERSION, parent_and_python()[1]

    monkeypatch.setenv("PYTHONPATH", str(library.parent))
    assert jt.submit(version).result() == (1, True)
    library.write_text("VERSION = 22")
    assert jt.submit(version).result() == (22, True)

    library.write_text(
        "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()"
    )
    with library.open("a") as file:
        file.write("\nVERSION = 3")
    assert jt.submit(version).result() == (3, False), "a parent with a thread must not be forked"


def test_fresh_processes_on_request_agree_on_the_order_of_sets():
    def train():
        return parent_and_python()[1], sum_of_ranks(), list(set("the quick brown fox"))

    job = jt.submit(train, nodes=2, env={"JAXTRAIN_WARM_START": "0"})
    assert job.result(0) == job.result(1)
    assert job.result()[:2] == (False, 3)


def test_an_idle_parent_ends_and_the_next_job_gets_another():
    options = {"env": {"JAXTRAIN_WARM_IDLE": "0.5"}}
    parent, _ = jt.submit(parent_and_python, **options).result()
    wait_until(lambda: not is_running(parent))
    assert jt.submit(parent_and_python, **options).result()[0] != parent


def test_every_rank_gains_from_the_compilation_cache():
    def train(salt):
        import jax

        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
        batch = next(iter(jt.batches(np.ones((4, 2)), 4)))
        jax.jit(lambda x: (x * salt).sum())(batch).block_until_ready()
        return events.count("cache_hits") == events.count("compile_requests_use_cache") > 0

    salt = time.time()
    for all_hits in (False, True):
        job = jt.submit(train, (salt,), nodes=2)
        assert [job.result(0), job.result(1)] == [all_hits] * 2


def test_ranks_meet_when_only_one_finds_its_program_in_the_cache(empty_home):
    def train():
        import jax

        return float(jax.jit(lambda x: (x * 3).sum())(next(iter(jt.batches(np.ones(4), 4)))))

    assert jt.submit(train, nodes=2).result() == 12
    entries = sorted(empty_home.rglob("compiled/jit__lambda*"))
    assert len(entries) == 2
    for entry in entries:
        entry.unlink()
        assert jt.submit(train, nodes=2, timeout="2m").result() == 12


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    store = CompiledPrograms(tmp_path, limit=250)
    (tmp_path / "jaxs-own").mkdir()
    os.utime(tmp_path / "jaxs-own", (0.5, 0.5))
    for age, key in enumerate("ab"):
        store.put(key, bytes(100))
        os.utime(tmp_path / key, (age, age))
    assert store.get("a") == bytes(100)
    store.put("c", bytes(100))
    assert sorted(os.listdir(tmp_path)) == ["a", "c", "jaxs-own"]


def test_pip_installs_for_the_job_alone(tmp_path):
    def version():
        import tiny_pkg

        return tiny_pkg.VERSION, sum_of_ranks()

    job = jt.submit(version, nodes=2, pip=[str(make_wheel(tmp_path, "1.5"))])
    assert job.result() == ("1.5", 3)
    assert any("Successfully installed" in line for line in job.logs())
    assert subprocess.run([sys.executable, "-c", "import tiny_pkg"], capture_output=True).returncode


def test_a_bad_requirement_carries_pips_message():
    job = jt.submit(sum_of_ranks, pip=["no-such-package"], env={"PIP_NO_INDEX": "1"}, retries=3)
    with pytest.raises(jt.JobFailed, match="No matching distribution found for no-such-package"):
        job.wait()
    assert job.state().attempt == 1


@pytest.mark.parametrize("warm", ["1", "0"])
def test_loading_the_extension_warms_up_a_parent_that_ends_with_the_kernel(tmp_path, warm):
    with Kernel(tmp_path, JAXTRAIN_VIEW="text", JAXTRAIN_WARM_START=warm) as kernel:
        kernel.run("%load_ext jaxtrain_nb\nimport threading")
        kernel.run("[each.join() for each in threading.enumerate() if each.name == 'jaxtrain-warming']")
        wait_until(lambda: not psutil.Process(kernel.pid).children())  # The parent leaves the kernel's tree.
        here = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(tmp_path)]
        early = [each.pid for each in here if each.pid != kernel.pid]
        assert len(early) == int(warm)
        assert kernel.value("'jax' in __import__('sys').modules") is False
        kernel.run("%%jaxtrain\nimport os, psutil\npsutil.Process(os.getppid()).parent().ppid()")
        assert early in ([], [kernel.value("_job.result()")])
    wait_until(lambda: not any(map(is_running, early)))


def test_a_first_job_elsewhere_ends_the_unused_parent(tmp_path):
    with Kernel(tmp_path, JAXTRAIN_VIEW="text") as kernel:
        kernel.run("%load_ext jaxtrain_nb\nimport threading")
        kernel.run("[each.join() for each in threading.enumerate() if each.name == 'jaxtrain-warming']")

        def parents():
            here = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(tmp_path)]
            return [each.pid for each in here if each.pid != kernel.pid]

        assert parents()
        kernel.run("%%jaxtrain --backend ssh --hosts elsewhere --dry-run\n1")
        wait_until(lambda: not parents())
        kernel.run("%%jaxtrain\n6 * 7")
        assert kernel.value("_job.result()") == 42
