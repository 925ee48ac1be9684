#!/bin/bash
# Installs Debian's Chromium, unless one is on PATH.
set -euo pipefail
! command -v chromium >/dev/null && ! command -v chromium-browser >/dev/null || exit 0
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "These tests need chromium on PATH. On Debian: sudo apt-get install chromium" >&2
    exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 \
    chromium fonts-dejavu-core >/dev/null
