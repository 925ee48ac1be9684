"""The extension in a real Jupyter server, under a prefix as on JupyterHub."""

import json
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import jaxtrain_nb as jt
from tests.jupyter import running_server
from tests.waiting import wait_until

from .streams import Stream

# Callers say who they are in a header, so that one server can stand for several roles.
CONFIG = """
from jupyter_server.auth import Authorizer

class ByHeader(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return f"{action} {resource}" not in handler.request.headers.get("Denied", "")

c.ServerApp.authorizer_class = ByHeader
c.ServerApp.base_url = "/user/ada/"
c.ServerApp.jpserver_extensions = {"jupyterlab": False, "jupyter_lsp": False, "notebook": False}
"""
ROUTES = [
    *(
        ("GET", path)
        for path in ("jobs", "jobs/a", "jobs/a/log", "jobs/a/log.txt", "jobs/a/records", "comparison")
    ),
    ("POST", "jobs/a/stop"),
    ("DELETE", "jobs/a"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "config").mkdir()
    (folder / "config" / "jupyter_server_config.py").write_text(CONFIG)
    with running_server(folder, [sys.executable, "-m", "jupyter_server"]) as details:
        yield details


def ask(server, method, path, signed=True, **headers):
    headers |= {"Authorization": f"token {server['token']}"} if signed else {}
    request = urllib.request.Request(
        server["url"] + path, b"" if method == "POST" else None, headers, method=method
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_needs_a_login_and_a_permission(server, method, path):
    needed = "read jaxtrain" if method == "GET" else "write jaxtrain"
    assert ask(server, method, f"jaxtrain/{path}", signed=False)[0] == 403
    assert ask(server, method, f"jaxtrain/{path}", Denied=needed)[0] == 403
    status, text = ask(server, method, f"jaxtrain/{path}")
    assert status == {"jobs": 200, "comparison": 400}.get(path, 404)
    assert status != 404 or "No job with the id a" in text


def test_a_real_job_is_listed_read_stopped_and_deleted_with_no_jax(server):
    assert server["url"].endswith("/user/ada/")
    job = jt.submit(lambda: print("é <b>") or __import__("time").sleep(600))
    path = f"jaxtrain/jobs/{job.id}"
    wait_until(lambda: json.loads(ask(server, "GET", f"{path}/log")[1])["total"])
    assert ask(server, "GET", f"{path}/log.txt") == (200, "é <b>\n")
    assert job.id in ask(server, "GET", "jaxtrain/jobs")[1]
    assert ask(server, "POST", f"{path}/stop")[0] == 200
    assert job.status == "cancelled"
    assert "Cancelled" in ask(server, "GET", f"{path}?saved=1")[1]
    assert ask(server, "DELETE", path)[0] == 200
    assert not job.feed.journal.exists()
    assert [each.path for each in psutil.Process(server["pid"]).memory_maps() if "jaxlib" in each.path] == []


def test_a_request_that_waits_holds_up_no_other(server):
    stream = Stream("locked").begin().write()
    with ThreadPoolExecutor() as pool, stream.journal.lock():
        stopping = pool.submit(ask, server, "POST", f"jaxtrain/jobs/{stream.job.id}/stop")
        for _ in range(5):
            assert ask(server, "GET", "api/status")[0] == ask(server, "GET", "jaxtrain/jobs")[0] == 200
        assert not stopping.done()
        stream.add(0, "ended", status="succeeded")
        stream.journal.append(stream._waiting)


def test_a_local_job_is_activity_for_a_hub(server):
    def last_activity():
        return json.loads(ask(server, "GET", "api/status")[1])["last_activity"]

    job, before = jt.submit(time.sleep, (600,)), last_activity()
    try:
        wait_until(lambda: last_activity() > before, 60)
    finally:
        job.delete()
