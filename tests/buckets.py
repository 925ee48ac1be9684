"""Emulators of S3 and Google Cloud Storage in a private network, with made-up credentials."""

import json
import socket
import subprocess
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .manual import ROOT
from .waiting import wait_until

BUCKET = "runs"
TOOLS = ROOT / ".venv-buckets"  # From scripts/bucket-emulators.sh
# The real service gives each download this header, and TensorStore needs it. The emulator leaves it out.
_GCS = """
import sys, zlib
from gcp_storage_emulator import __main__, server

write_file = server.Response.write_file

def with_generation(response, content, *args, **kwargs):
    response["x-goog-generation"] = str(zlib.crc32(content) + 1)
    write_file(response, content, *args, **kwargs)

server.Response.write_file = with_generation
__main__.main(sys.argv[1:])
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _create(request):
    with suppress(OSError), urllib.request.urlopen(request):
        return True


@contextmanager
def emulators(folder: Path, host="127.0.0.1"):
    """Gives the variables that lead every client to them. Each has one empty bucket."""
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    assert all(route[0] == "cni0" and int(route[1], 16) for route in routes), "this network is not private"
    s3, gcs, programs = _free_port(), _free_port(), TOOLS / "bin"
    commands = [
        [programs / "moto_server", "-H", host, "-p", str(s3)],
        [programs / "python", "-c", _GCS, "start", "-H", host, "--port", str(gcs), "--in-memory"],
    ]
    s3, gcs = f"http://{host}:{s3}", f"http://{host}:{gcs}"
    with ExitStack() as running:
        log = running.enter_context(open(folder / "emulators.log", "wb"))
        for command in commands:
            server = running.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            running.callback(server.kill)
        named = json.dumps({"name": BUCKET}).encode()
        for request in (
            urllib.request.Request(f"{s3}/{BUCKET}", method="PUT"),
            urllib.request.Request(f"{gcs}/storage/v1/b", named, {"Content-Type": "application/json"}),
        ):
            wait_until(lambda request=request: _create(request), seconds=120)
        yield {
            "AWS_ENDPOINT_URL": s3,
            "AWS_ACCESS_KEY_ID": "made-up-id",
            "AWS_SECRET_ACCESS_KEY": "made-up-secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "TENSORSTORE_GCS_HTTP_URL": gcs,
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "made-up-token",
            "NO_GCE_CHECK": "true",
            # For gcsfs, through which Orbax writes its small files.
            "STORAGE_EMULATOR_HOST": gcs,
            "FSSPEC_GCS": '{"token": "anon"}',
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }
