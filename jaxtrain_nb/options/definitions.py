"""What to run and where: the one definition of every option."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ..protocol.errors import SubmitError
from . import values

BACKENDS = ("local", "kubernetes", "kubeflow", "ray", "ssh", "slurm")
_PODS = ("kubernetes", "kubeflow")
_HOSTS = ("ssh", "slurm")
_CLUSTERS = (*_PODS, "ray")
# Each costs threads, and a slip could exhaust the machine.
_MOST_DEVICES = 1024
# What other tools call some options.
_ELSEWHERE = {"n": "nodes", "num_workers": "nodes", "workers": "nodes", "max_failures": "retries"}


@dataclass(frozen=True)
class Definition:
    """How one option is read and described. `backends` are those on which it has an effect."""

    metavar: str
    help: str
    convert: values.Converter
    shape: Literal["one", "flag", "list", "pairs"]
    backends: tuple[str, ...]


def _option(
    metavar: str,
    help: str,
    convert: values.Converter = values.text,
    default: Any = None,
    *,
    shape: Literal["one", "flag", "list", "pairs"] = "one",
    on: tuple[str, ...] = BACKENDS,
) -> Any:
    metadata = {"definition": Definition(metavar, help, convert, shape, on)}
    if shape == "pairs":
        # Left out of the repr: --env values may be secrets.
        return field(default_factory=dict, metadata=metadata, repr=False)
    return field(default=() if shape == "list" else default, metadata=metadata)


def _flag(help: str) -> Any:
    return _option("", help, values.flag, False, shape="flag")


def _list(
    metavar: str, help: str, one: values.Converter = values.text, on: tuple[str, ...] = BACKENDS
) -> Any:
    return _option(metavar, help, values.several(one), shape="list", on=on)


def _pairs(metavar: str, help: str, convert: values.Converter, on: tuple[str, ...] = BACKENDS) -> Any:
    return _option(metavar, help, convert, shape="pairs", on=on)


_texts = values.pairs(from_python=values.variable_value)
_cpu = values.matching(r"(?=.*[1-9])(\d+m|\d*\.?\d+)", "a number of cores above zero, such as 2 or 500m")
_memory = values.matching(r"(?=.*[1-9])\d*\.?\d+([KMGT]i|[kMGT])", "a size such as 512Mi or 16Gi")
_disk = values.matching(r"0|\d*\.?\d+([KMGT]i|[kMGT])", "a size such as 20Gi, or 0 to ask for none")
_topology = values.matching(r"[1-9]\d*(x[1-9]\d*){1,2}", "a chip grid such as 4x4 or 2x2x4")
_volume = values.matching(r"[^:\s]+:/.*", "CLAIM:PATH with an absolute path, such as datasets:/data")
_secret = values.matching(
    r"[a-z0-9][a-z0-9.-]*", "the name of a Kubernetes Secret. For NAME=VALUE, use --env"
)
_requirement = values.matching(r"[^-\s].*", "a requirement such as optax==0.2.4, not a pip flag")
_webhook = values.matching(r"https?://[!-~]+", "a URL that starts with https:// or http://")


def _user(value: Any) -> int | str:
    try:
        return "any" if str(value).strip().lower() == "any" else values.count(0)(value)
    except ValueError:
        raise ValueError("a whole number, 0 or more, or any") from None


def _hosts(value: Any) -> tuple[str, ...]:
    return tuple(host for each in values.several()(value) for host in each.replace(",", " ").split())


@dataclass(frozen=True)
class Options:
    """A job's options, checked. Durations are in seconds."""

    out: str = _option("VAR", "Variable that gets the job's handle.", values.identifier, "_job")
    entry: str | None = _option("NAME", "Function to call, in place of a last def.", values.identifier)
    arg: Mapping[str, Any] = _pairs(
        "NAME=VALUE",
        "Argument of the function: a Python literal, or else text.",
        values.pairs(values.argument),
    )
    detach: bool = _flag("Return at once; the job outlives the kernel.")
    pull: bool | tuple[str, ...] = _option(
        "[NAME,...]",
        "Set in the notebook what the cell assigned or changed, or only these names, also after an error.",
        values.flag_or_names,
        False,
        shape="flag",
    )
    session: str | None = _option(
        "NAME", "Run on this session's ranks, which keep their variables.", values.job_name
    )
    pdb: bool = _flag("Open the debugger at the failed frame.")
    sweep: Mapping[str, Any] = _pairs(
        "NAME=V1,V2", "Run one trial for each value of this argument.", values.pairs()
    )
    parallel: int | None = _option("N", "Trials of a sweep that run at once.", values.count(1))
    track: tuple[str, ...] = _list(
        "TO", "Also write metrics to tensorboard:FOLDER, mlflow[:URI] or wandb[:PROJECT]."
    )
    notify: str | None = _option("URL", "Webhook to tell when the job ends or stalls.", _webhook)
    dry_run: bool = _flag("Show what would travel and what would be created. Start nothing.")
    view: str = _option(
        "VIEW",
        "auto (the dashboard in a notebook, text elsewhere), text or none.",
        values.choice("auto", "text", "none"),
        "auto",
    )

    nodes: int = _option("N", "Number of JAX processes.", values.count(1), 1)
    name: str | None = _option("NAME", "The job's name. If it is taken, -2, -3... is added.", values.job_name)
    backend: str = _option(
        "BACKEND", f"Where to run: {', '.join(BACKENDS)}.", values.choice(*BACKENDS), "local"
    )
    profile: str | None = _option("NAME", "Profile of jaxtrain.toml to take defaults from.")
    independent: bool = _flag("The ranks are meant to work apart, so do not warn that they do.")
    retries: int = _option("N", "Times to restart all ranks after a failure.", values.count(0), 0)
    timeout: float | None = _option("DURATION", "Fail after running this long, such as 2h.", values.duration)
    stall_timeout: float | None = _option(
        "DURATION", "Fail the attempt after this long without progress.", values.duration
    )
    grace: float = _option("DURATION", "Time that ranks get to save after SIGTERM.", values.duration, 30.0)
    storage: str | None = _option("PATH_OR_URL", "Folder or bucket, shared by all ranks, for checkpoints.")
    fresh: bool = _flag("Start from step 0: move the checkpoints that earlier jobs left in --storage aside.")

    env: Mapping[str, str] = _pairs("K=V", "Environment variable for the job.", _texts)
    pip: tuple[str, ...] = _list(
        "REQUIREMENT", "Package to install first; `auto` for all that cannot be copied.", _requirement
    )
    requirements: str | None = _option(
        "FILE", "A requirements file, pyproject.toml or pylock.toml to install."
    )
    include: tuple[str, ...] = _list("PATH", "File, folder or glob to send along.")
    python: str | None = _option("PATH", "Python interpreter for the workers.", on=("local", *_HOSTS))

    cpu: str | None = _option("CORES", "CPU cores for each node.", _cpu, on=("slurm", *_CLUSTERS))
    memory: str | None = _option(
        "SIZE", "Memory for each node, such as 16Gi.", _memory, on=("slurm", *_CLUSTERS)
    )
    gpu: int = _option("N", "GPUs for each node.", values.count(0), 0)
    tpu: str | None = _option("TYPE", "TPU type, such as v6e. Needs --topology.", on=("ssh", *_CLUSTERS))
    topology: str | None = _option("GRID", "Shape of the TPU slice, such as 4x4.", _topology, on=_CLUSTERS)
    devices: int | None = _option("N", "Virtual CPU devices for each node.", values.count(1, _MOST_DEVICES))

    hosts: tuple[str, ...] = _option(
        "A,B", "Hosts to run on, one rank each.", _hosts, shape="list", on=("ssh",)
    )
    ssh_config: str | None = _option("PATH", "File for ssh's -F.", on=_HOSTS)
    login: str | None = _option("HOST", "Host to submit on, through ssh.", on=("slurm",))
    sbatch: tuple[str, ...] = _list("OPTION", "Option for sbatch, such as --account=lab.", on=("slurm",))
    workdir: str | None = _option("PATH", "Folder on the nodes where jobs are kept.", on=_HOSTS)
    setup: str | None = _option("COMMAND", "Shell lines to run first, such as `module load cuda`.", on=_HOSTS)

    image: str | None = _option("IMAGE", "Container image with Python and JAX.", on=_PODS)
    namespace: str | None = _option("NAME", "Kubernetes namespace.", on=_PODS)
    context: str | None = _option("NAME", "Context of the kubeconfig.", on=_PODS)
    secret: tuple[str, ...] = _list(
        "NAME", "Secret whose keys become environment variables.", _secret, on=_PODS
    )
    volume: tuple[str, ...] = _list("CLAIM:PATH", "PersistentVolumeClaim to mount.", _volume, on=_PODS)
    queue: str | None = _option("NAME", "Kueue queue, or Slurm partition.", on=("slurm", *_PODS))
    runtime: str | None = _option("NAME", "Kubeflow training runtime.", on=("kubeflow",))
    keep_warm: float | None = _option(
        "DURATION",
        "How long a session idles before it pauses (30m); or on a cluster, keep the nodes for the next job.",
        values.duration,
        on=(*_PODS, *_HOSTS),
    )
    node_selector: Mapping[str, str] = _pairs("LABEL=VALUE", "Label that nodes must have.", _texts, on=_PODS)
    toleration: tuple[str, ...] = _list("KEY[=VALUE][:EFFECT]", "Node taint to tolerate.", on=_PODS)
    service_account: str | None = _option("NAME", "Service account of the pods.", on=_PODS)
    run_as_user: int | str = _option(
        "UID", "User id of the pods: 0 for root, or `any` to leave it to the cluster.", _user, 1000, on=_PODS
    )
    disk: str | None = _option("SIZE", "Scratch disk for each pod, such as 20Gi.", _disk, on=_PODS)
    pod_patch: str | None = _option("FILE", "YAML to merge into the pod template.", on=_PODS)
    pull_secret: tuple[str, ...] = _list("NAME", "Secret to pull the image with.", on=_PODS)

    address: str | None = _option("URL", "Address of the Ray dashboard.", on=("ray",))
    dataset: Mapping[str, Any] = _pairs(
        "NAME=FUNCTION", "Function that builds a Ray Dataset on the cluster.", values.pairs(), on=("ray",)
    )

    def __post_init__(self) -> None:
        asked = [flag_of(name) for name in ("gpu", "tpu", "devices") if getattr(self, name)]
        if len(asked) > 1:
            raise SubmitError(f"{' and '.join(asked)} each choose the job's devices. Keep one of them.")
        if bool(self.tpu) != bool(self.topology) and not (self.tpu and self.backend == "ssh"):
            raise SubmitError("--tpu and --topology go together, as in `--tpu v6e --topology 4x4`.")

    def has_effect(self, name: str) -> bool:
        return self.backend in DEFINITIONS[name].backends or (name == "keep_warm" and bool(self.session))

    @property
    def datasets(self) -> Mapping[str, Any]:
        """The functions of `--dataset`, which travel only where they are used."""
        return self.dataset if self.has_effect("dataset") else {}

    @property
    def platform(self) -> str:
        """The kind of device that the job must find itself on."""
        return "gpu" if self.gpu else "tpu" if self.tpu else "cpu"


