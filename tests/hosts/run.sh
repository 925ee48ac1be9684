#!/usr/bin/env bash
# Usage: tests/hosts/run.sh [PYTEST ARGUMENTS...]
#
# Runs the suite of the SSH and Slurm backends, on two hosts that it starts. Needs root.
set -euo pipefail
cd "$(dirname "$0")/../.."
exec tests/hosts/with-python.sh .venv/bin/pytest -o testpaths=tests/hosts "$@"
