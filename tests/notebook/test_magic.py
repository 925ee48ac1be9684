"""`%%jaxtrain` and `%jaxtrain` in a real kernel."""

import os
import re
import signal

import psutil
import pytest

import jaxtrain_nb as jt

from ..kernel import Kernel
from ..waiting import is_running, wait_for_line, wait_until

WAITS = """
import os, subprocess, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
print(f"pids {os.getpid()} {os.getppid()} {child.pid}")
time.sleep(600)
"""


def pids_of(name):
    job = wait_until(lambda: next((each for each in jt.jobs() if each.name == name), None))
    wait_for_line(job, "pids", ranks=2)
    return job, [int(pid) for line in job.logs() if "pids" in line for pid in line.split()[2:]]


def listening(sockets):
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def ports_of(pids):
    return listening(each for pid in pids for each in psutil.Process(pid).net_connections())


def test_a_cell_runs_on_every_rank_and_not_in_the_kernel(kernel):
    kernel.run("scale, nodes = 10, 2")
    cell = kernel.run("""%%jaxtrain --nodes $nodes --out job --arg offset={scale + 1}  # it's a comment
import jax
made_by_the_cell = "$nodes {scale}"
def train(offset):
    print("hello from", jax.process_index())
    jt.report(step=7, loss=0.25)
    return scale * jax.process_index() + offset, made_by_the_cell
""")
    assert kernel.value("[job.result(0), job.result(1)]") == [(11, "$nodes {scale}"), (21, "$nodes {scale}")]
    assert kernel.value("'made_by_the_cell' in dir()") is False
    for expected in ("2 nodes on local", "[0] hello from 0", "[1] hello from 1", "loss 0.25", "succeeded"):
        assert expected in cell.text


def test_loading_and_running_import_neither_jax_nor_a_cluster_client(kernel):
    kernel.run("%%jaxtrain\n6 * 7")
    assert kernel.value("_job.result()") == 42
    assert kernel.value("{'jax', 'kubernetes', 'ray'} & set(__import__('sys').modules) or None") is None


def test_help_lists_the_options(kernel):
    text = kernel.value("get_ipython().find_cell_magic('jaxtrain').__doc__")
    assert "--nodes N" in text
    assert "%jaxtrain attach NAME" in text


def test_a_failure_shows_the_notebooks_lines_and_binds_the_handle(kernel):
    helper = kernel.run("def check(rank):\n    if rank == 1:\n        raise KeyError('no such layer')")
    cell = kernel.run(
        """%%jaxtrain --nodes 2 --out broken
import jax
from jax.experimental import multihost_utils
check(jax.process_index())
multihost_utils.sync_global_devices("never")
""",
        fails=True,
    )
    assert cell.error_name == "JobFailed"
    assert "Rank 1 raised KeyError: 'no such layer'" in cell.error.splitlines()[0]
    frames = re.findall(r'File "(.*)", line (\d+), in (.*)\n +(.*)', cell.error)
    assert frames == [
        (f"Cell {cell.number}", "4", "<module>", "check(jax.process_index())"),
        (f"Cell {helper.number}", "3", "check", "raise KeyError('no such layer')"),
    ]
    assert kernel.value("str(broken.status)") == "failed"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--node 2", "Did you mean --nodes?"),
        ("--nodes 0", "--nodes must be a whole number, 1 or more, not '0'"),
        ("--nodes {missing}", "cannot be expanded: NameError"),
        ("--nodes 100000", "more than 256 processes"),
        ("--python /no/such/python", "is not a program"),
        ("--profile nowhere", "There is no profile 'nowhere'"),
    ],
)
def test_a_bad_line_starts_nothing(kernel, line, expected):
    before = len(jt.jobs())
    cell = kernel.run(f"%%jaxtrain {line}\nprint(1)", fails=True)
    assert (cell.error_name, len(jt.jobs())) == ("SubmitError", before)
    assert expected in cell.error


def test_a_dry_run_shows_sizes_and_starts_nothing(kernel):
    kernel.run("import numpy as np\nused, unused = np.zeros(250_000), np.zeros(9)")
    before = len(jt.jobs())
    text = kernel.run("%%jaxtrain --nodes 3 --dry-run\nused.sum()").text
    assert re.search(r"used .* 2\.0 MB", text)
    assert "unused" not in text
    assert "3 processes on this machine" in text
    assert len(jt.jobs()) == before


def test_config_sets_this_notebooks_defaults(kernel):
    kernel.run("%jaxtrain config --nodes 2 --env A=1")
    kernel.run("%jaxtrain config --profile nowhere", fails=True)
    shown = kernel.run("%jaxtrain config --env B=2").text
    assert re.search(r"--nodes +2 +%jaxtrain config", shown)
    cell = "import os\nos.environ['JAX_NUM_PROCESSES'], os.environ['A'], os.environ['B']"
    kernel.run(f"%%jaxtrain --env B=3\n{cell}")
    assert kernel.value("_job.result()") == ("2", "1", "3")
    assert "--nodes" not in kernel.run("%jaxtrain config --reset").text


def test_one_percent_sign_is_explained(kernel):
    assert "two percent signs" in kernel.run("%jaxtrain --nodes 2\nprint(1)", fails=True).error


