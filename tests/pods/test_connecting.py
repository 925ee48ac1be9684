"""Proxies and credential plugins, against a server of the test's own that notes what reaches it."""

import base64
import json
import socket
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from jaxtrain_nb.backends.pods.cluster import ApiError, Cluster

from ..serving import serving

NAME = "cluster.test"


@pytest.fixture
def servers(monkeypatch):
    """The ports of an API server and a proxy, and the requests that they got."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            who = "proxy" if self.server is proxy else "server"
            seen.append((who, self.headers["Proxy-Authorization"], self.headers["Authorization"]))
            self.send_response(200 if self.command == "GET" else 502)
            self.end_headers()
            self.wfile.write(b"{}")

        do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *more, **named: resolve("127.0.0.1", *more, **named)
    )
    for variable in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        for spelled in (variable, variable.upper()):
            monkeypatch.delenv(spelled, raising=False)
    with serving(Handler) as server, serving(Handler) as proxy:
        yield server.server_port, proxy.server_port, seen


@pytest.fixture
def connect(use_kubeconfig, servers):
    def connect(user=None, **cluster):
        use_kubeconfig(f"http://{NAME}:{servers[0]}", user, **cluster)
        return Cluster(None, None)

    return connect


@pytest.mark.parametrize(
    ("variables", "in_kubeconfig", "reached"),
    [
        ({}, False, "server"),
        ({"HTTP_PROXY": "PROXY"}, False, "proxy"),
        ({"HTTPS_PROXY": "PROXY"}, False, "server"),
        ({"HTTP_PROXY": "PROXY", "NO_PROXY": "other.example, .test"}, False, "server"),
        ({"NO_PROXY": NAME}, True, "proxy"),
    ],
)
def test_requests_and_execs_take_the_way_that_kubectl_would(
    servers, connect, monkeypatch, variables, in_kubeconfig, reached
):
    _, port, seen = servers
    proxy = f"http://ada:p%40ss@127.0.0.1:{port}"
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("PROXY", proxy))
    cluster = connect(**({"proxy-url": proxy} if in_kubeconfig else {}))
    cluster.get("/version")
    with pytest.raises(ApiError):  # Neither speaks WebSocket.
        cluster.websocket("/exec", [])
    login = f"Basic {base64.b64encode(b'ada:p@ss').decode()}" if reached == "proxy" else None
    assert [each[:2] for each in seen] == [(reached, login)] * 2


def test_a_proxy_that_cannot_be_used_is_named(connect):
    with pytest.raises(ApiError, match="socks5 one, and only HTTP proxies"):
        connect(**{"proxy-url": "socks5://127.0.0.1:1"}).get("/version")


def plugin(*command, **more):
    api = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": api, "command": command[0], "args": list(command[1:]), **more}}


def test_no_request_goes_out_without_the_plugins_credentials(servers, connect):
    with pytest.raises(ApiError, match=r"plugin absent-auth-plugin .* is not installed.* Get it from us\.$"):
        connect(plugin("absent-auth-plugin", installHint="Get it\nfrom us.")).get("/version")
    with pytest.raises(ApiError, match="gave no credentials"):
        connect(plugin(sys.executable, "-c", "raise SystemExit(1)")).get("/version")
    assert not servers[2]
    answer = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": "t"},
    }
    connect(plugin("echo", json.dumps(answer))).get("/version")
    assert servers[2] == [("server", None, "Bearer t")]
