#!/usr/bin/env bash
# Usage: tests/gpu/run.sh [PYTEST ARGUMENTS...]
#
# Runs the first steps of a user on this machine's NVIDIA GPUs, and prints a report to paste into an issue.
# It adds JAX's CUDA packages to .venv, unless that has some. `make test` runs the same tests on CPUs.
set -uo pipefail
cd "$(dirname "$0")/../.."
if ! gpus=$(nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader 2>&1); then
    echo "This machine has no NVIDIA GPU with a working driver, so nothing was tested. nvidia-smi: $gpus"
    exit 1
fi
versions() { .venv/bin/uv pip freeze --quiet --python .venv/bin/python | grep -E "$1"; }
if ! versions '^jax-cuda' >/dev/null; then
    echo "Installing JAX's CUDA packages into .venv. They take about 3 GB."
    .venv/bin/uv pip install --quiet --python .venv/bin/python --constraint constraints.txt 'jax[cuda12]' || exit
fi

mkdir -p build
JAXTRAIN_TEST_GPUS=$(wc -l <<< "$gpus") .venv/bin/pytest tests/gpu -rA --tb=short "$@" 2>&1 | tee build/gpu.log
status=$?
cat <<END

Paste this into an issue. If a test has failed, attach build/gpu.log too.

\`\`\`
jaxtrain-nb $(git describe --always --dirty 2>/dev/null), $(.venv/bin/python --version), $(uname -sm)
$gpus
$(versions '^(jax|jaxlib|jax-cuda.*|nvidia-nccl.*)==' | xargs)
$(grep -E '^(PASSED|FAILED|ERROR) tests' build/gpu.log | sed 's#tests/gpu/test_first_run.py::##' | cut -c1-200)
\`\`\`
END
exit $status
