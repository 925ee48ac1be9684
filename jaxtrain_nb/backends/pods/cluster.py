"""Requests to a Kubernetes API server, as plain JSON.

The `kubernetes` client supplies the credentials and the connections. Its generated calls are not
used: they cannot resume a log from a time, and turning pods into model objects is slow.
"""

import json
import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import urllib3
from kubernetes import client, config
from kubernetes.stream import ws_client

from ...protocol.errors import BackendError
from ...protocol.masking import without_credentials
from . import proxies

Json = dict[str, Any]
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_VERBS = {"POST": "create", "PATCH": "patch", "DELETE": "delete"}
_CONNECT_TIMEOUT = 5.0


class ApiError(BackendError):
    """A request to the API server that failed.

    `status` is the HTTP status, or 0 if there was no answer. `detail` is the server's message.
    """

    def __init__(self, message: str, status: int = 0, detail: str = "") -> None:
        super().__init__(message)
        self.status, self.detail = status, detail


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return f"{self.verb} {resource}"


@dataclass(frozen=True)
class _Source:
    """Where the credentials come from. No kubeconfig means the pod that the notebook runs in.

    `plugin` is the command that gives the credentials, and `hint` says how to install it.
    """

    kubeconfig: str | None
    context: str | None
    stamps: tuple[int, ...] = ()
    proxy: str | None = field(default=None, repr=False)
    plugin: str = ""
    hint: str = ""


class _Session:
    def __init__(self, source: _Source) -> None:
        self.configuration = client.Configuration()
        self.configuration.connection_pool_maxsize = 32
        try:
            if source.kubeconfig:
                config.load_kube_config(source.kubeconfig, source.context, self.configuration)
            else:
                config.load_incluster_config(self.configuration)
        except Exception as error:  # The loader lets through whatever a plugin or a parser raises.
            said = str(error) if isinstance(error, config.ConfigException | OSError) else type(error).__name__
            raise ApiError(
                f"The credentials in {source.kubeconfig or 'this pod'} cannot be used: {said}"
            ) from None
        if source.plugin and not (self.headers() or self.configuration.cert_file):
            # The loader only logs this, and the requests would go out as nobody's.
            problem = "gave no credentials. Run it in a terminal to see why; you may have to log in"
            if not shutil.which(source.plugin):
                problem = f"is not installed, or not on the kernel's PATH. {source.hint or 'Install it'}"
            raise ApiError(f"The credential plugin {source.plugin} of {source.kubeconfig} {problem}.")
        try:
            proxies.configure(self.configuration, source.proxy)
        except ValueError as error:
            raise ApiError(f"The cluster of context {source.context} cannot be reached: {error}.") from None
        self.pool = client.rest.RESTClientObject(self.configuration).pool_manager

    def headers(self) -> dict[str, str]:
        return {each["key"]: each["value"] for each in self.configuration.auth_settings().values()}


_sessions: dict[_Source, _Session] = {}
_lock = threading.Lock()


