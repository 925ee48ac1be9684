#!/bin/sh
# The main suite with no pinned versions, on Python 3.12, which the newest JAX needs. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
python=.venv/bin/python other=$(scripts/other-python.sh)
if [ "$(scripts/other-python.sh --version)" = 3.12 ]; then
    python=$other
fi
[ -d .venv-newest ] || .venv/bin/uv venv --quiet --seed --python "$python" .venv-newest
.venv/bin/uv pip install --quiet --upgrade --python .venv-newest/bin/python --editable ".[dev]"
.venv-newest/bin/python -c 'import jax; print("jax", jax.__version__)'
# Workers on another Python have an older JAX here, so the tests of that are left to `make test`.
exec .venv-newest/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder "$@"
