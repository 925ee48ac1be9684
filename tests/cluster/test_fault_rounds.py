"""The cluster's share of the random faults: a lost pod, on odd seeds with the notebook's connection cut."""

import os
from urllib.parse import urlsplit

import pytest

from .. import fault_kinds
from ..training import faults, programs
from ..waiting import wait_until
from .proxy import Proxy
from .site import SHIPPED_RULES

pytestmark = pytest.mark.timeout(900)
# One of each kind. Ask for more to search at length, as `scripts/fault_rounds.py` does locally.
ROUNDS = int(os.environ.get("JAXTRAIN_TEST_ROUNDS", "2"))


@pytest.fixture(scope="module")
def expected():
    return faults.undisturbed()


@pytest.fixture(scope="module")
def line(site):
    server = urlsplit(site.admin.server)
    proxy = Proxy(server.hostname, server.port or 443)
    yield proxy, site.user(SHIPPED_RULES, **{"server": proxy.url, "tls-server-name": server.hostname})
    proxy.close()


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_fault_round(site, start, storage, line, expected, seed):
    def lost_pod(job, draw):
        if seed % 2:
            line[0].cut()
        site.admin.send(
            "DELETE", site.admin.path("pods", site.pod(job, draw.randrange(2))), {"gracePeriodSeconds": 1}
        )

    job = start(
        programs.train_until_killed, fault_kinds.ARGUMENTS, context=line[1], nodes=2, retries=1, **storage
    )
    assert fault_kinds.play(job, lost_pod, seed, expected)
    wait_until(lambda: not site.holds_compute(job))
