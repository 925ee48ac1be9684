"""The few routes of a Ray dashboard that jobs need. Importing Ray's own client would cost seconds."""

import http.client
import json
import os
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ...protocol.blobs import chunks
from ...protocol.errors import BackendError, SubmitError

_QUICK = 5.0
_PATIENT = 120.0
_EXAMPLE = "such as http://127.0.0.1:8265"
_TOKEN_FIX = (
    "Run `ray get-auth-token` on the head node, and put the token in RAY_AUTH_TOKEN, in the file that "
    "RAY_AUTH_TOKEN_PATH names, or in ~/.ray/auth_token."
)


class Refused(BackendError):
    """The dashboard answered, with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def checked_address(given: str | None) -> str:
    """The dashboard's URL, from `--address` or else from the variables that Ray's own tools read."""
    ambient = (os.environ.get(name, "") for name in ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"))
    address = given or next((each for each in ambient if each.startswith(("http://", "https://"))), None)
    if not address:
        raise SubmitError(f"The ray backend needs --address, the URL of a cluster's dashboard, {_EXAMPLE}.")
    if "@" in address:
        raise SubmitError(
            "--address holds credentials, which would be stored. Use RAY_AUTH_TOKEN or RAY_JOB_HEADERS."
        )
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        usable = url.scheme in ("http", "https") and url.hostname and url.port not in (6379, 10001)
    except ValueError:
        usable = False
    if not usable or address in ("auto", "local") or not address.isascii() or " " in address:
        raise SubmitError(
            f"--address {address} is not the URL of a Ray dashboard, {_EXAMPLE}. "
            "The addresses that ray.init takes (auto, ray://, port 6379) are for something else."
        )
    return f"{url.scheme}://{url.netloc}{url.path}".rstrip("/")


def _token() -> str | None:
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    try:
        path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
        return path.read_text().strip() or None
    except (OSError, ValueError):  # A cluster that wants a token says so.
        return None


def _extra_headers() -> dict[str, str]:
    try:
        return {
            str(name): str(value)
            for name, value in json.loads(os.environ.get("RAY_JOB_HEADERS") or "{}").items()
        }
    except (ValueError, AttributeError):
        raise BackendError('RAY_JOB_HEADERS must be a JSON object, such as {"X-Team": "vision"}.') from None


class RayDashboard:
    """An HTTP client of one Ray cluster's dashboard."""

    def __init__(self, address: str) -> None:
        self.address = address
        # A cluster without authentication refuses a token, so one is sent only once it is asked for.
        self._wants_token = False
        local = urlsplit(address).hostname in ("127.0.0.1", "localhost", "::1")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if local else None))

    def version(self) -> str:
        answer = self._json("GET", "/api/version", timeout=_QUICK)
        if not isinstance(answer, dict) or "ray_version" not in answer:
            raise self._not_ray()
        return str(answer["ray_version"])

    def jobs(self) -> list[dict[str, Any]]:
        self.version()
        return list(self._json("GET", "/api/jobs/"))

    def job(self, name: str) -> dict[str, Any] | None:
        found: dict[str, Any] | None = self._about_job("GET", name)
        return found

    def submit(self, request: dict[str, Any]) -> None:
        self._json("POST", "/api/jobs/", json.dumps(request).encode())

    def stop(self, name: str) -> None:
        self._about_job("POST", name, "/stop")

    def delete(self, name: str) -> None:
        self._about_job("DELETE", name)

    def nodes(self) -> list[dict[str, Any]]:
        answer = self._json("GET", "/api/v0/nodes?limit=10000")
        return [node for node in answer["data"]["result"]["result"] if node["state"] == "ALIVE"]

    def has_package(self, name: str) -> bool:
        """Asking also keeps the package, present or future, until a job refers to it."""
        try:
            self._request("GET", f"/api/packages/gcs/{name}")
        except Refused as error:
            if error.status != 404:
                raise
            return False
        return True

    def upload(self, name: str, content: bytes) -> None:
        self._request("PUT", f"/api/packages/gcs/{name}", content)

    def download(self, node: str, path: str, timeout: float | None = None) -> Iterator[bytes]:
        """A file from below a node's log folder; nothing if it is missing.

        A busy Ray often serves a missing file as an empty one, so the two cannot be told apart.
        """
        query = urlencode({"node_id": node, "filename": path, "lines": -1, "timeout": 3600})
        try:
            yield from self._stream("GET", f"/api/v0/logs/file?{query}", timeout=timeout or _PATIENT)
        except Refused as error:
            if "file is not found" not in str(error):
                raise

    def read(self, node: str, path: str, timeout: float | None = None) -> bytes:
        return b"".join(self.download(node, path, timeout))

    def _about_job(self, method: str, name: str, action: str = "") -> Any:
        try:
            return self._json(method, f"/api/jobs/{quote(name, safe='')}{action}")
        except Refused as error:
            # A proxy in front of a dashboard that is down may say 404 too.
            if error.status != 404 or "does not exist" not in str(error):
                raise
            return None

    def _json(self, method: str, path: str, body: bytes | None = None, timeout: float = _PATIENT) -> Any:
        try:
            return json.loads(self._request(method, path, body, timeout))
        except ValueError:
            raise self._not_ray() from None

    def _request(self, method: str, path: str, body: bytes | None = None, timeout: float = _PATIENT) -> bytes:
        return b"".join(self._stream(method, path, body, timeout))

    def _stream(
        self, method: str, path: str, body: bytes | None = None, timeout: float = _PATIENT
    ) -> Iterator[bytes]:
        request = urllib.request.Request(self.address + path, body, method=method)
        token = _token() if self._wants_token else None
        headers = {"Content-Type": "application/json" if method == "POST" else "application/octet-stream"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        for name, value in (headers | _extra_headers()).items():
            request.add_unredirected_header(name, value)
        try:
            with self._opener.open(request, timeout=timeout) as response:
                yield from chunks(response.read)
        except urllib.error.HTTPError as error:
            with error:
                said = error.read(100_000).decode(errors="replace").strip()
            if error.code == 401 and not self._wants_token and _token():
                self._wants_token = True
                yield from self._stream(method, path, body, timeout)
                return
            raise self._refusal(path, error.code, said, sent_token=bool(token)) from None
        except (OSError, http.client.HTTPException) as error:
            raise BackendError(
                f"The Ray dashboard at {self.address} cannot be reached: {getattr(error, 'reason', error)}. "
                "Check --address, and that the cluster and any port-forward are running."
            ) from None
        except ValueError:  # Its message would show the header.
            raise BackendError(
                "The Ray token, or a value in RAY_JOB_HEADERS, is not one line of text."
            ) from None

    def _refusal(self, path: str, status: int, said: str, sent_token: bool) -> BackendError:
        if status in (401, 403):
            problem = "refused the token" if sent_token else "needs a token"
            return BackendError(f"The Ray cluster at {self.address} {problem}. {_TOKEN_FIX}")
        if status == 404 and path == "/api/version":
            return self._not_ray()
        last_words = "\n".join(said.splitlines()[-3:])[-1000:]
        return Refused(f"The Ray dashboard at {self.address} answered {status}: {last_words}", status)

    def _not_ray(self) -> BackendError:
        return BackendError(
            f"{self.address} answers, but not as a Ray dashboard does. Its port is usually 8265."
        )
