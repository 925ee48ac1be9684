"""The zip files that a pod starts from: the runner in its arguments, and a small job in its Secret."""

import base64
import io
import zipfile
from functools import cache

from ...node.hosts.pod.plan import PodPlan
from ..chunked_bundle import ChunkedBundle
from ..runtime import runtime_files

# A Secret takes 1 MiB, and the values of --env come on top of this.
MOST_IN_A_SECRET = 600_000
_WORTH_COMPRESSING = 8 << 20
# Linux takes 131,071 bytes an argument.
_ARGUMENT = 120_000


def for_secret(bundle: ChunkedBundle) -> bytes | None:
    """The bundle as one archive, if that fits a Secret."""
    if bundle.size > _WORTH_COMPRESSING:
        return None
    packed = b""
    for digest in bundle.pieces:
        packed = _with(packed, {f"pieces/{digest}": b"".join(bundle.read(bundle.blob(digest)))})
        if len(packed) > MOST_IN_A_SECRET:
            return None
    return packed


@cache
def runner() -> bytes:
    return _with(b"", {f"runtime/{name}": text for name, text in runtime_files("pod").items()})


def with_plan(archive: bytes, plan: PodPlan) -> bytes:
    return _with(archive, {"plan.json": plan.encode()})


def as_arguments(archive: bytes) -> list[str]:
    text = base64.b64encode(archive).decode()
    return [text[start : start + _ARGUMENT] for start in range(0, len(text), _ARGUMENT)]


def _with(archive: bytes, files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as opened:
        for name, content in files.items():
            opened.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
