"""The first code on a host, given to `python -c`: it gets the runner there, and starts the relay.

Any Python 3 must be able to read this, and say that it is too old.
"""

import os
import sys

GREETING = "jaxtrain-relay"
TOO_OLD = 95
BAD_WORKDIR = 94


def _private_root(workdir: str) -> str:
    """Others may use the same `--workdir`, and must not be able to read or plant anything."""
    import getpass

    root = os.path.join(workdir, "jaxtrain-" + getpass.getuser()) if workdir else "~/.jaxtrain"
    root = os.path.abspath(os.path.expanduser(root))
    os.makedirs(root, 0o700, exist_ok=True)
    if {os.lstat(root).st_uid, os.stat(root).st_uid} != {os.getuid()}:
        raise PermissionError(root + " belongs to another user")
    os.chmod(root, 0o700)
    return root


def is_whole(runtime: str) -> bool:
    """Its name ends in the number of its files. Scratch disks are purged file by file."""
    found = sum(name.endswith(".py") for _, _, names in os.walk(runtime) for name in names)
    return runtime.endswith("-" + str(found))


def _receive_runtime(folder: str) -> None:
    """File by file, since a host with the same disk may be at it too."""
    import io
    import zipfile

    archive = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
    for name in archive.namelist():
        path, draft = os.path.join(folder, name), os.path.join(folder, ".draft-" + os.urandom(6).hex())
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb") as file:
            file.write(archive.read(name))
        os.rename(draft, path)


def main(workdir: str, release: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.stderr.write("It is Python " + sys.version.split()[0] + ".\n")
        sys.exit(TOO_OLD)
    sys.stdout.flush()
    answers = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    try:
        os.chdir(_private_root(workdir))
        runtime = os.path.abspath(os.path.join("runtimes", release))
        there = is_whole(runtime)
        answers.write(f"\n{GREETING} {'has' if there else 'lacks'}\n".encode())
        answers.flush()
        if not there:
            _receive_runtime(runtime)
    except OSError as error:
        sys.stderr.write(f"{error}\n")
        sys.exit(BAD_WORKDIR)
    sys.path.insert(0, runtime)
    from jaxtrain_nb.node.hosts.machine.relay import HostRelay

    HostRelay(runtime, is_whole, answers).serve(sys.stdin.buffer)


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)  # A file in the home folder must not stand in for a module.
    main(*sys.argv[1:])
