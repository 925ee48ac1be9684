"""The addresses at which other machines can reach this one."""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

LOOPBACK = "127.0.0.1"
_SIOCGIFADDR = 0x8915


def towards(host: str, port: int) -> str:
    """This machine's address on the way to that host.

    A machine's own name may not say, since Debian and Ubuntu map it to 127.0.1.1.
    """
    if host == LOOPBACK:
        return host
    with suppress(OSError):  # The name does not resolve, so an interface's address must do.
        for family, kind, _, _, where in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, kind) as probe:  # No route in this family.
                probe.connect(where)  # A datagram socket only looks up the route. Nothing is sent.
                if not ip_address(address := probe.getsockname()[0]).is_loopback:
                    return str(address)
    return next(of_interfaces(), LOOPBACK)


def of_interfaces() -> Iterator[str]:
    """Each interface's IPv4 address but loopback. Those with a route come first, led by the default one."""
    names = [*_routed_interfaces(), *(name for _, name in socket.if_nameindex())]
    for name in dict.fromkeys(names):
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:  # It has no address.
            answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
            if not (address := ip_address(answer[20:24])).is_loopback:
                yield str(address)


def _routed_interfaces() -> list[str]:
    try:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    except OSError:  # This is not Linux.
        return []
    return [name for name, *_ in sorted(routes, key=lambda route: int(route[1], 16) != 0)]
