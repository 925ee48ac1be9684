"""Ends every process that the user's code started, and explains how a worker died."""

import ctypes
import os
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_SIGNAL_MEANINGS = {
    signal.SIGSEGV: "a segmentation fault in native code",
    signal.SIGABRT: "native code aborted; see its last log lines",
    signal.SIGKILL: "sent by someone, or by the system for want of memory",
}


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent exits, so that none can slip away."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_all(group: int) -> None:
    """Kill and reap a process group's leader, its members and all our other descendants."""
    if sys.platform != "linux":  # No orphan comes to us, so they must be found while their parents live.
        for pid in _descendants(group):
            _kill(pid)
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):  # It has ended already.
            kill(group, signal.SIGKILL)
    with suppress(ChildProcessError):  # It has been reaped already.
        os.waitpid(group, 0)
    with suppress(ChildProcessError):  # No child is left.
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            killed = [pid for pid in _children() if _kill(pid)]
            if not killed:
                return
            os.waitpid(killed[0], 0)


def kill_orphans() -> None:
    """Kill and reap all our children, with their descendants."""
    while orphans := [pid for pid in _children() if _kill(pid)]:
        for pid in orphans:
            os.waitpid(pid, 0)


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _descendants(pid: int) -> list[int]:
    children = defaultdict(list)
    with suppress(OSError):  # Without `ps`, only the process group is ended.
        table = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, check=False)
        for child, parent in map(bytes.split, table.stdout.splitlines()):
            children[int(parent)].append(int(child))
    found = list(children[pid])
    for each in found:
        found += children[each]
    return found


def _children() -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):  # That process has just ended.
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(stat.parent.name))
    return children


def explain_exit(code: int, out_of_memory: bool) -> tuple[str, str]:
    """The cause and message for a worker that ended without an outcome. Signals are negative."""
    if code >= 0:
        return "exit", f"exited with status {code} before its code had finished"
    if code == -signal.SIGKILL and out_of_memory:
        return "memory", "ran out of memory and was killed. Raise --memory, or use smaller batches"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    meaning = next((f" ({words})" for each, words in _SIGNAL_MEANINGS.items() if each == -code), "")
    return "signal", f"was killed by {name}{meaning}"
