"""What is asked of Ray for a job, as pure functions of its options."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from ...node.hosts.ray import ray_job
from ...options import quantities, tpus
from ...options.definitions import Options
from ...protocol.errors import SubmitError
from ...shipping.program import MANIFEST
from ..base import Launch
from . import private_files

METADATA_KEY = "jaxtrain"
RESULT_LIMIT = 1_000_000_000
_LIMIT_VARIABLE = "JAXTRAIN_RAY_RESULT_LIMIT"
_ENTRY_POINT = "exec python -u -c 'from jaxtrain_nb.node.hosts.ray.driver import main; main()'"
_WORKING_DIR = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
_VARIABLES = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_V2_ENABLED": "1",
    # Train would turn print into logging, and take over the root logger.
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_ENABLE_WORKER_STRUCTURED_LOGGING": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": ray_job.POLL_INTERVAL,
    # After Ray's own minute, a job that waits would lose its place in the queue.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(7 * 24 * 3600),
}
# Ray's own choice for TPUs leaves out the CPU, which callbacks and `jax.debug.print` need.
_PLATFORMS = {"cpu": {"JAX_PLATFORMS": "cpu"}, "tpu": {"JAX_PLATFORMS": "tpu,cpu"}}


def scaling(options: Options) -> dict[str, Any]:
    """The keywords of `ScalingConfig`."""
    cpu = options.cpu or "1"
    cores = quantities.cores(cpu)
    resources: dict[str, float] = {"CPU": cores}
    keywords: dict[str, Any] = {"num_workers": options.nodes, "resources_per_worker": resources}
    if cores > 1 and not cores.is_integer():
        raise SubmitError(f"Ray takes a fraction of one core or whole cores, not --cpu {cpu}. Round it.")
    if options.memory:
        resources["memory"] = int(quantities.size_in_bytes(options.memory))
    if options.gpu:
        resources["GPU"] = options.gpu
        keywords["use_gpu"] = True
    if options.tpu:
        kind = tpus.find(options.tpu)
        if not kind:
            raise SubmitError(f"Ray has no --tpu {options.tpu}. Choose one of {', '.join(tpus.TPUS)}.")
        # The driver adds the chips of one host, which Ray works out.
        keywords |= {"use_tpu": True, "accelerator_type": kind.ray, "topology": options.topology}
    return keywords


def plan(launch: Launch) -> ray_job.RayPlan:
    options = launch.options
    storage = options.storage
    if storage and "://" not in storage and not os.path.isabs(storage):
        raise SubmitError(
            f"--storage {storage} is a relative path, and the cluster does not share the notebook's folder. "
            "Give a bucket URL, or the absolute path of a folder that every Ray node has mounted."
        )
    if options.dataset and launch.settings.session:
        raise SubmitError(
            "--dataset needs the cell to run inside Ray Train, and a session's cells run beside it. "
            "Leave out --session, or build the dataset in the cell with ray.data."
        )
    limit = os.environ.get(_LIMIT_VARIABLE) or str(RESULT_LIMIT)
    if not limit.isdecimal():
        raise SubmitError(f"{_LIMIT_VARIABLE} must be a whole number of bytes, not {limit!r}.")
    return ray_job.RayPlan(launch.record.id, scaling(options), list(options.dataset), int(limit))


def local_packages(options: Options) -> dict[str, Path]:
    """The --pip requirements that are files here, and so travel with the job."""
    paths = {each: Path(os.path.expanduser(each)) for each in options.pip}
    return {
        each: path for each, path in paths.items() if each.endswith((".whl", ".tar.gz")) and path.is_file()
    }


def package_place(path: Path) -> str:
    """Named by content, since Ray reuses an environment whose requirements read the same."""
    with open(path, "rb") as file:
        return f"{ray_job.BUNDLE}/pip/{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}/{path.name}"


def _requirements(options: Options) -> list[str]:
    sent = {each: f"{_WORKING_DIR}/{package_place(path)}" for each, path in local_packages(options).items()}
    listed = [sent.get(each, each) for each in options.pip if not private_files.is_private(each)]
    if place := private_files.requirements_place(options):
        listed.append(f"-r {_WORKING_DIR}/{place}")
    return listed


def submission(launch: Launch, working_dir: str, py_modules: list[str]) -> dict[str, Any]:
    """The body of the Jobs API's request."""
    options = launch.options
    platform = _PLATFORMS.get(options.platform, {})
    variables = {**_VARIABLES, **platform, **private_files.listed_variables(options)}
    if launch.settings.session:  # Nothing reports to Train, and an idle session should cost nothing.
        variables["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "2"
    if options.dataset:
        # Ray Data's tasks import the user's modules without loading the bundle. They run in its folder.
        folders = json.loads((launch.bundle / MANIFEST).read_bytes())["path"]
        variables["PYTHONPATH"] = ":".join(filter(None, folders))
    environment: dict[str, Any] = {
        "working_dir": working_dir,
        "py_modules": py_modules,
        "env_vars": variables,
    }
    if private_files.private_variables(options):
        environment["py_executable"] = private_files.PY_EXECUTABLE
    if options.pip:
        environment["pip"] = {"packages": _requirements(options), "pip_check": False}
        environment["config"] = {"setup_timeout_seconds": -1}
    return {
        "submission_id": launch.record.id,
        "entrypoint": _ENTRY_POINT,
        "runtime_env": environment,
        "metadata": {METADATA_KEY: launch.record.for_listing().encode().decode()},
    }
