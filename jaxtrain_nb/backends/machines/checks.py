"""What `doctor` asks of a host."""

from ...protocol.errors import BackendError
from ..relay.link import call
from .host import Host, greet

# Importing JAX takes no accelerator.
_VERSIONS = "import platform, jax; print(f'Python {platform.python_version()} and jax {jax.__version__}')"


def python_on(host: Host) -> tuple[bool, str]:
    """Whether the host answers, and its Python has JAX."""
    try:
        (said,) = greet([host])
        python = said["python"]
        status, versions, complaint = call(host, "run", [python, "-P", "-c", _VERSIONS], {})
    except BackendError as error:
        return False, str(error)
    if status:
        last = complaint.strip().rpartition("\n")[2]
        fix = "Choose another Python with --python or --setup, or add `--pip jax`."
        return False, f"{python} on {host} cannot import JAX: {last}. {fix}"
    return True, f"{python} on {host} is {versions.strip()}. Jobs are kept in {said['root']}."
