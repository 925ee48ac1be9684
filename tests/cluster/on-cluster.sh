#!/usr/bin/env bash
# on-cluster.sh CMD...: run a command against a cluster, from the repository's root.
#
# With JAXTRAIN_TEST_KUBECONFIG and JAXTRAIN_TEST_IMAGE set, that cluster is used as it is. Otherwise
# cluster.sh starts one, and it is stopped afterwards unless it was already up. Its image has the
# JAX libraries of .venv on the other of Python 3.11 and 3.12, and lacks this package.
#
# on-cluster.sh --install only fetches that cluster's programs and builds its images.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${JAXTRAIN_TEST_KUBECONFIG:-} ]]; then
    [[ $1 != --install ]] || exit 0
    : "${JAXTRAIN_TEST_IMAGE:?name an image that has Python, JAX, Flax, Optax and Orbax}"
    KUBECONFIG=$JAXTRAIN_TEST_KUBECONFIG exec "$@"
fi

cluster=tests/cluster/cluster.sh
export K8S_STATE=${K8S_STATE:-${TMPDIR:-/tmp}/jaxtrain-cluster-$(pwd | cksum | cut -d' ' -f1)}
K8S_IMAGE_PYTHON=$(scripts/other-python.sh --version)
K8S_IMAGE_PIP=$(.venv/bin/python -c '
from importlib.metadata import version
names = "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "ml-dtypes"
print(*(f"{name}=={version(name)}" for name in names))')
export K8S_IMAGE_PYTHON K8S_IMAGE_PIP K8S_UV=$PWD/.venv/bin/uv
scripts/bucket-emulators.sh
[[ $1 != --install ]] || exec "$cluster" install

if ! "$cluster" exec true 2>/dev/null; then
    "$cluster" install
    trap '"$cluster" down' EXIT
    trap 'exit 130' INT TERM
    "$cluster" up
fi
export JAXTRAIN_TEST_KUBECONFIG=$K8S_STATE/node/admin.kubeconfig JAXTRAIN_TEST_IMAGE=localhost/jax:test
# Tells the tests that they may restart this cluster's API server and give its node GPUs.
export JAXTRAIN_TEST_CLUSTER_SCRIPT=$PWD/$cluster
"$cluster" exec "$@"
