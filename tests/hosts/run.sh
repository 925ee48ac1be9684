#!/usr/bin/env bash
# Usage: tests/hosts/run.sh [PYTEST ARGUMENTS...]
#
# Runs the suite of the SSH and Slurm backends, on hosts that it starts. Needs root.
set -euo pipefail
cd "$(dirname "$0")/../.."
tests/browser/install-chromium.sh
pytest=(tests/hosts/with-python.sh .venv/bin/pytest -o testpaths=tests/hosts)
[ $# = 0 ] || exec "${pytest[@]}" "$@"

# The whole suite runs in two halves at once, each on hosts of its own, as Slurm's half often waits.
tests/hosts/with-hosts.sh --install
report=$(mktemp)
trap 'rm -f "$report"' EXIT
trap 'kill $(jobs -p); wait; exit 130' INT TERM HUP
"${pytest[@]}" -k "not slurm" > "$report" 2>&1 &
ssh_half=$!
"${pytest[@]}" -k slurm &
status=0
wait $! || status=$?
wait $ssh_half || status=$?
cat "$report"
exit $status
