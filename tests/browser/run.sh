#!/bin/bash
# Runs the browser tests, after getting what they need: Chromium, ipykernel 6 beside the newer one,
# and JupyterHub with its proxy. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=.venv/bin/python

tests/browser/install-chromium.sh
pip=("$python" -m pip install)
[ ! -x .venv/bin/uv ] || pip=(.venv/bin/uv pip install --python "$python")

export JAXTRAIN_TEST_IPYKERNEL6="$PWD/.venv-ipykernel6"
if [ ! -d "$JAXTRAIN_TEST_IPYKERNEL6/ipykernel" ]; then
    "${pip[@]}" -q --no-deps --target "$JAXTRAIN_TEST_IPYKERNEL6" "ipykernel>=6.29,<7" nest-asyncio
fi

export JAXTRAIN_TEST_HUB="$PWD/.venv-hub"
[ -d "$JAXTRAIN_TEST_HUB/python/jupyterhub" ] || "${pip[@]}" -q --target "$JAXTRAIN_TEST_HUB/python" "jupyterhub>=5,<7"
if ! PATH=$PATH:$JAXTRAIN_TEST_HUB/proxy/bin command -v configurable-http-proxy >/dev/null; then
    if ! command -v micromamba >/dev/null; then
        echo "These tests need micromamba, or: npm install --global configurable-http-proxy" >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$JAXTRAIN_TEST_HUB/proxy" --channel conda-forge configurable-http-proxy >/dev/null
fi

# The first test also waits for the server, the browser and the kernel to start.
exec "$python" -m pytest --timeout 900 tests/browser "$@"