class Cluster:
    """One namespace of one cluster. Making it sends no request; without credentials, requests fail."""

    def __init__(self, context: str | None, namespace: str | None) -> None:
        self.context = context
        self.user = ""
        self._problem = ""
        self._source = _Source(None, None)
        usual = self._read_settings()
        self.namespace = namespace or usual

    def _read_settings(self) -> str:
        """Find the credentials, and return their default namespace."""
        chosen = os.environ.get("KUBECONFIG") or "~/.kube/config"
        files = [path for name in chosen.split(os.pathsep) if (path := Path(name).expanduser()).is_file()]
        if not files:
            if self.context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                self._problem = (
                    f"There is no kubeconfig at {chosen}. Set KUBECONFIG to the file that your cluster's "
                    "administrator or provider gives you, or run the notebook in a pod of that cluster."
                )
                return "default"
            return _NAMESPACE_FILE.read_text().strip() if _NAMESPACE_FILE.exists() else "default"
        kubeconfig = os.pathsep.join(map(str, files))
        try:
            merged = config.kube_config.KubeConfigMerger(kubeconfig).config.value
            contexts = {each["name"]: each["context"] for each in merged.get("contexts") or ()}
        except Exception as error:  # A parser's message would quote the file, tokens and all.
            self._problem = f"{chosen} cannot be read as a kubeconfig ({type(error).__name__}). Repair it."
            return "default"
        self.context = self.context or merged.get("current-context") or None
        if self.context not in contexts:
            lacking = f"context {self.context}" if self.context else "current context"
            self._problem = (
                f"{chosen} has no {lacking}. --context can be: {', '.join(contexts) or 'nothing'}."
            )
            return "default"
        settings = getattr(contexts[self.context], "value", contexts[self.context])
        self.user = settings.get("user", "")
        plugin = _entry(merged, "user", self.user).get("exec") or {}
        self._source = _Source(
            kubeconfig,
            self.context,
            tuple(file.stat().st_mtime_ns for file in files),
            _entry(merged, "cluster", settings.get("cluster")).get("proxy-url"),
            plugin.get("command", ""),
            " ".join(str(plugin.get("installHint") or "").split()).rstrip("."),
        )
        return str(settings.get("namespace") or "default")

    @property
    def location(self) -> dict[str, str]:
        return {"namespace": self.namespace, **({"context": self.context} if self.context else {})}

    @property
    def server(self) -> str:
        return without_credentials(self._session().configuration.host)

    def _session(self, renew: bool = False) -> _Session:
        if self._problem:
            raise ApiError(self._problem)
        with _lock:
            if renew or self._source not in _sessions:
                _sessions[self._source] = _Session(self._source)
            return _sessions[self._source]

    def path(self, plural: str, *names: str, api: str = "v1") -> str:
        """The path of a collection in this namespace, or of something in it."""
        parts = "/".join(quote(part, safe="") for part in (self.namespace, plural, *names))
        return f"/{'api' if api == 'v1' else 'apis'}/{api}/namespaces/{parts}"

    def get(self, path: str, accept: str = "application/json", **query: Any) -> Json:
        return self.send("GET", path, None, accept, **query)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def create(self, path: str, body: Json, **query: str) -> Json:
        # Without Strict, a field that this cluster does not know is dropped with only a warning.
        return self.send("POST", path, body, fieldValidation="Strict", **query)

    def delete(self, path: str) -> None:
        """Harmless if it is gone. What it owns goes too."""
        try:
            self.send("DELETE", path, {"propagationPolicy": "Background"})
        except ApiError as error:
            if error.status != 404:
                raise

    def send(
        self, method: str, path: str, body: Json | None, accept: str = "application/json", **query: Any
    ) -> Json:
        with self.open(method, path, query, body, accept=accept) as response:
            data = response.read()
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError):
            raise ApiError(f"{self.server} does not answer as a Kubernetes API server does.") from None

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: Json,
        body: Json | None = None,
        silence: float = 40.0,
        accept: str = "application/json",
    ) -> Iterator[Any]:
        """The response, unread. After `silence` seconds without a byte, reading raises ApiError."""
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        try:
            for renew in (False, True):  # An expired token may have a successor by now.
                session = self._session(renew)
                response = session.pool.request(
                    method,
                    f"{session.configuration.host}{path}?{urlencode(query)}",
                    body=data,
                    headers={"Accept": accept, "Content-Type": content, **session.headers()},
                    preload_content=False,
                    retries=urllib3.Retry(1, connect=0, other=0, redirect=0, status=0),
                    timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=silence),
                )
                if response.status != 401 or renew:
                    break
                response.drain_conn()
            try:
                if response.status >= 300:
                    raise self._refusal(response.status, response.read(), _VERBS.get(method, "read"))
                yield response
            finally:
                if not response.isclosed():
                    response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, ConnectionError, TimeoutError) as error:
            session.pool.clear()  # Its idle connections may be as dead, and each would cost a timeout.
            raise self.unreachable(getattr(error, "reason", None) or error) from None

    def unreachable(self, error: object) -> ApiError:
        said = str(error).rpartition("): ")[2].rpartition(">: ")[2]
        return ApiError(
            f"The cluster at {self.server} cannot be reached: {said}. Check the network and --context."
        )

    def _refusal(self, status: int, body: bytes, verb: str) -> ApiError:
        detail = body.decode(errors="replace").strip()
        with suppress(ValueError, TypeError, KeyError):  # The body is not JSON, so it is shown as it is.
            detail = json.loads(body)["message"]
        detail = detail[:1500].rstrip(".")
        if status == 401:
            message = f"The cluster at {self.server} does not accept your credentials. Log in to it again."
        elif status == 403 and " cannot " in detail:
            message = f"Forbidden: {detail}. Ask the cluster's administrator for that right."
        else:
            message = f"The cluster refused to {verb} (HTTP {status}): {detail}."
        return ApiError(message, status, detail)

    def websocket(self, path: str, query: list[tuple[str, str]]) -> Any:
        """An open connection that speaks Kubernetes' channel protocol."""
        for renew in (False, True):
            session = self._session(renew)
            url = ws_client.get_websocket_url(f"{session.configuration.host}{path}", query)
            try:
                return ws_client.create_websocket(session.configuration, url, session.headers())
            except Exception as error:  # websocket-client has no one base for its errors and the socket's.
                status = getattr(error, "status_code", 0)
                if not status:
                    raise self.unreachable(error) from None
                refusal = self._refusal(status, getattr(error, "resp_body", None) or b"", "exec")
                if status != 401:
                    break
        raise refusal

    def forbidden(self, rights: list[Right]) -> str:
        return (
            f"Forbidden: you may not {', '.join(map(str, rights))} in namespace {self.namespace}. "
            "Choose another --namespace, or ask the cluster's administrator for jaxtrain's Role."
        )

    def lacking(self, *rights: Right) -> list[Right]:
        """Those of the rights that the cluster says this user does not have."""

        def denied(right: Right) -> bool:
            resource, _, subresource = right.resource.partition("/")
            attributes = {**right._asdict(), "resource": resource, "subresource": subresource}
            review = {"spec": {"resourceAttributes": {**attributes, "namespace": self.namespace}}}
            try:
                answer = self.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
            except ApiError as error:
                if error.status in (403, 404):  # It will not say; the request itself will tell.
                    return False
                raise
            return not answer["status"]["allowed"]

        with ThreadPoolExecutor(4) as pool:
            return [right for right, no in zip(rights, pool.map(denied, rights), strict=True) if no]


def _entry(kubeconfig: Json, kind: str, name: str | None) -> Json:
    entries = (getattr(each, "value", each) for each in kubeconfig.get(f"{kind}s") or ())
    return next((each.get(kind) or {} for each in entries if each.get("name") == name), {})


def lines_of(response: Any) -> Iterator[list[bytes]]:
    """A stream's whole lines, in batches as they arrive. A last line that was cut off is dropped."""
    pending = bytearray()
    for data in response.stream(1 << 16):
        pending += data
        if b"\n" in data:
            *lines, rest = bytes(pending).split(b"\n")
            pending = bytearray(rest)
            yield lines
