#!/usr/bin/env bash
# run.sh [pytest arguments]: the tests that need a Kubernetes cluster. See on-cluster.sh for which one.
set -euo pipefail
cd "$(dirname "$0")/../.."
suite=tests/cluster
for argument; do
    [[ $argument != tests/cluster/* ]] || suite=
done
exec tests/cluster/on-cluster.sh .venv/bin/python -m pytest $suite "$@"
