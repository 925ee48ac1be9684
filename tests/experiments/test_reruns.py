"""A job is run again, archived, compared and heard from."""

import http.server
import json
import os
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt

from ..waiting import wait_until

SETUP = """
import numpy as np, optax
table, tx = np.arange(100_000.0), optax.sgd(0.01)
"""
CELL = """%%jaxtrain --nodes 2 --env GREETING=hello --out first --name {name}
def train(scale=2):
    import os
    step, _ = tx.update(np.ones(1), tx.init(np.ones(1)))
    return round(float(step[0]), 3), scale * table.sum(), os.environ["GREETING"]
"""
TOTAL = np.arange(100_000.0).sum()


def command(*words, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "jaxtrain_nb", *map(str, words)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture(scope="module")
def original(kernel):
    kernel.run(SETUP)
    kernel.run(CELL.format(name="original-run"))
    kernel.run("table[:] = 0; tx = optax.sgd(0.4)")
    return jt.attach("original-run")


def test_another_process_runs_it_with_the_values_that_it_had_and_asks_for_its_secrets(original):
    with pytest.raises(jt.SubmitError, match="needs `--env GREETING=VALUE` again"):
        original.rerun()
    again = original.rerun(env={"GREETING": "again"}, arg={"scale": 3}, nodes=1)
    assert (again.result(), again.record.nodes, again.arguments) == (
        (-0.01, 3 * TOTAL, "again"),
        1,
        {"scale": 3},
    )
    assert again.name == "original-run-2"
    assert "scale = 3" in original.source.diff(again.source)
    assert again.rerun(env={"GREETING": "x"}).result()[1] == 3 * TOTAL
    with pytest.raises(jt.SubmitError, match=r"no argument `scal`\. Did you mean `scale`"):
        original.rerun(env={"GREETING": "x"}, arg={"scal": 3})
    done = command("rerun", original.name, "--env", "GREETING=cli", "--name", "by-command")
    assert done.returncode == 0, done.stderr
    assert jt.attach("by-command").result(1) == (-0.01, 2 * TOTAL, "cli")


def test_a_colleague_runs_its_archive(original, tmp_path):
    archive = original.archive(tmp_path / "train.job")
    assert b"hello" not in b"".join(map(zipfile.ZipFile(archive).read, zipfile.ZipFile(archive).namelist()))
    theirs = {"cwd": tmp_path, "JAXTRAIN_HOME": str(tmp_path / "home")}
    done = command("run", archive, "--env", "GREETING=hi", "--arg", "scale=5", "--json", **theirs)
    assert (done.returncode, "is code" in done.stderr) == (0, True), done.stderr
    assert json.loads(done.stdout)["nodes"] == 2
    archive.write_bytes(archive.read_bytes()[:-100])
    assert "damaged or cut short" in command("run", archive, **theirs).stderr


def test_sources_differ_in_every_value_that_does_and_in_no_other(original, kernel):
    kernel.run("table = np.arange(100_000.0)")
    kernel.run(CELL.format(name="other-rate"))
    changed = [
        line for line in original.source.diff(jt.attach("other-rate").source).splitlines() if line[0] in "+-"
    ]
    assert [line[:6] for line in changed] == ["-tx = ", "+tx = "]
    kernel.run("tx = optax.sgd(0.01); table[77_777] += 1")
    kernel.run(CELL.format(name="other-table"))
    changed = [
        line for line in original.source.diff(jt.attach("other-table").source).splitlines() if line[0] in "+-"
    ]
    assert [line[:9] for line in changed] == ["-table = ", "+table = "]


def test_equal_data_is_kept_once_within_the_bound_and_goes_with_its_jobs(empty_home, monkeypatch):
    def stored():
        sizes = {
            path.stat().st_ino: path.stat().st_size
            for path in empty_home.glob("**/kept/**/*")
            if path.is_file()
        }
        return sum(sizes.values())

    monkeypatch.setenv("JAXTRAIN_RERUN_LIMIT", "5M")
    first, second = (jt.submit(len, (np.ones(250_000),)).wait() for _ in range(2))
    assert 2e6 < stored() < 2.1e6
    others = [jt.submit(len, (np.full(250_000, number),)).wait() for number in (2.0, 3.0)]
    assert stored() < 5e6
    with pytest.raises(jt.SubmitError, match="newer jobs have taken the room"):
        first.rerun()
    others.append(others[0].rerun())
    assert others[-1].result() == 250_000
    for job in (first, second, *others):
        job.delete()
    assert stored() == 0


def test_a_job_that_holds_a_secret_is_not_kept():
    for job in (
        jt.submit(lambda api_key: 1, kwargs={"api_key": "hunter2hunter2"}),
        jt.submit(len, (["hunter2hunter2"],), env={"MY_TOKEN": "hunter2hunter2"}),
    ):
        job.wait()
        assert not [p for p in job.feed.journal.folder.glob("kept/**/*") if b"hunter2" in p.read_bytes()]
        with pytest.raises(jt.SubmitError, match="Secrets are never kept"):
            job.rerun()


def test_a_package_runs_as_a_module_and_again_with_another_argument(tmp_path):
    (tmp_path / "trainer").mkdir()
    (tmp_path / "trainer/__init__.py").write_text("")
    (tmp_path / "trainer/words.py").write_text("WORD = 'trained'")
    (tmp_path / "trainer/__main__.py").write_text(
        "import sys\nfrom .words import WORD\nprint(WORD, __name__, __package__, *sys.argv[1:])"
    )
    done = command("run", "-m", "trainer", "--name", "as-module", "--", "--max-steps", "7", "x", cwd=tmp_path)
    assert "trained __main__ trainer --max-steps 7 x" in done.stdout, done.stderr
    (tmp_path / "trainer/words.py").write_text("WORD = 'edited'")
    again = jt.attach("as-module").rerun(arg={"max_steps": 9}).wait()
    assert list(again.logs()) == ["trained __main__ trainer --max-steps=9 x"]
    assert "There is no module trainer.gone" in command("run", "-m", "trainer.gone", cwd=tmp_path).stderr


@pytest.fixture
def webhook():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(404 if "gone" in self.path else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}/hooks/s3same-7f3a"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_message_comes_after_the_submitter_has_gone_and_the_url_is_stored_nowhere(webhook, tmp_path):
    script = tmp_path / "late.py"
    script.write_text("import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\n1 / 0")
    done = command("run", script, "--detach", "--name", "<!channel>", "--notify", webhook.url, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "go").touch()
    (message,) = wait_until(lambda: webhook.heard)
    assert message.startswith("Job &lt;!channel&gt; failed after")
    assert "ZeroDivisionError" in message
    files = (path for path in Path(os.environ["JAXTRAIN_HOME"]).rglob("*") if path.is_file())
    assert not [path for path in files if b"s3same-7f3a" in path.read_bytes()]


def test_a_sweep_sends_one_message_and_a_dead_address_harms_no_job(webhook):
    sweep = jt.sweep(lambda x: x, {"x": [1, 2]}, name="told-once", notify=webhook.url).wait()
    assert wait_until(lambda: webhook.heard) == ["Sweep told-once has ended: 2 succeeded."]
    job = jt.submit(int, notify=f"{webhook.url}/gone")
    assert job.result() == 0
    (warning,) = wait_until(lambda: job.state().warnings)
    assert warning == "The message of --notify was not delivered: it answered with status 404."
    assert len(webhook.heard) == 2
    sweep.delete()


def test_a_stall_is_told(webhook):
    def stalls():
        jt.report(1, loss=1.0)
        time.sleep(600)

    job = jt.submit(stalls, notify=webhook.url, stall_timeout="1s")
    heard = wait_until(lambda: any("failed after" in text for text in webhook.heard) and webhook.heard)
    assert "No progress" in heard[0]
    job.delete()
