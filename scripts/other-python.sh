#!/bin/sh
# Build .venv-other and print its python: the other of Python 3.11 and 3.12, with the same JAX
# libraries as .venv and, like a worker's image, without jaxtrain_nb.
#
#   JAXTRAIN_TEST_OTHER_PYTHON=$(scripts/other-python.sh) .venv/bin/pytest tests/capture
#
# With --version, only print which of the two it is.
set -eu
cd "$(dirname "$0")/.."
ours=$PWD/.venv/bin/python
other=$PWD/.venv-other

version=$("$ours" -c 'import sys; print("3.12" if sys.version_info[:2] == (3, 11) else "3.11")')
if [ "${1:-}" = --version ]; then
    echo "$version"
    exit
fi
pins=$("$ours" -c '
from importlib.metadata import version
for name in "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "ml-dtypes":
    print(f"{name}=={version(name)}")')

find_python() {
    for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
        if "$python" -c 'import venv' 2>/dev/null; then
            command -v "$python"
            return
        fi
    done
    if ! command -v micromamba >/dev/null; then
        echo "Python $version was not found. Put it on PATH, or install pyenv or micromamba." >&2
        return 1
    fi
    [ -x "$other-base/bin/python" ] ||
        micromamba create --yes --quiet --prefix "$other-base" --channel conda-forge "python=$version" >&2
    echo "$other-base/bin/python"
}

if [ "$(cat "$other/pins" 2>/dev/null)" != "$version $pins" ]; then
    python=$(find_python)
    "$python" -m venv --clear "$other" >&2
    # $pins is split into words on purpose.
    if [ -x .venv/bin/uv ]; then
        .venv/bin/uv pip install --quiet --compile-bytecode --python "$other/bin/python" $pins >&2
    else
        "$other/bin/python" -m pip install --quiet $pins >&2
    fi
    printf '%s' "$version $pins" >"$other/pins"
fi
echo "$other/bin/python"
