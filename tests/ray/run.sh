#!/usr/bin/env bash
# Usage: tests/ray/run.sh [PYTEST ARGUMENTS...]
#
# Runs the suite against a real Ray with token authentication. Like a user's cluster, it has another
# Python than the notebook, and lacks jaxtrain_nb: its environment is .venv-ray. Needs root.
# With --install, it only sets up the environments.
set -euo pipefail
cd "$(dirname "$0")/../.."
install=(.venv/bin/uv pip install --quiet)
[ ! -f constraints.txt ] || install+=(-c constraints.txt)

# The notebooks import Ray too.
"${install[@]}" --python .venv/bin/python 'ray[default,data,train]>=2.61'
pins=$(.venv/bin/uv pip freeze --quiet --python .venv/bin/python |
    grep -E '^(ray|jax|jaxlib|flax|optax|orbax-checkpoint|numpy|ml-dtypes|pip)==' | sed 's/^ray=/ray[default,data,train]=/')
if [ ! -x .venv-ray/bin/python ] && command -v micromamba >/dev/null; then
    # Most of the suite's time goes in imports, which conda-forge's optimised build does a quarter faster.
    other=$(scripts/other-python.sh --version)
    micromamba create --yes --quiet --prefix "$PWD/.venv-ray" --channel conda-forge "python=$other" >/dev/null
fi
[ -x .venv-ray/bin/python ] || .venv/bin/uv venv --quiet --python "$(scripts/other-python.sh)" .venv-ray
"${install[@]}" --python .venv-ray/bin/python -r - <<< "$pins"

tests/hosts/with-hosts.sh --install
scripts/bucket-emulators.sh
[[ ${1:-} != --install ]] || exit 0

export JAXTRAIN_TEST_RAY_BIN=$PWD/.venv-ray/bin JAXTRAIN_TEST_RAY_AUTH=token
export JAXTRAIN_TEST_RAY_LOGS=${JAXTRAIN_TEST_RAY_LOGS:-$PWD/build/ray-logs}
# Declared, not real: room for several jobs and Ray Data, and GPUs to be assigned but never used.
export JAXTRAIN_TEST_RAY_CPUS=16 JAXTRAIN_TEST_RAY_FLAGS=--num-gpus=2
# Ray would start an idle worker for each CPU, and for each attempt an actor that watches for drains.
export RAY_num_workers_soft_limit=2 RAY_enable_worker_prestart=0 RAY_prestart_worker_first_driver=0
export RAY_TRAIN_ENABLE_PREEMPTION_WATCHER=0
rm -rf "$JAXTRAIN_TEST_RAY_LOGS"
exec tests/ray/with-ray.sh .venv/bin/pytest -o testpaths=tests/ray "$@"
