"""A new pod waits for the pods that it replaces, so that it resumes from the checkpoint that they save.

The Job of a TrainJob starts a replacement as soon as a pod is told to stop, and a TrainJob cannot change
that. The headless Service still lists the pods that are stopping, so the new one asks them.
"""

import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ....protocol.records import Record, Waiting
from . import presence
from .plan import PEER_PORT, PodFolder
from .presence import Presence

# An older pod of the same rank that has not been told to stop by then never will be: its node is cut off.
_UNTOLD_SECONDS = 60.0
_LOOKUPS = 5


def wait(pod: PodFolder, own: Presence, patience: float, emit: Callable[[Record], None]) -> None:
    began = time.monotonic()

    def precedes(address: str) -> bool:
        other = presence.ask((address, PEER_PORT), pod)
        if not other or other.began == own.began:
            return False
        older = other.rank == own.rank and other.began < own.began
        return time.monotonic() < began + (patience if other.leaving else _UNTOLD_SECONDS * older)

    addresses = _addresses(pod.plan.host(0).partition(".")[2])
    with ThreadPoolExecutor(32) as pool:
        addresses = [each for each, yes in zip(addresses, pool.map(precedes, addresses), strict=True) if yes]
    if addresses:
        emit(Waiting("Waiting for the job's earlier pods to save and stop"))
        for address in addresses:
            while precedes(address):
                time.sleep(0.2)
        emit(Waiting())


def _addresses(service: str) -> list[str]:
    for _ in range(_LOOKUPS):
        try:
            return list({str(each[4][0]) for each in socket.getaddrinfo(service, None)})
        except socket.gaierror as error:
            if error.errno != socket.EAI_AGAIN:
                break
            time.sleep(1)
    return []


def own_hosts(hosts: str, rank: int) -> str:
    """The pods' DNS names in the subdomain that this pod really has, which a training runtime may choose."""
    name = hosts.partition(".")[0]
    with suppress(OSError):  # The planned names are used instead.
        labels = socket.getaddrinfo(socket.gethostname(), None, flags=socket.AI_CANONNAME)[0][3].split(".")
        if labels[0] == name.format(rank=rank) and labels[3:4] == ["svc"]:
            return f"{name}.{labels[1]}"
    return hosts
