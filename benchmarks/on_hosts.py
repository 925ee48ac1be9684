"""The SSH and Slurm backends, beside the same two processes started by hand, and beside submitit.

It runs on the test hosts. The nodes have seen this release before, as they have after a user's first job.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator

from .bare import SUM
from .measuring import Row, cell_seconds, new_kernel, timed

# Gloo must be told its address, since each node's own name resolves to 127.0.1.1.
_CONNECT = """
import functools, socket, time
import jax, jaxlib._jax as library
rank = int(socket.gethostname()[-1]) - 1
make = library.make_gloo_tcp_collectives
library.make_gloo_tcp_collectives = functools.partial(make, hostname=f"10.77.0.{rank + 1}")
while rank and socket.socket().connect_ex(("10.77.0.1", PORT)):
    time.sleep(0.003)
jax.distributed.initialize("10.77.0.1:PORT", 2, rank, cluster_detection_method="deactivate")
"""
_ports = itertools.count(20000)


def _program() -> str:
    return _CONNECT.replace("PORT", str(next(_ports))) + SUM


def _command() -> str:
    return shlex.join(["env", "JAX_PLATFORMS=cpu", os.environ["HOSTS_PYTHON"], "-c", _program()])


def _run(*commands: list[str]) -> None:
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = [subprocess.Popen(each, cwd=os.environ["HOSTS_SHARED"], **quiet) for each in commands]
    assert not any(each.wait() for each in started), "a bare process failed"


def _by_ssh() -> None:
    command = _command()
    _run(*(["ssh", "-F", os.environ["HOSTS_SSH_CONFIG"], node, command] for node in ("node1", "node2")))


def _by_srun() -> None:
    _run(["srun", "-N2", "sh", "-c", _command()])


def _by_sbatch() -> None:
    """`sbatch --wait` looks only every few seconds, so the job says itself when it is done."""
    with tempfile.TemporaryDirectory(dir=os.environ["HOSTS_SHARED"]) as folder:
        os.mkfifo(done := f"{folder}/done")
        _run(["sbatch", "-N2", "-o/dev/null", f"--wrap=srun {_command()}; echo $? > {done}"])
        with open(done) as status:
            assert status.read() == "0\n", "a bare process failed"


def _by_submitit() -> None:
    import submitit

    with tempfile.TemporaryDirectory(dir=os.environ["HOSTS_SHARED"]) as folder:
        executor = submitit.SlurmExecutor(folder, python=os.environ["HOSTS_PYTHON"])
        executor.update_parameters(nodes=2, ntasks_per_node=1, setup=["export JAX_PLATFORMS=cpu"])
        executor.submit(exec, _program(), {}).results()


def _samples(rounds: int) -> dict[str, list[float]]:
    python, shared = os.environ["HOSTS_PYTHON"], os.environ["HOSTS_SHARED"]
    lines = {
        "ssh": f"--backend ssh --hosts node1,node2 --ssh-config {os.environ['HOSTS_SSH_CONFIG']}",
        "slurm": f"--backend slurm --nodes 2 --workdir {shared}",
    }
    peers = {"ssh by hand": _by_ssh, "srun": _by_srun, "sbatch": _by_sbatch, "submitit": _by_submitit}
    seen: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds + 1):
        for name, peer in peers.items():
            seen[name].append(timed(peer))
        for name, line in lines.items():
            magic = f"%%jaxtrain {line} --python {python}"
            with new_kernel() as kernel:
                seen[name].append(cell_seconds(kernel, f"{magic}{SUM}"))
                kernel.run(f"{magic} --session timed{SUM}")
                cells = [cell_seconds(kernel, f"{magic} --session timed{SUM}total + {n}") for n in range(3)]
                seen[f"{name} session"].append(sorted(cells)[1])
                kernel.run("jt.session('timed').close()")
                cells = [cell_seconds(kernel, f"{magic} --keep-warm 1m{SUM}total + {n}") for n in range(4)]
                seen[f"{name} warm"].append(sorted(cells[1:])[1])
                kernel.run("jt.attach(_job.record.warm_nodes).delete()")
    return {name: samples[1:] for name, samples in seen.items()}


def measure(rounds: int = 5) -> Iterator[Row]:
    command = ["tests/hosts/with-python.sh", sys.executable, "-m", __name__, str(rounds)]
    seen = json.loads(subprocess.check_output(command).splitlines()[-1])
    ssh, srun = seen["ssh by hand"], seen["srun"]
    yield Row("Two bare processes, by ssh", ssh)
    yield Row("SSH: first job in a new kernel", seen["ssh"], "s", ssh, "ssh", at_most=1.2)
    yield Row("SSH: a rerun with --keep-warm", seen["ssh warm"], "s", ssh, "ssh", at_most=0.15)
    yield Row("SSH: a session's cell", seen["ssh session"], "s", ssh, "ssh", at_most=0.05)
    yield Row("Two bare processes, by srun", srun)
    yield Row("... by sbatch", seen["sbatch"], "s", srun, "srun")
    yield Row("... by submitit", seen["submitit"], "s", srun, "srun")
    yield Row("Slurm: first job in a new kernel", seen["slurm"], "s", srun, "srun", at_most=1.2)
    yield Row("... against submitit", seen["slurm"], "s", seen["submitit"], "submitit")
    yield Row("Slurm: a rerun with --keep-warm", seen["slurm warm"], "s", srun, "srun", at_most=0.15)
    yield Row("Slurm: a session's cell", seen["slurm session"], "s", srun, "srun", at_most=0.05)


if __name__ == "__main__":
    print(json.dumps(_samples(int(sys.argv[1]))))
