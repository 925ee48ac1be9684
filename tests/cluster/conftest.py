import os
from pathlib import Path

import pytest
import yaml

import jaxtrain_nb as jt
from jaxtrain_nb.backends.pods.cluster import ApiError

from ..manual import ROOT
from ..waiting import wait_until
from . import kueue
from .site import RBAC, TRAINER, Site
from .trainer import JOBSET_API, StandIn

# Like a test module, it then travels function by function, and not with the whole `tests` package.
pytest.register_assert_rewrite("tests.cluster.programs")
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@pytest.fixture(scope="session")
def contexts(private_home, tmp_path_factory):
    """A kubeconfig for the users that tests make. It comes after the administrator's in KUBECONFIG."""
    given = os.environ.get("JAXTRAIN_TEST_KUBECONFIG")
    if not given:
        pytest.skip("run tests/cluster/run.sh, which starts a cluster or takes one by name")
    path = tmp_path_factory.mktemp("users") / "kubeconfig"
    path.write_text(yaml.safe_dump({"clusters": [], "users": [], "contexts": []}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", f"{given}{os.pathsep}{path}")
        yield path


@pytest.fixture(scope="session")
def site(contexts):
    made = Site(contexts)
    yield made
    made.close()


@pytest.fixture(scope="session")
def own_cluster():
    """cluster.sh, for tests that change the node or share its disk."""
    script = os.environ.get("JAXTRAIN_TEST_CLUSTER_SCRIPT")
    if not script:
        pytest.skip("this test needs the cluster that cluster.sh starts")
    return script


def ensure(admin, collection, body):
    try:
        admin.create(collection, body)
    except ApiError as error:  # Another process of the suite may be quicker.
        assert error.status == 409, error


def define(admin, api, kind, **more):
    """A kind of object that takes any fields, in place of a controller's own definition."""
    (group, _, name), plural = api.partition("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": name, "served": True, "storage": True, "schema": schema, **more}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [version],
    }
    metadata = {"name": f"{plural}.{group}", "labels": {"jaxtrain-test": "true"}}
    ensure(admin, _CRDS, {"metadata": metadata, "spec": spec})
    wait_until(lambda: admin.find(admin.path(plural, api=api)))


@pytest.fixture(scope="session")
def kueue_crd(site):
    found = site.admin.find(f"{_CRDS}/workloads.{kueue.GROUP}")
    if found and "jaxtrain-test" not in found["metadata"].get("labels", {}):
        pytest.skip("this test plays the part of Kueue, which the cluster has")
    define(site.admin, kueue.API, "Workload")


@pytest.fixture(scope="session")
def crds(site, shared):
    """Trainer's real CRDs and its runtime, unless the cluster has them. True if the tests put them there."""
    admin, folder = site.admin, Path(shared, "cluster", "crds")
    found = admin.find(f"{_CRDS}/trainjobs.trainer.kubeflow.org")
    if found and "jaxtrain-test" not in found["metadata"].get("labels", {}):
        return False

    define(admin, JOBSET_API, "JobSet", subresources={"status": {}})
    runtimes = f"/apis/{TRAINER}/clustertrainingruntimes"
    if not admin.find(f"{runtimes}/jax-distributed"):
        for path in folder.glob("trainer.*.yaml"):
            definition = yaml.load(path.read_text(), yaml.CSafeLoader)
            definition["metadata"]["labels"] = {"jaxtrain-test": "true"}
            ensure(admin, _CRDS, definition)
        served = (runtimes, admin.path("trainjobs", api=TRAINER), admin.path("trainingruntimes", api=TRAINER))
        wait_until(lambda: all(map(admin.find, served)))
        ensure(admin, runtimes, yaml.safe_load((folder / "jax_distributed.yaml").read_text()))
    return True


@pytest.fixture(scope="session")
def trainer(site, crds):
    """Kubeflow Trainer: the cluster's own if it has one, else the stand-in. Its users may list runtimes."""
    name = site.namespace
    rules = yaml.safe_load((ROOT / "deploy" / "cluster-role.yaml").read_text())["rules"]
    site.create_outside(f"/apis/{RBAC}/clusterroles", {"metadata": {"name": name}, "rules": rules})
    binding = {
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [
            {"kind": "ServiceAccount", "name": each, "namespace": name} for each in (site.member, site.copier)
        ],
    }
    site.create_outside(f"/apis/{RBAC}/clusterrolebindings", binding)
    if not crds:
        yield
        return
    with StandIn(site.admin):
        yield


@pytest.fixture(scope="session")
def volume(site, own_cluster, tmp_path_factory):
    """A folder that the pods and the tests share, and the `--volume` for it."""
    folder = tmp_path_factory.mktemp("volume")
    return folder, site.volume(folder)


@pytest.fixture
def storage(volume, request):
    folder, claim = volume
    return {"volume": [claim], "storage": str(folder / f"run-{os.urandom(4).hex()}")}


@pytest.fixture(scope="module")
def start(site):
    """`jt.submit` on the site. The jobs are deleted after the module's tests."""
    jobs = []

    def start(fn, args=(), backend="kubernetes", context=None, **more):
        jobs.append(jt.submit(fn, args, **{**site.options(backend, context), **more}))
        return jobs[-1]

    yield start
    for job in jobs:
        site.admin.delete(site.workload(job))
