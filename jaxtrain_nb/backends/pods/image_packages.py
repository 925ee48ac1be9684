"""Reads the list of an image's packages from a one-off pod. The image need not have JAX."""

import time

from ...node.hosts.pod.plan import CONTAINER
from ...protocol.errors import BackendError
from .cluster import Cluster
from .watching import reasons
from .watching.watcher import Watcher
from .workloads import WorkloadKind

_MARK = "package: "
COMMAND = [
    "python3",
    "-c",
    f"""\
import importlib.metadata as metadata, platform
print("{_MARK}python==" + platform.python_version())
lines = {{"%s==%s" % (each.metadata["Name"], each.version) for each in metadata.distributions()}}
for line in sorted(lines, key=str.lower):
    print("{_MARK}" + line)
""",
]
# A first pull of a large image takes minutes.
_PATIENCE = 900.0


def read(cluster: Cluster, kind: WorkloadKind, workload: str) -> list[str]:
    """Wait for a workload that runs `COMMAND`, and return what it listed."""
    watcher, deadline = Watcher(cluster, kind, workload), time.monotonic() + _PATIENCE
    watcher.wants_warnings = True
    watcher.start()
    try:
        while watcher.rest(0.1):
            watcher.touch()
            pods = list(watcher.pods.values())
            for pod in pods:
                if ended := pod.state("terminated") or pod.container.get("lastState", {}).get("terminated"):
                    with cluster.open(
                        "GET", cluster.path("pods", pod.name, "log"), {"container": CONTAINER}
                    ) as log:
                        lines = log.read().decode(errors="replace").splitlines()
                    if ended["exitCode"]:
                        raise BackendError(f"The pod {reasons.why_terminated(ended, lines[-5:]).message}")
                    return [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
            wait = reasons.why_waiting(pods, 1, watcher.warnings)
            if wait.hopeless or time.monotonic() > deadline:
                raise BackendError(f"The packages cannot be listed. {wait.reason or 'The pod did not end.'}")
        return []
    finally:
        watcher.close()
