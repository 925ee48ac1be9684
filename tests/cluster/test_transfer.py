"""Code and values in, results out: by Secret and log, by exec, and through storage."""

import os
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest
from kubernetes.config import incluster_config

import jaxtrain_nb as jt
from jaxtrain_nb.backends import open_backend
from jaxtrain_nb.backends.pods import cluster, transfers
from jaxtrain_nb.backends.pods.workloads import condition
from jaxtrain_nb.options.definitions import Options
from jaxtrain_nb.protocol.requests import Stacks

from .. import copied
from ..waiting import wait_until
from . import programs
from .site import SECRETS, rule

READING = rule("", "pods pods/log events", "get list")
# No right to watch, nor to read the workload back.
LEAST = {
    "kubernetes": [READING, SECRETS, rule("batch", "jobs", "create"), rule("", "services", "create")],
    "kubeflow": [READING, SECRETS, rule("trainer.kubeflow.org", "trainjobs", "create")],
}

LARGE = (200_000_000, 500_000_000)


def noise(size):
    return np.random.default_rng(0).integers(0, 2**63, size // 8).view(np.uint8)


def check_echo(job, array, size):
    result = job.result()
    assert result["out"].nbytes == size
    assert programs.digest(result["out"]) == result["digest"]
    assert result["in"] == job.result(job.record.nodes - 1)["in"] == programs.digest(array)


@pytest.fixture(scope="module")
def least(site):
    return {backend: site.user(rules) for backend, rules in LEAST.items()}


def test_a_small_job_needs_only_to_create_and_to_read(start, trainer, least):
    array = noise(200_000)
    jobs = [start(programs.echo, (array, 6_000_000), backend, least[backend]) for backend in LEAST]
    for job in jobs:
        check_echo(job, array, 6_000_000)


def test_what_the_rights_do_not_allow_is_refused_before_anything_is_made(site, least):
    options = site.options("kubernetes", least["kubernetes"])
    with pytest.raises(jt.SubmitError, match=r"largest are: array \(2.0 MB\).*--storage.*pods/exec"):
        jt.submit(programs.echo, (noise(2_000_000), 1), name="too-large", **options)
    with pytest.raises(jt.SubmitError, match=r"--keep-warm.*you may not get pods/exec"):
        jt.submit(programs.rank, name="too-large", keep_warm="1m", **options)
    assert not site.leftovers("too-large")


def test_the_doctor_names_what_is_lacking(site, trainer, least):
    def check(backend, context):
        return open_backend(Options(**site.options(backend, context))).check()

    assert [ok for ok, _ in check("kubeflow", site.copier)] == [True, True]
    findings = check("kubernetes", least["kubeflow"])
    assert "create jobs.batch, create services" in next(text for ok, text in findings if not ok)
    assert any(ok and "pods/exec" in text for ok, text in findings)


@pytest.mark.parametrize(("inward", "outward"), [(9_000_000, 6_000_000), LARGE])
def test_values_go_in_and_come_out_by_exec(site, start, inward, outward):
    array = noise(inward)
    job = start(programs.echo, (array, outward), nodes=2)
    job.wait()
    wait_until(lambda: not site.holds_compute(job), 240)  # Collected unasked, so that the pod can end.
    assert job.state().ranks[0].blobs["result"].way == "exec"
    check_echo(job, array, outward)
    job.delete()


@pytest.mark.parametrize(
    ("scheme", "inward", "outward"),
    [("", 3_000_000, 6_000_000), ("file://", 2_000_000, 40_000_000), ("", *LARGE)],
)
def test_large_values_go_through_storage_without_exec(
    site, start, trainer, volume, scheme, inward, outward, request
):
    folder, claim = volume
    storage = folder / f"transfer-{inward}"
    storage.mkdir()
    (storage / "precious").touch()
    user = site.user([READING, rule("trainer.kubeflow.org", "trainjobs", "create delete")])
    array = noise(inward)
    storage.chmod(0o777)
    if scheme:  # A bucket has no owners, unlike the folders that stand in for it here.
        request.addfinalizer(partial(os.umask, os.umask(0)))
    job = start(
        programs.echo, (array, outward), "kubeflow", user, volume=[claim], storage=f"{scheme}{storage}"
    )
    check_echo(job, array, outward)
    with pytest.raises(jt.BackendError, match="you may not get pods/exec"):
        job.feed.pipe.send(Stacks())
    job.delete()
    assert [each.name for each in storage.rglob("*") if each.is_file()] == ["precious"]


def test_a_notebook_in_a_pod_uses_its_service_account(site, tmp_path, monkeypatch):
    server, (token, namespace) = (
        urlsplit(site.admin.server),
        (site.token_file(site.member), tmp_path / "namespace"),
    )
    namespace.write_text(site.namespace)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(
        incluster_config, "SERVICE_CERT_FILENAME", site.admin._session().configuration.ssl_ca_cert
    )
    monkeypatch.setattr(cluster, "_NAMESPACE_FILE", namespace)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port or 443))
    job = jt.submit(programs.rank, backend="kubernetes", image=site.image, memory="900Ti")
    assert job.record.location == {"namespace": site.namespace}
    wait_until(lambda: job.status == "queued")
    job.delete()


def test_a_result_in_storage_outlives_the_pods(site, start, trainer, volume, request):
    folder, claim = volume
    jobs = [
        start(programs.rank, (), "kubeflow", volume=[claim], storage=str(folder / "outlives")),
        start(programs.rank),
        start(programs.rank, (), "kubeflow", site.copier),
    ]
    for job in jobs:
        job.wait()
        wait_until(lambda job=job: condition(site.admin.get(site.workload(job)), "Complete"))
        site.admin.delete(site.admin.path("pods", site.pods(job)[0]["metadata"]["name"]))
        wait_until(lambda job=job: not site.pods(job))
    request.getfixturevalue("empty_home")
    stored, *unstored = (jt.attach(job.name, **site.options(job.record.backend)) for job in jobs)
    assert stored.result() == 0
    for job in unstored:
        assert job.status == "succeeded"
        with pytest.raises(jt.JobFailed, match="With a --storage"):
            job.result()


def test_a_pod_holds_the_only_copy_of_a_result_until_it_is_collected(site, monkeypatch):
    options = {**site.options("kubernetes"), "env": {"JAXTRAIN_POD_PATIENCE": "5"}}
    with monkeypatch.context() as patch:
        patch.setattr(transfers, "start", lambda *_: None)  # As if the notebook's machine were off.
        job = jt.submit(programs.echo, (noise(8), 6_000_000), **options).wait()
        # A pod that waits repeats its verdict every ten seconds.
        wait_until(lambda: site.log(site.pod(job, 0)).count('"kind":"verdict"') > 1)
    check_echo(job, noise(8), 6_000_000)
    wait_until(lambda: not site.holds_compute(job))
    job.delete()


def test_a_package_that_the_image_lacks_is_copied(start):
    copied.check(start(copied.needs_equinox, nodes=2))
