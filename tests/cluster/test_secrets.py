"""A job's code, values and `--env` are in nothing that those who may list pods can read."""

import base64
import io
import json
import zipfile

import pytest

import jaxtrain_nb as jt

from ..waiting import wait_until
from . import programs
from .site import SECRETS, SHIPPED_RULES, rule

PRIVATE = "a line of code", "captured-hunter2", "variable-$(HOME)-hunter2"


def everything_listed(site, job):
    """As text, with the archives in the pods' arguments unpacked."""
    pods = site.pods(job)
    texts = [json.dumps([site.admin.get(site.workload(job)), pods])]
    for pod in pods:
        archive = zipfile.ZipFile(io.BytesIO(base64.b64decode("".join(pod["spec"]["containers"][0]["args"]))))
        assert not [name for name in archive.namelist() if name.startswith("pieces/")]
        texts += [archive.read(name).decode() for name in archive.namelist()]
    return "".join(texts)


@pytest.fixture(scope="module")
def jobs(site, start, trainer):
    without_secrets = site.user([each for each in SHIPPED_RULES if each != SECRETS])
    call = {"fn": programs.log_in, "args": PRIVATE[1:2], "env": {"HUB_TOKEN": PRIVATE[2]}}
    return {
        "kubernetes": start(**call),
        "kubeflow": start(**call, backend="kubeflow"),
        "by exec": start(**call, context=without_secrets, nodes=2),
    }


@pytest.mark.parametrize("way", ["kubernetes", "kubeflow", "by exec"])
def test_no_manifest_holds_them(site, jobs, way):
    job = jobs[way]
    assert job.result(job.record.nodes - 1) == PRIVATE
    assert "the key is ***" in job.logs(0)
    listed = everything_listed(site, job)
    assert [text for text in ("hunter2", PRIVATE[0]) if text in listed] == []
    job.delete()
    wait_until(lambda: not site.leftovers(job.record.id))


def test_a_user_with_no_private_way_is_told_the_right(site):
    rules = [
        rule("", "pods pods/log", "get list"),
        rule("batch", "jobs", "*"),
        rule("", "services", "create"),
    ]
    with pytest.raises(jt.SubmitError, match="right to create secrets, or to get and create pods/exec"):
        jt.submit(programs.rank, name="no-way", **site.options("kubernetes", site.user(rules)))
    assert not site.leftovers("no-way")
