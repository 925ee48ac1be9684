"""The test hosts leave the machine's own name and network alone."""

import subprocess
from pathlib import Path


def test_they_get_namespaces_of_their_own_also_as_a_containers_first_command():
    container = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    show = "readlink /proc/self/ns/net /proc/self/ns/uts"
    script = Path(__file__).with_name("with-hosts.sh")
    printed = subprocess.check_output(
        [*container, "sh", "-c", f'{show}; exec "$0" {show}', script], text=True
    )
    assert len(set(printed.split())) == 4
