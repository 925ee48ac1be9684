"""Run gallery notebooks in a real JupyterLab server, and print the peak memory of all its processes.

    python scripts/peak_memory.py quickstart mnist gpt2

The index is open too, as it is on Binder. Linux only. Memory is what a container would be charged:
each private page once, however many forks share it, and each mapped file at its largest resident size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
import psutil
from jupyter_client import BlockingKernelClient

from jaxtrain_nb.cli.examples import copy_gallery
from jaxtrain_nb.node.process_tree import adopt_orphans

PATIENCE = 3600


def private_bytes(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("Pss_Anon:", "Pss_Shmem:")))


class Meter(threading.Thread):
    """Samples our descendants five times a second."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peak = 0
        self.finished = threading.Event()

    def run(self) -> None:
        files: dict[str, int] = defaultdict(int)
        listed_at = 0
        while not self.finished.wait(0.2):
            processes, private = psutil.Process().children(recursive=True), 0
            for process in processes:
                with suppress(OSError):
                    private += private_bytes(process)
            # Listing the mappings is slow, so it is done only near a new peak.
            if private > 1.05 * listed_at:
                listed_at = private
                for process in processes:
                    with suppress(psutil.Error, OSError):
                        for each in process.memory_maps():
                            files[each.path] = max(files[each.path], each.rss - each.anonymous)
            self.peak = max(self.peak, private + sum(files.values()))


def is_listening(server: subprocess.Popen[bytes]) -> bool:
    with suppress(psutil.Error):
        return any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections())
    return False


def open_notebook(server: dict[str, Any], name: str) -> str:
    """Start the notebook's kernel as the page would, and return its id."""
    body = {"path": f"{name}.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
    headers = {"Authorization": f"token {server['token']}"}
    request = urllib.request.Request(f"{server['url']}api/sessions", json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return str(json.load(response)["kernel"]["id"])


def run_cells(notebook: Path, connection_file: Path) -> None:
    client = BlockingKernelClient(connection_file=str(connection_file))
    client.load_connection_file()
    client.start_channels(hb=False)  # A busy machine would make the kernel seem dead.
    client.wait_for_ready(PATIENCE)
    for cell in nbformat.read(notebook, as_version=4).cells:
        if cell.cell_type == "code":
            reply = client.execute_interactive(
                cell.source, allow_stdin=False, timeout=PATIENCE, output_hook=show_printed
            )["content"]
            if reply["status"] != "ok":
                sys.exit(f"{notebook.name} failed: {reply.get('ename')}: {reply.get('evalue')}")
    client.stop_channels()


def show_printed(message: dict[str, Any]) -> None:
    if message["msg_type"] == "stream":
        print(message["content"]["text"], end="", file=sys.stderr)


def measure(name: str, folder: Path) -> int:
    gallery, runtime, log = folder / "gallery", folder / "runtime", folder / "server.log"
    copy_gallery(gallery)
    places = {"JAXTRAIN_HOME": str(folder / "home"), "JUPYTER_RUNTIME_DIR": str(runtime)}
    environment = {**os.environ, **places, "JUPYTER_PREFER_ENV_PATH": "1"}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--LabApp.extension_manager=readonly"]
    with log.open("w") as file:
        server = subprocess.Popen(
            command, cwd=gallery, env=environment, stdin=subprocess.DEVNULL, stderr=file
        )
    meter = Meter()
    meter.start()
    try:
        while not ("is running at" in log.read_text() and is_listening(server)):
            if server.poll() is not None:
                sys.exit(f"JupyterLab did not start:\n{log.read_text()}")
            time.sleep(0.2)
        address = json.loads(next(runtime.glob("jpserver-*.json")).read_text())
        open_notebook(address, "index")
        run_cells(gallery / f"{name}.ipynb", runtime / f"kernel-{open_notebook(address, name)}.json")
    finally:
        meter.finished.set()
        meter.join()
        server.terminate()
        server.wait()
        for process in psutil.wait_procs(psutil.Process().children(recursive=True), timeout=10)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    return meter.peak


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("notebooks", nargs="+", metavar="NAME")
    adopt_orphans()  # Jobs detach from their kernel, and must still be counted.
    for name in parser.parse_args().notebooks:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {measure(name, Path(folder)) / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
