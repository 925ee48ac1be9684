"""The manual's commands, on two hosts whose own names resolve to 127.0.1.1, as on stock Debian."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ..manual import ROOT, blocks

SSH = 'ssh() { command ssh -F /run/hosts/ssh_config "$@"; }\nHEAD=10.77.0.1\n'
# Ray finds a node's address by its default route. This one leads nowhere. The file turns off Ray's
# probes of cloud metadata addresses.
NODE = """
ip route add default via 10.77.0.100
echo '{}' > ~/ray_bootstrap_config.yaml
export RAY_USAGE_STATS_ENABLED=0 RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=300000000
"""
KEEPS_A_CHECKPOINT = """
import tempfile
import jaxtrain_nb as jt

def train():
    import ray.train

    ray.train.report({}, ray.train.Checkpoint(tempfile.mkdtemp()))

try:
    jt.submit(train, nodes=2, backend="ray", address="127.0.0.1:8265").wait()
except jt.JobFailed as error:
    print(error)
"""


@pytest.fixture(scope="module")
def printed(address, tmp_path_factory):
    folder, programs = tmp_path_factory.mktemp("login"), os.environ["JAXTRAIN_TEST_RAY_BIN"]
    head, other, notebook = blocks(ROOT / "docs/ray.md", "sh")
    tuning = [name for name in os.environ if re.match("RAY_([a-z]|TRAIN_)", name)]
    variables = {"PATH": f"{programs}:{os.environ['PATH']}", **{name: os.environ[name] for name in tuning}}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    script = SSH
    for node, commands in (("node1", head), ("node2", other)):
        there = f"set -e\n{SSH}{exports}{NODE}( {commands}) > start.log 2>&1 || ! cat start.log"
        script += f"ssh -n {node} {shlex.quote(f'cd; {there}')} || exit\n"
    script += f"{notebook}rm jaxtrain.toml\npython keeping.py"
    (folder / "keeping.py").write_text(KEEPS_A_CHECKPOINT)
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(folder),
        "HOSTS_KEEP": str(ROOT),
        "JAXTRAIN_CPU": "3",  # So that a node has room for only one rank.
    }
    (folder / "jaxtrain.toml").write_text('[profiles.default]\nstorage = "/tmp/not-shared"')
    with open(folder / "printed", "w") as output:
        command = [ROOT / "tests/hosts/with-hosts.sh", "bash", "-c", script]
        subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    return (folder / "printed").read_text()


@pytest.mark.timeout(900)
def test_ranks_on_two_hosts_form_one_world(printed):
    assert sorted(re.findall(r"probe: devices +Rank \d on (\w+)", printed)) == ["node1", "node2"], printed
    assert re.search(r"ok +probe: collectives .* a second\.\n", printed)


def test_the_doctor_finds_that_a_folder_is_not_shared(printed):
    assert re.search(r"change first +The ranks do not share /tmp/not-shared", printed), printed


def test_rays_checkpoint_off_the_head_asks_for_storage(printed):
    assert re.search(r"RuntimeError: ray.train.report has nowhere .* Add --storage", printed), printed