DEFINITIONS: dict[str, Definition] = {each.name: each.metadata["definition"] for each in fields(Options)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def known(name: str, where: str = "") -> str:
    """The option's own name, however it was spelled. Suggests one if there is no such option."""
    word = name.lstrip("-").replace("-", "_")
    if word in DEFINITIONS:
        return word
    word = _ELSEWHERE.get(word.lower(), word.lower())
    same_start = [each for each in DEFINITIONS if word and each.startswith(word[:4])]
    guesses = difflib.get_close_matches(word, same_start, 1, 0) or difflib.get_close_matches(
        word, DEFINITIONS, 1, 0.75
    )
    advice = "`%%jaxtrain?` lists the options."
    if guesses:
        advice = f"Did you mean {flag_of(guesses[0]) if name.startswith('-') else guesses[0]}?"
    raise SubmitError(f"There is no option {name}{where}. {advice}")


def checked(given: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Convert options as users gave them. None and empty text mean "not set", and are dropped."""
    options = {}
    for spelled, value in given.items():
        name = known(spelled, where)
        if value is None or (isinstance(value, str) and not value):
            continue
        try:
            options[name] = DEFINITIONS[name].convert(value)
        except ValueError as expected:
            got = "" if name in ("env", "secret", "notify") else f", not {value!r}"
            raise SubmitError(f"{flag_of(name)}{where} must be {expected}{got}.") from None
    return options
