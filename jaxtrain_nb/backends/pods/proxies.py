"""Chooses the proxy to an API server as kubectl does. The `kubernetes` client's own choice is not sound."""

import ipaddress
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from requests.utils import get_environ_proxies, select_proxy


def configure(configuration: Any, proxy_url: str | None) -> None:
    """`proxy_url` is the kubeconfig's, which wins over the variables.

    Raises:
        ValueError: The proxy is of a kind that cannot be used.
    """
    server = configuration.host
    host = urlsplit(server).hostname or ""
    proxy = proxy_url or (None if _is_loopback(host) else select_proxy(server, get_environ_proxies(server)))
    # The HTTP and WebSocket libraries each look at the variables again, unless both settings are given.
    if not proxy:
        configuration.proxy, configuration.no_proxy = "http://proxy.invalid:1", host
        return
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"its proxy is a {parts.scheme} one, and only HTTP proxies can be used")
    address = parts.netloc.rpartition("@")[2]
    port = "" if parts.port else ":443" if parts.scheme == "https" else ":80"
    configuration.proxy, configuration.no_proxy = f"{parts.scheme}://{address}{port}", "host.invalid"
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):  # It is a name.
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
