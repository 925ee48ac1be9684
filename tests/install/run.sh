#!/usr/bin/env bash
# Usage: tests/install/run.sh [PYTEST ARGUMENTS...]
#
# Installs the package into new environments outside the checkout, on Python 3.11 and 3.12, and
# uses it there. Needs a package index. The git and Binder cases install the last commit.
set -euo pipefail
cd "$(dirname "$0")/../.."
JAXTRAIN_TEST_OTHER_PYTHON=$(scripts/other-python.sh)
export JAXTRAIN_TEST_OTHER_PYTHON
# Without cached bytecode, every process would compile JAX again.
unset PYTHONDONTWRITEBYTECODE
exec .venv/bin/pytest -o testpaths=tests/install -n 2 --dist loadfile "$@"
