"""A real Jupyter server on loopback, which keeps everything under one folder."""

import json
import os
import secrets
import socket
import subprocess
from contextlib import contextmanager, suppress

from .waiting import wait_until


@contextmanager
def running_server(folder, command, **environment):
    """Gives its `url`, `token` and `pid`. It serves `folder / "notebooks"`."""
    (folder / "notebooks").mkdir(exist_ok=True)
    environment = {
        **os.environ,
        "JUPYTER_TOKEN": secrets.token_hex(16),
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
        **environment,
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--ServerApp.port_retries=200"]
    options.append(f"--ServerApp.root_dir={folder / 'notebooks'}")
    with open(folder / "server.log", "w") as log:
        server = subprocess.Popen(
            [*command, *options], env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        yield wait_until(lambda: _details(folder, server))
    finally:
        server.terminate()
        server.wait()


def _details(folder, server):
    assert server.poll() is None, (folder / "server.log").read_text()
    for path in (folder / "runtime").glob("jpserver-*.json"):
        with suppress(ValueError, OSError):
            details = json.loads(path.read_text())
            socket.create_connection(("127.0.0.1", details["port"])).close()
            return details
    return None