def test_an_interrupt_cancels_and_leaves_no_process_or_port(kernel):
    request = kernel.start(f"%%jaxtrain --nodes 2 --name cut-short{WAITS}")
    job, pids = pids_of("cut-short")
    ports = ports_of(pids)
    assert {port.ip.removeprefix("::ffff:") for port in ports} == {"127.0.0.1"}
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).error_name == "KeyboardInterrupt"
    assert job.status == "cancelled"
    wait_until(lambda: not any(map(is_running, pids)))
    # A killed process reads as ended before its last thread has let go of its sockets.
    wait_until(lambda: not ports & listening(psutil.net_connections()))
    kernel.run("%%jaxtrain --nodes 2\n'next'")
    assert kernel.value("_job.result()") == "next"


@pytest.mark.parametrize("watching", ["%jaxtrain attach $name", "%jaxtrain logs $name -f", "_job.wait()"])
def test_interrupting_a_watcher_only_stops_watching(kernel, watching):
    kernel.run(f"%%jaxtrain --detach{WAITS}")
    kernel.run("name = _job.name")
    request = kernel.start(f"print('watching', flush=True)\n{watching}")
    kernel.finish(request, until_text="pids" if "%" in watching else "watching")
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).error_name == "KeyboardInterrupt"
    job = jt.attach(kernel.value("name"))
    wait_for_line(job, "pids")
    assert job.status == "running"
    job.delete()


def test_the_kernels_death_ends_only_the_job_that_it_waits_for(kernel, tmp_path):
    gate = tmp_path / "gate"
    with Kernel(tmp_path, JAXTRAIN_VIEW="text") as killed:
        killed.run("%load_ext jaxtrain_nb")
        killed.run("""%%jaxtrain --nodes 2 --detach --name outlives
import os, time
print("before")
while not os.path.exists("gate"):
    time.sleep(0.05)
print("after")
"finished alone"
""")
        killed.start(f"%%jaxtrain --nodes 2 --name orphan{WAITS}")
        job, pids = pids_of("orphan")
        parent = psutil.Process(pids[1]).parent().ppid()
        os.kill(killed.pid, signal.SIGKILL)
        with pytest.raises(jt.JobCancelled, match="the kernel that was waiting for it ended"):
            job.wait()
        wait_until(lambda: not any(map(is_running, [*pids, parent])))

    request = kernel.start("%jaxtrain attach outlives --out found")
    kernel.finish(request, until_text="1] before")
    gate.touch()
    assert "1] after" in kernel.finish(request).text
    assert kernel.value("found.result()") == "finished alone"


def test_a_flood_of_lines_is_kept_whole_and_shown_small(kernel):
    cell = kernel.run("%%jaxtrain --nodes 2\nfor n in range(100_000):\n    print('line', n)")
    assert len(cell.text) < 100_000
    assert "line 99999" in cell.text
    lines = [line for line in jt.attach(kernel.value("_job.name")).logs(1) if line.startswith("line")]
    assert lines == [f"line {n}" for n in range(100_000)]


def test_a_progress_bar_is_one_line(kernel):
    cell = kernel.run("""%%jaxtrain
import time, tqdm
for _ in tqdm.trange(30, mininterval=0):
    time.sleep(0.03)
""")
    bars = [line.rpartition("\r")[2] for line in cell.text.split("\n") if "/30" in line]
    assert len(bars) == 1
    assert "30/30" in bars[0]


def test_a_secret_reaches_neither_the_cell_nor_the_records(kernel):
    kernel.run("token = 'hunter2' * 3")
    cell = kernel.run(
        "%%jaxtrain --env HF_TOKEN=$token\nimport os\nprint(os.environ['HF_TOKEN'])\n"
        "raise ValueError(os.environ['HF_TOKEN'])",
        fails=True,
    )
    assert "ValueError: ***" in cell.error
    assert "hunter2" not in cell.text + cell.error
    folder = jt.attach(kernel.value("_job.name")).feed.journal.folder
    assert [path for path in folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--arg n=2 # was $old", 2),
        ("--nodes 1 \\\n  --arg n=3", 3),
        ("–arg n=“a b”", "a b"),
    ],
)
def test_a_line_as_people_type_it_does_what_was_meant(kernel, line, expected):
    kernel.run(f"%%jaxtrain {line}\ndef train(n=0):\n    return n")
    assert kernel.value("_job.result()") == expected


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("--env HF_TOKEN $token", "NAME=VALUE"),
        ("--secret HF_TOKEN=$token", "use --env"),
        ("--nodes $token", "'$token'"),
        ("--arg flag=false", "flag=False"),
        ("--arg n=1,500", "n=1500"),
        ("--epochs 3", "--arg epochs=3"),
    ],
)
def test_a_slip_on_the_line_is_named_as_it_was_typed(kernel, line, says):
    kernel.run("token = 'hunter2' * 3")
    cell = kernel.run(f"%%jaxtrain {line}\ndef train(n=0, flag=True):\n    return n", fails=True)
    assert says in cell.error
    assert "hunter2" not in cell.text + cell.error


def test_the_signal_of_slurms_time_limit_does_not_hold_a_cell(kernel):
    cell = "import os, signal\nfor step in range(3):\n    os.kill(os.getpid(), signal.SIGURG)\nstep"
    kernel.run(f"%%jaxtrain --timeout 60s --out signalled\n{cell}")
    assert kernel.value("signalled.result()") == 2
