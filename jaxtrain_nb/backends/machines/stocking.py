"""Puts the packages that a job needs into its hosts' caches before it starts, or refuses the job."""

from collections.abc import Iterable
from pathlib import Path

from ...node.hosts.machine import relay
from ...protocol import blobs
from ...protocol.errors import SubmitError
from ...protocol.packages import Needs
from ...protocol.records import Blob, Lacks
from ...protocol.typed import from_json
from ..base import Launch
from ..relay import files
from ..relay.link import RelayHost, ask
from .host import Host

_AT_ONCE = 2


def is_needed(launch: Launch) -> bool:
    """What `--pip` or a `PYTHONPATH` would add is known only once the ranks run, and they ask then."""
    has_more = bool(launch.options.pip) or "PYTHONPATH" in launch.options.env
    return not has_more and bool(Needs.read(launch.bundle).modules)


def stock(launch: Launch, hosts: Iterable[Host]) -> None:
    needs = Needs.read(launch.bundle)
    lacking = _survey(needs, dict.fromkeys(hosts))
    if len(lacking) > _AT_ONCE:  # They may well share one disk, which the first then fills for all.
        first, *others = lacking
        _stock(needs, {first: lacking[first]})
        lacking = _survey(needs, others)
    if lacking:
        _stock(needs, lacking)


def _survey(needs: Needs, hosts: Iterable[Host]) -> dict[Host, Lacks]:
    asked = {host: ask(host, "survey", needs) for host in hosts}
    return {
        host: from_json(Lacks, found) for host, answer in asked.items() if (found := answer.result().value)
    }


def _stock(needs: Needs, lacking: dict[Host, Lacks]) -> None:
    from ...capture.packages import choosing

    alike = {lacks.key: lacks for lacks in lacking.values()}
    supplies = {key: choosing.supply(needs, lacks) for key, lacks in alike.items()}
    wanted: dict[tuple[str, Path], list[RelayHost]] = {}
    for host, lacks in lacking.items():
        supply, zips = supplies[lacks.key]
        if supply.is_fatal:
            raise SubmitError(f"{host.python} on {host} {supply.problem}")
        for digest in zips.keys() - set(lacks.cached):
            wanted.setdefault((digest, zips[digest]), []).append(host)
    sent = ((Blob("", path.stat().st_size, digest), path, hosts) for (digest, path), hosts in wanted.items())
    files.put(relay.STORE, ((blob, blobs.read_file(path), hosts) for blob, path, hosts in sent))
    for answer in [ask(host, "stock", supplies[lacks.key][0]) for host, lacks in lacking.items()]:
        answer.result()
