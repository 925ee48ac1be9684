"""The Secret that holds what must not stand in a job's manifest: its code, its values and its `--env`."""

import base64
import json
import os
from pathlib import Path

from ...node.hosts.pod.plan import JOB_ARCHIVE, VARIABLES
from ...options.definitions import Options
from ...protocol.files import drafting
from .cluster import ApiError, Cluster, Json, Right
from .workloads import MANAGED

CREATING = Right("create", "secrets")
# Settings that a pod reads before it has the job's bundle. None of them can be a secret.
_PUBLIC = ("PYTHONHASHSEED", "JAXTRAIN_POD_ENTRY_POINT", "JAXTRAIN_POD_PATIENCE")


def private_variables(options: Options) -> dict[str, str]:
    return {name: value for name, value in options.env.items() if name not in _PUBLIC}


def put_variables_in_bundle(options: Options, bundle: Path) -> None:
    """For pods that have no Secret. The bundle must then travel by exec."""
    with drafting(bundle / VARIABLES, 0o600) as file:
        file.write(json.dumps(private_variables(options)).encode())


def refusal(cluster: Cluster, workload: str) -> str | None:
    """Why the cluster would not take the job's Secret. A right, a quota or a policy may be in the way."""
    try:
        cluster.create(cluster.path("secrets"), manifest(workload, Options(), b""), dryRun="All")
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        return error.detail
    return None


def manifest(workload: str, options: Options, archive: bytes) -> Json:
    values = private_variables(options).values()
    contents = {JOB_ARCHIVE: archive} | {_key(n): os.fsencode(value) for n, value in enumerate(values)}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": _name(workload), "labels": MANAGED},
        "immutable": True,
        "data": {key: base64.b64encode(content).decode() for key, content in contents.items()},
    }


def references(workload: str, options: Options) -> list[Json]:
    """The container's variables that come from the Secret."""
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": _name(workload), "key": _key(number)}}}
        for number, name in enumerate(private_variables(options))
    ]


def volume(workload: str) -> Json:
    return {"secret": {"secretName": _name(workload), "items": [{"key": JOB_ARCHIVE, "path": JOB_ARCHIVE}]}}


def is_named_so(secret: str) -> bool:
    return secret.startswith(_name(""))


def _name(workload: str) -> str:
    return f"jaxtrain-job-{workload}"


def _key(number: int) -> str:
    """A key may hold fewer characters than a variable's name."""
    return f"variable-{number}"
