"""How ranks find rank 0. No name is taken on trust: each rank tries which address really leads there."""

import os
import socket
from dataclasses import dataclass
from ipaddress import ip_address

from ... import addresses

_PATIENCE = 2.0


@dataclass(frozen=True)
class Invitation:
    """Rank 0's port, and all that it may be called, the likeliest first."""

    port: int
    names: list[str]

    def reach(self) -> tuple[str, str]:
        """Rank 0's address as seen from here, and this machine's own on the way there."""
        problems = {}
        for name in self.names:
            try:
                for *_, where in socket.getaddrinfo(name, self.port, socket.AF_INET, socket.SOCK_STREAM):
                    if not ip_address(where[0]).is_loopback:
                        with socket.create_connection((str(where[0]), self.port), _PATIENCE) as probe:
                            return probe.getpeername()[0], probe.getsockname()[0]
            except OSError as error:
                problems[name] = error.strerror or error
        tried = ", ".join(f"{name} ({problem})" for name, problem in problems.items()) or "any address"
        raise OSError(
            f"could not reach rank 0's port {self.port} at {tried}. The nodes must be able to open TCP "
            "connections to each other, on any port"
        )


def invite(alone: bool) -> tuple[socket.socket, Invitation]:
    """A socket on which rank 0 leads. With no peers, it listens on loopback only."""
    listener = socket.create_server((addresses.LOOPBACK if alone else "", 0), backlog=4096)
    names = [socket.gethostname(), *os.environ.get("SSH_CONNECTION", "").split()[2:3]]
    names += addresses.of_interfaces()
    return listener, Invitation(listener.getsockname()[1], list(dict.fromkeys(names)))
