#!/usr/bin/env bash
# run.sh [pytest arguments]: the tests that need a Kubernetes cluster. See on-cluster.sh for which one.
set -euo pipefail
cd "$(dirname "$0")/../.."
tests/browser/install-chromium.sh

if (($#)); then
    suite=tests/cluster
    for argument; do
        [[ $argument != tests/cluster/* ]] || suite=
    done
    exec tests/cluster/on-cluster.sh .venv/bin/python -m pytest $suite "$@"
fi

# Much of the time goes in waiting for pods, so three modules run at once, each in a namespace of its
# own. The API server is restarted when no other test needs it. The browser goes first and alone: it drops
# its requests whenever a pod changes the node's network.
exec tests/cluster/on-cluster.sh bash -c '
    status=0
    .venv/bin/python -m pytest tests/cluster/test_sidebar.py || status=$?
    .venv/bin/python -m pytest tests/cluster -n 3 --dist loadscope -k "not api_server_restart" \
        --ignore tests/cluster/test_sidebar.py || status=$?
    .venv/bin/python -m pytest tests/cluster/test_watching.py -k api_server_restart || status=$?
    exit $status'
