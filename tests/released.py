"""A backend's jobs that the last release started, and that this code takes over while they run."""

import json
import subprocess
import sys

import pytest

import jaxtrain_nb as jt

from .manual import ROOT
from .waiting import wait_for_line, wait_until

RELEASE = "3ec3cef"
# The result is too large for a pod's log.
SCRIPT = """
import json, sys, time
import numpy as np
import jaxtrain_nb as jt

def sleeps():
    print("asleep")
    time.sleep(3600)

def returns():
    jt.report(1, loss=0.5)
    return np.arange(1_000_000)

assert "release" in jt.__file__
for function in (sleeps, returns):
    print(jt.submit(function, **json.loads(sys.argv[1])).name)
"""


class ReleasedJobs:
    """Takes the fixtures of `BackendContract`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def released(options, tmp_path_factory):
        folder = tmp_path_factory.mktemp("release")
        archive = subprocess.check_output(["git", "archive", RELEASE, "jaxtrain_nb"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        (folder / "submit.py").write_text(SCRIPT)
        command = [sys.executable, "submit.py", json.dumps(options)]
        return subprocess.check_output(command, cwd=folder, text=True).split()

    def test_a_job_of_the_last_release_shows_its_stacks_and_is_cancelled(self, released, holds_compute):
        job = jt.attach(released[0])
        wait_for_line(job, "asleep")
        assert job.record.pipe == 1
        assert "time.sleep(3600)" in job.stacks()[0]
        job.cancel()
        assert job.status == "cancelled"
        wait_until(lambda: not holds_compute(job))

    def test_a_job_of_the_last_release_is_read(self, released, holds_compute):
        job = jt.attach(released[1])
        assert job.result().sum() == 499_999_500_000
        assert [row["loss"] for row in job.metrics()] == [0.5]
        wait_until(lambda: not holds_compute(job))
