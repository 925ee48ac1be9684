#!/usr/bin/env bash
# Installs .venv-buckets: emulators of buckets, and the wheels that a node without TensorStore installs.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -x .venv-buckets/bin/python ] || .venv/bin/uv venv --quiet --python .venv/bin/python .venv-buckets
.venv/bin/uv pip install --quiet --python .venv-buckets/bin/python 'moto[s3]==5.2.*' flask flask-cors \
    gcp-storage-emulator==2026.7.19
[ -d .venv-buckets/wheels ] ||
    .venv/bin/python -m pip download --quiet --disable-pip-version-check --dest .venv-buckets/wheels \
        --constraint constraints.txt tensorstore
