"""A real JupyterHub on loopback: its login, its proxy, and a server for each user."""

import json
import os
import secrets
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, suppress

import nbformat
import pytest
from playwright.sync_api import expect

from ..waiting import wait_until
from .lab import PATIENCE_MS, Notebook
from .remote import press_and_confirm, row_of

PASSWORD = secrets.token_hex(16)


def free_addresses(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"http://127.0.0.1:{each.getsockname()[1]}" for each in listeners]


@pytest.fixture
def hub(tmp_path):
    """Its address. Each user's home is a folder in `tmp_path`, with their jobs in the default place."""
    overlay = os.environ.get("JAXTRAIN_TEST_HUB")
    if not overlay:
        pytest.skip("tests/browser/run.sh installs JupyterHub")
    public, inner, proxy = free_addresses(3)
    config = {
        "JupyterHub": {
            "bind_url": public,
            "hub_bind_url": inner,
            "authenticator_class": "dummy",
            "spawner_class": "simple",
        },
        "ConfigurableHTTPProxy": {"api_url": proxy},
        "Authenticator": {"allowed_users": ["ada", "bob"], "allow_all": False},
        "DummyAuthenticator": {"password": PASSWORD},
        "SimpleLocalProcessSpawner": {"home_dir_template": f"{tmp_path}/{{username}}"},
        "Spawner": {
            "cmd": [sys.executable, "-m", "jupyterhub.singleuser"],
            "args": [
                "--allow-root",
                "--LabApp.expose_app_in_browser=True",
                "--LabApp.extension_manager=readonly",
                "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
                "--LanguageServerManager.autodetect=False",
            ],
            "env_keep": ["PATH", "PYTHONPATH"],
            "http_timeout": PATIENCE_MS // 1000,
        },
    }
    (tmp_path / "hub.json").write_text(json.dumps(config))
    environment = {
        **os.environ,
        "PYTHONPATH": f"{overlay}/python",
        "PATH": os.pathsep.join(
            [os.path.dirname(sys.executable), os.environ["PATH"], f"{overlay}/proxy/bin"]
        ),
    }
    command = [sys.executable, "-m", "jupyterhub", "--config", "hub.json"]
    with open(tmp_path / "hub.log", "w") as log:
        process = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=log, stderr=log)

    def is_up():
        assert process.poll() is None
        with suppress(OSError):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{public}/hub/health").close()
            return True
        return False

    try:
        wait_until(is_up)
        yield public
    finally:
        process.terminate()
        process.wait()
        print((tmp_path / "hub.log").read_text())


def log_in(context, hub, user, then):
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.goto(f"{hub}/hub/login?next={then}")
    page.get_by_label("Username").fill(user)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Password").press("Enter")
    page.wait_for_url(f"{hub}{then}*")
    return page


def test_a_user_of_a_hub_watches_and_stops_a_job_that_others_cannot_see(shared_notebook, hub, tmp_path):
    browser, path = shared_notebook.page.context.browser, tmp_path / "ada" / "work.ipynb"
    path.parent.mkdir()
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=metadata), path)
    with browser.new_context() as adas, browser.new_context() as bobs:
        page = log_in(adas, hub, "ada", "/hub/home")
        asked = []
        page.on("response", lambda response: "/jaxtrain/" in response.url and asked.append(response))
        notebook = Notebook(page, f"{hub}/hub/user-redirect/lab/tree/work.ipynb", path)
        notebook.run("%load_ext jaxtrain_nb")
        cell = notebook.start("%%jaxtrain --name on-hub\nimport time\nprint('under way')\ntime.sleep(600)")
        expect(cell.locator(".job .log")).to_contain_text("under way")
        row = row_of(notebook.sidebar(), "on-hub")
        expect(row).to_contain_text("Running")

        route = next(each.url for each in asked if each.ok and each.request.method == "GET")
        assert route.startswith(f"{hub}/user/ada/")
        other = log_in(bobs, hub, "bob", "/hub/home")
        assert other.goto(route).status == 403

        press_and_confirm(row, "Stop")
        expect(row).to_contain_text("Cancelled")
        press_and_confirm(row, "Delete")
        expect(row).to_have_count(0)
        assert notebook.errors == []
