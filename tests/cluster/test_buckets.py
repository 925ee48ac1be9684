"""Pods reach emulators of buckets, in the cluster's private network."""

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.training.places import Bucket

from ..buckets import BUCKET, emulators
from ..waiting import wait_until
from . import programs
from .site import SECRETS, rule
from .test_pausing import kept_by
from .test_transfer import READING, check_echo, noise


@pytest.fixture(scope="module")
def variables(site, own_cluster, tmp_path_factory):
    (node,) = site.admin.get("/api/v1/nodes", fieldSelector="metadata.name=test-node")["items"]
    host = next(each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP")
    with emulators(tmp_path_factory.mktemp("buckets"), host) as found, pytest.MonkeyPatch.context() as patch:
        for name, value in found.items():
            patch.setenv(name, value)
        yield found


def test_bundles_results_and_checkpoints_go_through_a_bucket(site, start, variables):
    no_exec = site.user([READING, SECRETS, rule("batch", "jobs", "*"), rule("", "services", "create")])
    array, size = noise(2_000_000), 6_000_000
    jobs = [
        start(program, (array, size), context=no_exec, storage=f"{scheme}://{BUCKET}/pods", env=variables)
        for scheme, program in (("s3", programs.save_and_echo), ("gs", programs.echo))
    ]
    for job in jobs:
        check_echo(job, array, size)
        assert job.state().ranks[0].blobs["result"].way == "storage"
        job.delete()
        assert not Bucket(job.record.storage).files(".jaxtrain")
    assert jt.load_checkpoint(f"s3://{BUCKET}/pods") == (1, {"count": 7})


def test_a_suspended_session_waits_in_a_bucket(site, variables):
    storage = f"gs://{BUCKET}/paused"
    with jt.session(
        "in-a-bucket", nodes=2, storage=storage, env=variables, **site.options("kubernetes")
    ) as session:
        session.submit(programs.begin_counting).wait()
        site.suspend(jt.attach(session.name), True)
        wait_until(lambda: session.status == "paused")
        assert Bucket(storage).files(".jaxtrain")
        assert "was suspended" in kept_by(session, nodes=2)[1]
    assert not Bucket(storage).files(".jaxtrain")
