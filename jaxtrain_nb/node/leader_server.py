"""The leader's world: TCP connections from supervisors that know the job's token, and real clocks."""

import hmac
import socket
import threading
import time
from contextlib import suppress

from ..protocol.blobs import BlobFolder
from ..protocol.records import Record
from ..protocol.settings import Placement, Settings
from ..protocol.typed import Tagged
from . import peers
from .leader import Leader
from .loop import Channel, Loop
from .messages import Hello, Replaced
from .session.leader import SessionLeader
from .warm.leader import WarmLeader
from .writer import RecordWriter


def listen(port: int, host: str = "") -> socket.socket:
    """With no host, on every interface."""
    if not host and socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
    return socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
    )


def is_member(hello: Hello, settings: Settings) -> bool:
    known = hmac.compare_digest(hello.token.encode(errors="replace"), settings.token.encode())
    return known and hello.rank in range(settings.nodes)


class LeaderServer:
    """Hosts the leader in rank 0's supervisor, and carries its messages to and from the others."""

    monotonic = staticmethod(time.monotonic)
    time = staticmethod(time.time)

    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        settings: Settings,
        placement: Placement,
        writer: RecordWriter,
    ) -> None:
        self._loop, self._listener = loop, listener
        self._settings, self._placement = settings, placement
        self._channels: dict[int, Channel] = {}
        self._ranks: dict[Channel, int] = {}
        self._writer = writer
        self.leader: Leader
        if settings.is_warm:
            self.leader = WarmLeader(self, settings)
        elif settings.session:
            self.leader = SessionLeader(self, settings, lambda due: loop.later(due, self.leader.tick))
        else:
            self.leader = Leader(self, settings, placement.replaceable, placement.attempt)
        loop.watch(listener, self._accept)
        loop.every(0.25, self.leader.tick)

    def send(self, rank: int, order: Tagged) -> None:
        self._channels[rank].send(order)

    def record(self, rank: int | None, record: Record) -> None:
        self._writer.emit_about(rank, record)

    def coordinator_port(self) -> int:
        if self._placement.coordinator_port:
            return self._placement.coordinator_port
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return int(probe.getsockname()[1])

    def _accept(self) -> None:
        with suppress(OSError):  # That connection failed before it was accepted.
            Channel(self._loop, self._listener.accept()[0], self._on_message, self._on_close)

    def _on_message(self, channel: Channel, message: Tagged) -> None:
        if channel in self._ranks:
            self.leader.hear(self._ranks[channel], message)
        elif isinstance(message, Hello) and is_member(message, self._settings):
            if old := self._channels.get(message.rank):
                old.send(Replaced())
                old.close()
                self._on_close(old)
            self._channels[message.rank], self._ranks[channel] = channel, message.rank
            self.leader.join(message)
        elif isinstance(message, peers.Want):
            arguments = (channel.detach(), message, BlobFolder(self._placement.received), self._settings.key)
            threading.Thread(target=peers.hand_out, args=arguments, daemon=True).start()
        else:
            channel.close()

    def _on_close(self, channel: Channel) -> None:
        if channel in self._ranks:
            del self._channels[self._ranks[channel]]
            self.leader.lose(self._ranks.pop(channel))
