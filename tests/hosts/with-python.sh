#!/usr/bin/env bash
# Usage: tests/hosts/with-python.sh COMMAND...
#
# As with-hosts.sh, with a Python for the nodes at $HOSTS_PYTHON. It has the libraries of .venv, but
# like a user's hosts it lacks this package. Each node's login script prints a banner.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)

if [ "$1" != --inside ]; then
    libraries=$("$root/.venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    base=$("$root/.venv/bin/python" -c 'import sys; print(sys.base_prefix)')
    HOSTS_KEEP=$libraries:$base exec "$root/tests/hosts/with-hosts.sh" "$0" --inside "$libraries" "$@"
fi

"$root/.venv/bin/python" -m venv --without-pip "$HOSTS_SHARED/python"
# The .pth files of a folder that is added like this are not read, and one of them holds this package.
echo "$2" > "$(echo "$HOSTS_SHARED"/python/lib/*/site-packages)/libraries.pth"
export HOSTS_PYTHON=$HOSTS_SHARED/python/bin/python
unset PYTHONDONTWRITEBYTECODE
export HOME=$HOSTS_SHARED/home
mkdir "$HOME"
echo 'echo Welcome; echo "to $(hostname)" >&2; printf ready:' > "$HOME/.profile"
for node in node1 node2; do
    ssh -F "$HOSTS_SSH_CONFIG" $node 'tee ~/.bashrc > ~/.profile' < "$HOME/.profile" &
done
wait
shift 2
exec "$@"
