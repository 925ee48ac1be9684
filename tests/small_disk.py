"""A JAXTRAIN_HOME that a test can fill up."""

import os
import subprocess
import sys

import pytest

from .manual import ROOT

NAMESPACES = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]


def run_on_a_small_disk(function, home, megabytes):
    """Call a module's function in namespaces of its own, where `home` is a tmpfs of that size."""
    if sys.platform != "linux" or subprocess.run([*NAMESPACES, "true"]).returncode:
        pytest.skip("this system has no user namespaces")
    script = f'mount -t tmpfs -o size={megabytes}m tmpfs "$JAXTRAIN_HOME" && "$0" -c "$1"'
    code = f"from {function.__module__} import {function.__name__} as run; run()"
    environment = {**os.environ, "JAXTRAIN_HOME": str(home)}
    subprocess.run(
        [*NAMESPACES, "sh", "-c", script, sys.executable, code], cwd=ROOT, env=environment, check=True
    )
