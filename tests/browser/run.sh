#!/bin/bash
# Runs the browser tests, after getting what they need: Chromium, and ipykernel 6 beside the newer one.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=.venv/bin/python

if ! command -v chromium >/dev/null && ! command -v chromium-browser >/dev/null; then
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        echo "These tests need chromium on PATH. On Debian: sudo apt-get install chromium" >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null
fi

export JAXTRAIN_TEST_IPYKERNEL6="$PWD/.venv-ipykernel6"
if [ ! -d "$JAXTRAIN_TEST_IPYKERNEL6/ipykernel" ]; then
    pip=("$python" -m pip install)
    [ -x .venv/bin/uv ] && pip=(.venv/bin/uv pip install --python "$python")
    "${pip[@]}" -q --no-deps --target "$JAXTRAIN_TEST_IPYKERNEL6" "ipykernel>=6.29,<7" nest-asyncio
fi

# The first test also waits for the server, the browser and the kernel to start.
exec "$python" -m pytest --timeout 900 tests/browser "$@"
