"""Puts the packages that a job needs into its hosts' caches before it starts, or refuses the job."""

from collections.abc import Iterable

from ...node.hosts.machine import relay
from ...protocol import blobs
from ...protocol.errors import SubmitError
from ...protocol.packages import Lacks, Needs
from ...protocol.records import Blob
from ...protocol.typed import from_json
from ..base import Launch
from ..relay import files
from ..relay.link import ask, call
from .host import Host


def is_needed(launch: Launch) -> bool:
    """What `--pip` or a `PYTHONPATH` would add is known only once the ranks run, and they ask then."""
    has_more = bool(launch.options.pip) or "PYTHONPATH" in launch.options.env
    return not has_more and bool(Needs.read(launch.bundle).modules)


def stock(launch: Launch, hosts: Iterable[Host]) -> None:
    needs = Needs.read(launch.bundle)
    surveys = {host: ask(host, "survey", needs) for host in dict.fromkeys(hosts)}
    for host in [host for host, answer in surveys.items() if answer.result().value]:
        # It may share its disk with one that has just been stocked.
        if found := call(host, "survey", needs):
            _stock_one(host, needs, from_json(Lacks, found))


def _stock_one(host: Host, needs: Needs, lacks: Lacks) -> None:
    from ...capture.packages import choosing

    supply, zips = choosing.supply(needs, lacks)
    if supply.is_fatal:
        raise SubmitError(f"{host.python} on {host} {supply.problem}")
    wanted = {digest: path for digest, path in zips.items() if digest not in lacks.cached}
    sent = ((Blob("", path.stat().st_size, digest), path) for digest, path in wanted.items())
    files.put(relay.STORE, ((blob, blobs.read_file(path), [host]) for blob, path in sent))
    call(host, "stock", supply)
