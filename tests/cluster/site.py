"""The administrator's side of a test: a namespace, its users, and a direct look at what is in it."""

import base64
import os
import secrets
from pathlib import Path

import yaml

from jaxtrain_nb.backends.pods.cluster import ApiError, Cluster

from ..manual import ROOT
from ..waiting import wait_until

RBAC = "rbac.authorization.k8s.io/v1"
TRAINER = "trainer.kubeflow.org/v1alpha1"
SHIPPED_RULES = yaml.safe_load((ROOT / "deploy" / "role.yaml").read_text())["rules"]
# Kubeflow's own user role lacks this one, so most users run on a runtime as it is. So does a site's member.
COPYING = {"apiGroups": ["trainer.kubeflow.org"], "resources": ["trainingruntimes"], "verbs": ["create"]}
SECRETS = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}
RANK = "batch.kubernetes.io/job-completion-index"


def rule(group, resources, verbs):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


class Site:
    """A new namespace that enforces the `restricted` Pod Security level. Users' contexts go in `contexts`."""

    def __init__(self, contexts):
        self._contexts = contexts
        self.namespace = f"jaxtrain-test-{secrets.token_hex(3)}"
        self.admin = Cluster(None, self.namespace)
        self.image = os.environ["JAXTRAIN_TEST_IMAGE"]
        self._outside = []
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create_outside("/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}})
        wait_until(lambda: self.admin.find(self.admin.path("serviceaccounts", "default")))
        self.member = self.user([each for each in SHIPPED_RULES if each != COPYING])
        self.copier = self.user(SHIPPED_RULES)

    def close(self):
        for path in self._outside:
            self.admin.delete(path)

    def create(self, plural, name, api="v1", **fields):
        return self.admin.create(self.admin.path(plural, api=api), {"metadata": {"name": name}, **fields})

    def create_outside(self, collection, body):
        """Something that no namespace holds, to be deleted with the site."""
        self.admin.create(collection, body)
        self._outside.append(f"{collection}/{body['metadata']['name']}")

    def options(self, backend, context=None):
        return {
            "backend": backend,
            "namespace": self.namespace,
            "context": context or self.member,
            "image": self.image,
        }

    def line(self, backend):
        return " ".join(
            f"--{name} {value}" for name, value in self.options(backend).items() if name != "backend"
        )

    def user(self, rules, **server):
        """The context of a new service account with those rights. `server` changes how it connects."""
        name = f"user-{secrets.token_hex(3)}"
        self.create("serviceaccounts", name)
        self.create("roles", name, RBAC, rules=rules)
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": self.namespace}]
        self.create("rolebindings", name, RBAC, roleRef={"kind": "Role", "name": name}, subjects=subjects)
        self.token_file(name).write_text(self.token(name))
        configuration = self.admin._session().configuration
        authority = base64.b64encode(Path(configuration.ssl_ca_cert).read_bytes()).decode()
        settings = yaml.safe_load(self._contexts.read_text())
        settings["clusters"].append(
            {
                "name": name,
                "cluster": {"server": configuration.host, "certificate-authority-data": authority, **server},
            }
        )
        settings["users"].append({"name": name, "user": {"tokenFile": str(self.token_file(name))}})
        settings["contexts"].append(
            {"name": name, "context": {"cluster": name, "user": name, "namespace": self.namespace}}
        )
        draft = self._contexts.with_suffix(".new")
        draft.write_text(yaml.safe_dump(settings))
        draft.replace(self._contexts)
        return name

    def token_file(self, user):
        return self._contexts.with_name(f"{user}.token")

    def token(self, user, **spec):
        path = self.admin.path("serviceaccounts", user, "token")
        return self.admin.create(path, {"spec": {"expirationSeconds": 7200, **spec}})["status"]["token"]

    def volume(self, folder):
        """A claim on a folder of the node, as `--volume` takes it. The pods see it at the same path."""
        name = f"{self.namespace}-{secrets.token_hex(2)}"
        folder.chmod(0o777)
        common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        spec = {
            **common,
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": str(folder), "type": "Directory"},
        }
        self.create_outside("/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec})
        # A claim that comes too early is not looked at again for 15 seconds.
        wait_until(lambda: self.admin.get(self._outside[-1])["status"]["phase"] == "Available")
        request = {**common, "volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
        self.create("persistentvolumeclaims", name, spec=request)
        claim = self.admin.path("persistentvolumeclaims", name)
        wait_until(lambda: self.admin.get(claim)["status"]["phase"] == "Bound")
        return f"{name}:{folder}"

    def objects(self, plural, prefix, api="v1"):
        try:
            found = self.admin.get(self.admin.path(plural, api=api))["items"]
        except ApiError as error:
            assert error.status == 404
            return []
        return [each for each in found if each["metadata"]["name"].startswith(prefix)]

    def pods(self, job):
        return self.objects("pods", workload_of(job))

    def pod(self, job, rank):
        """The name of the rank's running pod."""
        (name,) = [
            each["metadata"]["name"]
            for each in self.pods(job)
            if each["metadata"]["annotations"][RANK] == str(rank) and each["status"]["phase"] == "Running"
        ]
        return name

    def holds_compute(self, job):
        return [
            each["metadata"]["name"]
            for each in self.pods(job)
            if each["status"]["phase"] in ("Pending", "Running")
        ]

    def leftovers(self, prefix):
        kinds = {"pods": "v1", "services": "v1", "jobs": "batch/v1", "trainjobs": TRAINER}
        found = [each for plural, api in kinds.items() for each in self.objects(plural, prefix, api)]
        found += self.objects("secrets", f"jaxtrain-job-{prefix}")
        return [each["metadata"]["name"] for each in found]

    def workload(self, job):
        """The path of the job's Job or TrainJob."""
        plural, api = ("trainjobs", TRAINER) if job.record.backend == "kubeflow" else ("jobs", "batch/v1")
        return self.admin.path(plural, workload_of(job), api=api)

    def suspend(self, job, suspended):
        self.admin.send("PATCH", self.workload(job), {"spec": {"suspend": suspended}})

    def log(self, pod):
        with self.admin.open("GET", self.admin.path("pods", pod, "log"), {"container": "node"}) as response:
            return response.read().decode()


def workload_of(job):
    return job.record.warm_nodes or job.record.id
