"""A job as Slurm is asked for it: the options of `sbatch`, and the two scripts."""

import math
import re
import shlex

from ...node.hosts.machine import layout, slurm_log
from ...options import quantities
from ...options.definitions import Options
from ...protocol.errors import SubmitError
from ..base import Launch
from ..machines import job_folder
from ..machines.host import path_word, prelude

NODE_SCRIPT = "node.sh"
# Slurm's time limit leaves this much beyond --timeout and --grace, to start and for its own slow clock.
_MARGIN = 180
# Slurm may trim that margin, to fit a partition's limit, if the job is at least this long.
_LONG = 600
_OURS = {
    "--nodes -N --ntasks -n --ntasks-per-node": "--nodes gives the number of nodes, with one process on each",
    "--output -o --error -e --chdir -D --open-mode": "the log is job.logs(), and the folder is in --workdir",
    "--job-name -J": "Slurm's name for the job is how it is found again. Use --name",
    "--array -a": "a job is one allocation. For many trials, use --sweep",
    "--signal --requeue --no-requeue": "--grace and --retries decide those",
    "--wrap --wait -W --test-only": "jaxtrain could not follow such a job",
}
# An option of ours, and those of the user that take its place.
_RIVALS = {
    "--time": r"--time|-t",
    "--time-min": r"--time|-t|--time-min",
    "--mem": r"--mem|--mem-per-\w+",
    "--cpus-per-task": r"--cpus-per-(task|gpu)|-c",
}
_CLUSTER_FLAGS = ("--clusters", "--cluster", "-M")
_GPUS = re.compile(r"--gres=(.*,)?gpu|--gpus|-G")


def job_name(job_id: str) -> str:
    return f"jaxtrain-{job_id}"


def cluster_in(options: Options) -> str | None:
    """The one that `--sbatch` names, at a site that has several."""
    words = [word for word in map(_word, options.sbatch) if _flag(word) in _CLUSTER_FLAGS]
    return words[-1].removeprefix(_flag(words[-1])).removeprefix("=") if words else None


def on_cluster(cluster: str | None) -> list[str]:
    """The option that every command about a job needs."""
    return [f"--clusters={cluster}"] if cluster else []


def sbatch(launch: Launch, folder: str, cluster: str | None) -> list[str]:
    """The command, which takes the batch script on its standard input."""
    options, settings = launch.options, launch.settings
    theirs = [word for word in map(_word, options.sbatch) if _flag(word) not in _CLUSTER_FLAGS]
    names_gpus = any(map(_GPUS.match, theirs))
    if names_gpus and not options.gpu:
        raise SubmitError("--sbatch asks for GPUs, and the job would not use them. Add --gpu N as well.")
    ours = {
        "--partition": options.queue,
        "--cpus-per-task": options.cpu and math.ceil(quantities.cores(options.cpu)),
        "--mem": options.memory and f"{math.ceil(quantities.size_in_bytes(options.memory) / 2**20)}M",
        "--gres": options.gpu and not names_gpus and f"gpu:{options.gpu}",
    }
    if timeout := settings.timeout:
        ours["--time"] = math.ceil((timeout + settings.grace + _MARGIN) / 60)
        ours["--time-min"] = timeout >= _LONG and math.ceil(timeout / 60)
    flags = [_flag(word) for word in theirs]
    return [
        "sbatch",
        *on_cluster(cluster),
        f"--job-name={job_name(launch.record.id)}",
        f"--nodes={options.nodes}",
        "--ntasks-per-node=1",
        *(
            f"{flag}={value}"
            for flag, value in ours.items()
            if value and not any(re.fullmatch(_RIVALS.get(flag, flag), each) for each in flags)
        ),
        f"--signal=URG@{min(math.ceil(settings.grace), 65535)}",
        "--requeue" if options.retries else "--no-requeue",
        f"--chdir={folder}",
        f"--output={_literal(f'{folder}/{layout.LOG}')}",
        "--open-mode=append",
        *theirs,
    ]


def batch_script(launch: Launch) -> str:
    # `module` is a function of login shells. The trap keeps this shell, and so the log, until the end.
    shell = "bash -l" if launch.options.setup else "bash"
    return f"""#!/bin/bash
trap : TERM
echo "{slurm_log.BEGUN} $SLURM_JOB_NODELIST"
srun --export=ALL --cpu-bind=none --mpi=none --kill-on-bad-exit=1 --wait=0 {shell} {NODE_SCRIPT}
status=$?
echo "{slurm_log.OVER}"
exit $status
"""


def node_script(python: str, setup: str | None, runtime: str, folder: str) -> str:
    def stop(complaint: str) -> str:
        return f'{{ echo "jaxtrain: $SLURMD_NODENAME" {shlex.quote(complaint)} >&2; exit 1; }}'

    no_python = f"has no {python}. Give --python a path that the nodes have, or prepare one with --setup."
    return (
        prelude(python, setup, stop("could not run --setup."), stop(no_python))
        + f". {shlex.quote(f'{folder}/{layout.ENVIRONMENT}')} || exit\n"
        + f"exec {path_word(python)} {shlex.join(['-u', runtime, 'hosts.machine.slurm_rank', folder])}\n"
    )


def environment(launch: Launch) -> str:
    """For a private file, which is removed when the job ends."""
    variables = job_folder.variables(launch.options)
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise SubmitError(
                f"On Slurm, the names of --env may hold only letters, digits and _, not {name}."
            )
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def _word(text: str) -> str:
    """One option, as `--account=lab`, `--account lab` or `-A lab`. Its value stays one text."""
    found = re.fullmatch(r"(--[a-z][\w-]*)(?:(?:=|\s+)(.*))?|(-[A-Za-z])\s*(.*)", text.strip(), re.DOTALL)
    if not found:
        raise SubmitError(
            f"--sbatch takes an option of sbatch, as in `--sbatch=--account=lab`, not {text!r}."
        )
    flag, value = found[1] or found[3], found[2] or found[4] or ""
    for flags, reason in _OURS.items():
        if flag in flags.split():
            raise SubmitError(f"--sbatch cannot take {flag}: {reason}.")
    if re.search(r"\s--[a-z]", value) and flag != "--comment":
        raise SubmitError(f"--sbatch takes one option, and {text!r} holds several. Repeat it for each.")
    return f"{flag}={value}" if found[1] and value else flag + value


def _literal(path: str) -> str:
    """Slurm fills in patterns such as %j, unless the path has a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _flag(word: str) -> str:
    return word.partition("=")[0] if word.startswith("--") else word[:2]
