"""A pod is deleted while no client is attached, and the weights come out the same, bit for bit."""

import json
import subprocess
import sys

import numpy as np
import pytest

import jaxtrain_nb as jt

from ..manual import ROOT
from ..training import faults
from ..waiting import wait_until
from .site import RANK, TRAINER

# The ballast is too large for a manifest. So a process other than the script must send it, and a
# replaced pod must get it from its peer.
SCRIPT = """
import json, sys
import numpy as np
import jaxtrain_nb as jt
from tests.training import faults, programs

def train(ballast):
    return programs.train_until_killed(faults.STEPS, faults.EVERY, 0.1, faults.BALLAST)

for options in json.loads(sys.argv[1]):
    print(jt.submit(train, (np.random.bytes(2_000_000),), nodes=2, retries=1, **options).record.id)
"""
VICTIMS = {"kubernetes": 0, "kubeflow": 1}
WORKLOADS = {"kubernetes": ("jobs", "batch/v1"), "kubeflow": ("trainjobs", TRAINER)}


@pytest.fixture(scope="module")
def disturbed(site, trainer, volume, tmp_path_factory):
    folder, claim = volume
    script = tmp_path_factory.mktemp("script") / "submit.py"
    script.write_text(f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{SCRIPT}")
    options = [
        {**site.options(backend), "volume": [claim], "storage": str(folder / f"recovery-{backend}")}
        for backend in VICTIMS
    ]
    printed = subprocess.run(
        [sys.executable, script, json.dumps(options)], check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT
    )
    names = dict(zip(VICTIMS, printed.stdout.split(), strict=True))
    pending = dict(VICTIMS)

    def delete_those_that_have_saved():
        for backend, rank in list(pending.items()):
            if faults.steps_in(folder / f"recovery-{backend}")[1]:
                (pod,) = [
                    p["metadata"]
                    for p in site.objects("pods", names[backend])
                    if p["metadata"]["annotations"][RANK] == str(rank)
                ]
                site.admin.send("DELETE", site.admin.path("pods", pod["name"]), {"gracePeriodSeconds": 1})
                del pending[backend]
        return not pending

    wait_until(delete_those_that_have_saved, 280)
    return names


@pytest.fixture(scope="module")
def expected(disturbed):
    return faults.undisturbed()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("backend", VICTIMS)
def test_the_weights_equal_an_undisturbed_runs(site, disturbed, expected, backend, empty_home):
    plural, api = WORKLOADS[backend]
    path = site.admin.path(plural, disturbed[backend], api=api)
    conditions = wait_until(lambda: site.admin.get(path).get("status", {}).get("conditions"), 280)
    assert conditions[-1]["type"] in ("SuccessCriteriaMet", "Complete")

    job = jt.attach(disturbed[backend], **site.options(backend))
    results, curves = expected
    for rank, wanted in enumerate(results):
        found = job.result(rank)
        np.testing.assert_array_equal(found["weights"].view(np.uint32), wanted["weights"].view(np.uint32))
        assert found["ballast"] == wanted["ballast"]
        assert found["start"] >= faults.EVERY
    survivor = 1 - VICTIMS[backend]
    assert faults.losses(job)[survivor] == curves[survivor]
    assert job.state().attempt == 2
    cause = job.state().failures[0]
    assert cause.ranks == (VICTIMS[backend],)
    assert "its pod was deleted" in cause.headline
    job.delete()
