"""Gets a pod the pieces of its bundle: from storage, from the notebook, or from its peers."""

import itertools
import os
import random
import time
from contextlib import suppress

from ....protocol.errors import SetupError
from ....protocol.records import Blob
from ....protocol.wording import duration_text
from ... import peers
from ...blob_storage import BlobStorage
from ...forking import fork
from .plan import PEER_PORT, PodFolder, patience


def gather(pod: PodFolder, rank: int) -> None:
    plan, began = pod.plan, time.monotonic()
    if plan.order.arrives_by == "storage":
        _take_from_storage(pod)
    others = [each for each in range(plan.nodes) if each != rank]
    for turn in itertools.count():
        if not (missing := pod.blobs.missing(plan.order.digests)):
            return
        if time.monotonic() > began + patience():
            raise SetupError(f"the notebook did not send them within {duration_text(patience())}")
        if others:
            # Rank 0 gets them first, unless it is the pod that was replaced.
            peer = (plan.host(0 if rank and turn % 2 == 0 else random.choice(others)), PEER_PORT)
            with suppress(OSError):  # The peer is not up yet, and the loop tries again.
                if all(peers.fetch(peer, digest, pod.blobs, plan.key) for digest in missing):
                    return
        time.sleep(0.05)


def _take_from_storage(pod: PodFolder) -> None:
    """In a process of its own: one that has used TensorStore cannot fork."""
    order, problem = pod.plan.order, pod.workdir / "problem"

    def take() -> None:
        try:
            storage = BlobStorage(order.storage or "", order.job, pod.cache)
            for digest in pod.blobs.missing(order.digests):
                pod.blobs.add(Blob(digest=digest), storage.get(digest))
        except OSError as error:
            problem.write_text(str(error))

    os.waitpid(fork(take), 0)
    if pod.blobs.missing(order.digests):
        said = problem.read_text() if problem.exists() else "the copy was cut short"
        raise SetupError(f"{said}. The notebook and the pods must see the same --storage")
