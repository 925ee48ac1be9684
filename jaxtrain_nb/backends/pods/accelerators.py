"""GPUs and TPU slices on GKE, as pod settings; and the default image for each kind of device."""

import math
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ...node.hosts.pod.plan import ROOT
from ...options import tpus
from ...options.definitions import Options
from ...protocol.errors import SubmitError
from ...protocol.settings import Settings
from ...protocol.wording import plural

_CHIPS_ON_A_HOST = 4
_JAX = {"cpu": "jax", "gpu": "jax[cuda12]", "tpu": "jax[tpu]"}
# A pod's command replaces it, yet NVIDIA's images need it to run on a driver older than their CUDA.
_NVIDIA_ENTRY_POINT = "/opt/nvidia/nvidia_entrypoint.sh"


@dataclass(frozen=True)
class Accelerators:
    """The accelerators that each pod asks for.

    `resource` is empty on the CPU. Nodes with a resource are usually tainted with its name.
    """

    resource: str = ""
    count: int = 0
    selector: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


def devices(options: Options) -> Accelerators:
    if options.gpu:
        return Accelerators(
            "nvidia.com/gpu", options.gpu, variables={"JAXTRAIN_POD_ENTRY_POINT": _NVIDIA_ENTRY_POINT}
        )
    if not (options.tpu and options.topology):
        # JAX starts an image's CUDA plugin before it reads JAX_PLATFORMS. With no GPU, the plugin's check
        # of its libraries prints a traceback from cuInit.
        return Accelerators(variables={"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"})
    grid = [int(side) for side in options.topology.split("x")]
    wanted = options.tpu.lower()
    known = tpus.find(wanted)
    if not (known and known.gke) and not wanted.startswith("tpu"):
        names = ", ".join(name for name, each in tpus.TPUS.items() if each.gke)
        raise SubmitError(
            f"--tpu {options.tpu} is not a known type. Use one of {names}, or the value of the "
            "nodes' label cloud.google.com/gke-tpu-accelerator."
        )
    name, dimensions = (known.gke, known.dimensions) if known and known.gke else (wanted, len(grid))
    if len(grid) != dimensions:
        example = "4x4" if dimensions == 2 else "2x2x4"
        raise SubmitError(
            f"A {options.tpu} topology has {dimensions} dimensions, as in --topology {example}."
        )
    chips = math.prod(grid)
    hosts = {max(chips // _CHIPS_ON_A_HOST, 1)} | ({1} if chips == 8 and dimensions == 2 else set())
    if options.nodes not in hosts:
        choices = " or ".join(f"--nodes {count}" for count in sorted(hosts))
        raise SubmitError(
            f"A {options.topology} slice has {plural(chips, 'chip')}, and one process runs on each of its "
            f"hosts. Use {choices}, not {options.nodes}."
        )
    selector = {
        "cloud.google.com/gke-tpu-accelerator": name,
        "cloud.google.com/gke-tpu-topology": options.topology,
    }
    # GKE mounts the usual folder for libtpu's logs so that only root may write there.
    variables = {"JAX_PLATFORMS": "tpu,cpu", "ENABLE_PJRT_COMPATIBILITY": "true", "TPU_LOG_DIR": ROOT}
    return Accelerators("google.com/tpu", chips // options.nodes, selector, variables)


def default_image(settings: Settings) -> tuple[str, list[str]]:
    """Plain Python, and the requirements that give it the notebook's versions of what the job imports."""
    python = ".".join(settings.versions["python"].split(".")[:2])
    chosen: set[str] = {canonicalize_name(each.name) for each in map(_parsed, settings.pip) if each}
    if "jax" in chosen:
        chosen.add("jaxlib")
    pins = [
        f"{_JAX[settings.platform] if name == 'jax' else name}=={version.partition('+')[0]}"
        for name, version in settings.versions.items()
        if name != "python" and name not in chosen
    ]
    return f"python:{python}-slim", [*pins, *(_for_device(each, settings.platform) for each in settings.pip)]


def _for_device(text: str, platform: str) -> str:
    """A bare `jax==X` would install JAX for the CPU alone. Extras that the user chose are kept."""
    requirement = _parsed(text)
    if not requirement or canonicalize_name(requirement.name) != "jax" or requirement.extras:
        return text
    return _JAX[platform] + text.strip().removeprefix(requirement.name)


def _parsed(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:  # A path or a URL, which only pip can tell the name of.
        return None
