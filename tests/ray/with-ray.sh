#!/usr/bin/env bash
# Usage: tests/ray/with-ray.sh COMMAND...
#
# Runs the command beside a private Ray head, whose dashboard is at $JAXTRAIN_TEST_RAY_ADDRESS.
# Ray probes cloud metadata addresses even with usage stats off, so both get a network that has
# only loopback, and a home with the file that turns the probe off. They also get their own
# process ids: when the command ends, the kernel kills all that is left. Needs root.
#
#   JAXTRAIN_TEST_RAY_BIN    the folder with the cluster's `ray` and `python` (.venv/bin)
#   JAXTRAIN_TEST_RAY_CPUS   the CPUs that the head declares (2)
#   JAXTRAIN_TEST_RAY_FLAGS  more flags for `ray start`
#   JAXTRAIN_TEST_RAY_AUTH   `token` to turn on token authentication, for the command too (disabled)
#   JAXTRAIN_TEST_RAY_LOGS   a folder that gets Ray's logs if the command fails
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 COMMAND..." >&2; exit 2; }
root=$(cd "$(dirname "$0")/../.." && pwd)

if [ $$ != 1 ] || [ "$1" != --inside ]; then
    trap 'rm -rf "$scratch"' EXIT
    # unshare ignores TERM while it waits. Killing it ends the namespace.
    trap 'kill -KILL $!; wait; exit 130' INT TERM HUP
    # On a busy machine Ray can miss start-up deadlines that cannot be set.
    for _ in 1 2 3; do
        # Short, because Ray keeps Unix sockets below it.
        scratch=$(mktemp -d /tmp/ray.XXXX)
        status=0
        unshare -n -p -f --mount-proc --kill-child bash "$0" --inside "$scratch" "$@" <&0 &
        wait $! || status=$?
        [ ! -e "$scratch/started" ] || break
        rm -rf "$scratch"
    done
    exit $status
fi

scratch=$2
shift 2
bin=${JAXTRAIN_TEST_RAY_BIN:-$root/.venv/bin}
# As `ip link set lo up`, which a bare machine lacks.
"$bin/python" -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))'

export HOME=$scratch/home RAY_TMPDIR=$scratch
mkdir "$HOME"
echo '{}' > "$HOME/ray_bootstrap_config.yaml"
unset RAY_ADDRESS RAY_API_SERVER_ADDRESS RAY_AUTH_TOKEN RAY_AUTH_TOKEN_PATH RAY_JOB_HEADERS
unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
# Each of the dozen processes of a job would compile Ray again.
unset PYTHONDONTWRITEBYTECODE
# Ray would run its workers at a low priority, which starves them on a busy machine.
export RAY_worker_niceness=0 RAY_worker_register_timeout_seconds=300 RAY_agent_register_timeout_ms=300000
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_AUTH_MODE=${JAXTRAIN_TEST_RAY_AUTH:-disabled}
if [ "$RAY_AUTH_MODE" = token ]; then
    mkdir "$HOME/.ray"
    "$bin/python" -c 'import secrets; print(secrets.token_hex(32), end="")' > "$HOME/.ray/auth_token"
fi

# shellcheck disable=SC2086
(cd "$scratch" && PATH=$bin:$PATH ray start --head --node-ip-address=127.0.0.1 --dashboard-host=127.0.0.1 \
    --num-cpus="${JAXTRAIN_TEST_RAY_CPUS:-2}" --object-store-memory=500000000 --disable-usage-stats \
    ${JAXTRAIN_TEST_RAY_FLAGS:-}) > "$scratch/start.log" 2>&1 < /dev/null || { cat "$scratch/start.log" >&2; exit 1; }
touch "$scratch/started"
export JAXTRAIN_TEST_RAY_ADDRESS=http://127.0.0.1:8265

status=0
"$@" || status=$?
if [ $status != 0 ] && [ -n "${JAXTRAIN_TEST_RAY_LOGS:-}" ]; then
    mkdir -p "$JAXTRAIN_TEST_RAY_LOGS"
    cp -r "$scratch"/ray/session_latest/logs/. "$JAXTRAIN_TEST_RAY_LOGS"
fi
exit $status
