"""A two-process sum on Kubernetes, timed from a real kernel. Prints the samples, in seconds, as JSON.

    tests/cluster/on-cluster.sh .venv/bin/python -m benchmarks.pods [ROUNDS]

`hand_written` is an Indexed Job, from its creation until it is Complete. It leaves out `client_import`,
the import of the `kubernetes` package, which `first` includes. Each round has a new kernel.
"""

import json
import os
import sys
import tempfile
import time
from collections import defaultdict

from .measuring import ROUNDS, cell_seconds, new_kernel

SUM = """
import jax
from jax.experimental import multihost_utils
total = int(multihost_utils.process_allgather(jax.process_index() + 1).sum())
"""
CONNECT = """
import os, jax
jax.distributed.initialize(os.environ["COORDINATOR"], 2, int(os.environ["JOB_COMPLETION_INDEX"]))
"""
CLIENT = "from kubernetes import client, config, watch"
HAND_WRITTEN = """
config.load_kube_config()
batch, core = client.BatchV1Api(), client.CoreV1Api()
namespace = config.list_kube_config_contexts()[1]["context"].get("namespace", "default")
service = dict(clusterIP="None", publishNotReadyAddresses=True, selector={"job-name": name})
core.create_namespaced_service(namespace, dict(metadata=dict(name=name), spec=service))
env = [dict(name="COORDINATOR", value=f"{name}-0.{name}:29500")]
container = dict(name="node", image=image, command=["python3", "-c", program], env=env)
pod = dict(restartPolicy="Never", subdomain=name, containers=[container])
spec = dict(completionMode="Indexed", completions=2, parallelism=2, backoffLimit=0, template=dict(spec=pod))
batch.create_namespaced_job(namespace, dict(metadata=dict(name=name), spec=spec))
ours = f"metadata.name={name}"
for event in watch.Watch().stream(batch.list_namespaced_job, namespace, field_selector=ours):
    assert not event["object"].status.failed
    if event["object"].status.completion_time:
        break
"""
TIDY = """
batch.delete_namespaced_job(name, namespace, propagation_policy="Background")
core.delete_namespaced_service(name, namespace)
"""
# Lets the cluster finish with the last job's pods before the next is timed.
SETTLE_SECONDS = 4


def samples(image: str, rounds: int = ROUNDS) -> dict[str, list[float]]:
    seen: dict[str, list[float]] = defaultdict(list)
    line = f"%%jaxtrain --backend kubernetes --nodes 2 --image {image}"
    for _ in range(rounds):
        with new_kernel(load=False) as kernel:
            name, program = f"by-hand-{os.urandom(3).hex()}", f"{CONNECT}{SUM}assert total == 3"
            kernel.run(f"name, image, program = {name!r}, {image!r}, {program!r}")
            seen["client_import"].append(cell_seconds(kernel, CLIENT))
            seen["hand_written"].append(cell_seconds(kernel, HAND_WRITTEN))
            kernel.run(TIDY)
        time.sleep(SETTLE_SECONDS)
        with new_kernel() as kernel:
            seen["first"].append(cell_seconds(kernel, f"{line}{SUM}total"))
            assert kernel.value("_job.result()") == 3
            kernel.run("_job.delete()")
            time.sleep(SETTLE_SECONDS)
            for edit in range(4):
                seconds = cell_seconds(kernel, f"{line} --keep-warm 2m{SUM}total + {edit}")
                seen["warm_rerun" if edit else "first_of_warm_pods"].append(seconds)
                assert kernel.value("_job.result()") == 3 + edit
            kernel.run("jt.attach(_job.record.warm_nodes).delete()")
            time.sleep(SETTLE_SECONDS)
            kernel.run(f"{line} --session timed{SUM}total")
            for edit in range(5):
                seen["session_cell"].append(
                    cell_seconds(kernel, f"%%jaxtrain --session timed{SUM}total + {edit}")
                )
                assert kernel.value("_job.result()") == 3 + edit
            kernel.run("jt.attach('timed').delete()")
        time.sleep(SETTLE_SECONDS)
    return dict(seen)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(JAXTRAIN_HOME=home, KUBECONFIG=os.environ["JAXTRAIN_TEST_KUBECONFIG"])
        rounds = int(sys.argv[1]) if len(sys.argv) > 1 else ROUNDS
        print(json.dumps(samples(os.environ["JAXTRAIN_TEST_IMAGE"], rounds)))


if __name__ == "__main__":
    main()
