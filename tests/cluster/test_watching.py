"""A job is watched through everything that can go wrong with watching. Each test leaves it sound."""

import itertools
import re
import subprocess
from collections import Counter
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.kubernetes import JOB
from jaxtrain_nb.backends.pods.cluster import ApiError, Cluster
from jaxtrain_nb.backends.pods.watching import log_reader, watcher
from jaxtrain_nb.backends.pods.watching.monitor import JobMonitor

from ..waiting import wait_for_line, wait_until
from . import programs
from .proxy import Proxy
from .site import SHIPPED_RULES


class Watched:
    def __init__(self, site, start, volume):
        server = urlsplit(site.admin.server)
        self.proxy = Proxy(server.hostname, server.port or 443)
        self.user = site.user(SHIPPED_RULES, **{"server": self.proxy.url, "tls-server-name": server.hostname})
        anchor = site.create("secrets", self.user)["metadata"]
        bound = {"kind": "Secret", "apiVersion": "v1", "name": anchor["name"], "uid": anchor["uid"]}
        site.token_file(self.user).write_text(site.token(self.user, boundObjectRef=bound))
        self.folder = volume[0] / self.user
        self.folder.mkdir()
        self.job = start(programs.chatter, (str(self.folder),), context=self.user, volume=[volume[1]])
        self._rounds = itertools.count()
        self.expected = []

    def order(self, text):
        number = next(self._rounds)
        (self.folder / "next").write_text(text)
        (self.folder / "next").rename(self.folder / str(number))
        return number

    def talk(self, lines=20):
        """Have the job print, and wait until all of it has arrived, once each."""
        number = self.order(str(lines))
        self.expected += [f"round {number} line {line}" for line in range(lines)]
        wait_for_line(self.job, f"{self.expected[-1]} ")
        assert [line.rpartition(" ")[0] for line in self.job.logs()] == self.expected


@contextmanager
def watching(site, start, volume):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_reader, "SILENCE_SECONDS", 3)
        patch.setattr(watcher, "WATCH_SECONDS", 3)
        made = Watched(site, start, volume)
        made.talk()
        yield made
        made.proxy.close()


@pytest.fixture(scope="module")
def watched(site, start, volume):
    with watching(site, start, volume) as made:
        yield made


@pytest.fixture
def to_the_end(site, start, volume):
    with watching(site, start, volume) as made:
        yield made


def test_a_viewer_whose_watch_is_behind_takes_no_pod_for_deleted(watched, monkeypatch):
    """A kernel, the Jupyter server and a session's guard each have a watch, and share one journal."""
    pipe = watched.job.feed.pipe
    monkeypatch.setattr(watcher.Watcher, "start", watcher.Watcher.refresh_workload)  # No pod has come.
    late = JobMonitor(pipe.workloads.cluster, JOB, pipe.journal, pipe.history())
    with pipe.journal.lock():
        late.sync()
    late.watcher.close()
    monkeypatch.undo()
    assert watched.job.state().failures == []
    watched.talk()


def test_a_cut_connection(watched):
    watched.proxy.cut()
    watched.talk()


def test_a_silent_stream(watched):
    watched.proxy.silence()
    watched.talk()


def test_an_api_server_restart(watched, own_cluster):
    subprocess.run([own_cluster, "restart-api"], check=True)
    watched.talk()
    wait_until(lambda: watched.job.state() and not watched.job.feed.problem)


def test_an_expired_token(site, watched):
    site.admin.delete(site.admin.path("secrets", watched.user))
    watched.proxy.cut()
    wait_until(
        lambda: watched.job.state() and "does not accept your credentials" in str(watched.job.feed.problem)
    )
    site.token_file(watched.user).write_text(site.token(watched.user))
    watched.talk()
    wait_until(lambda: watched.job.state() and not watched.job.feed.problem)


def test_a_version_that_the_server_has_forgotten(site, watched, monkeypatch):
    following = watcher.Watcher(site.admin, JOB, watched.job.record.id)
    listings, list_pods = [], following._list_pods

    def first_from_long_ago():
        listings.append(list_pods() if listings else "1")
        return listings[-1]

    monkeypatch.setattr(following, "_list_pods", first_from_long_ago)
    with site.admin.open("GET", site.admin.path("pods"), {"watch": "true", "resourceVersion": "1"}) as stream:
        assert b'"code":410' in stream.readline()
    following.start()
    wait_until(lambda: len(listings) > 1 and following.pods)
    following.close()


def test_log_rotation_loses_nothing_live_and_shows_as_a_gap_later(site, to_the_end, request):
    watched = to_the_end
    pod = site.pod(watched.job, 0)
    for _ in range(11):
        watched.talk(500)  # Each is in the log twice: as text, and in a record.

    def rotated():
        try:
            return "round 0 line 0 " not in site.log(pod)
        except ApiError:
            return False

    wait_until(rotated)
    watched.talk()
    rounds = watched.order("end")
    assert watched.job.result() == rounds

    request.getfixturevalue("empty_home")
    late = jt.attach(watched.job.name, **site.options("kubernetes"))
    assert late.result() == rounds
    gap, *lines = late.logs()
    assert re.search(r"lost", gap)
    assert [line.rpartition(" ")[0] for line in lines[1:]] == watched.expected[1 - len(lines) :]


def test_a_session_loses_nothing_to_cut_connections_or_to_its_logs_rotation(site, watched):
    session = jt.session("cut-off", **site.options("kubernetes", watched.user))
    assert session.submit(programs.speak).result() == 0
    ranks = jt.attach("cut-off")
    watched.proxy.cut()
    cell = session.submit(programs.flood, (6000,))
    wait_for_line(cell, "0 x")
    watched.proxy.cut()

    def rotated():
        with suppress(ApiError):
            return "from a cell" not in site.log(site.pod(ranks, 0))

    wait_until(rotated)
    assert cell.result() == 6000
    assert [int(line.split()[0]) for line in cell.logs()] == list(range(6000))
    assert list(session.submit(programs.speak).wait().logs()) == ["from a cell"]
    ranks.delete()


def test_the_requests_for_status_do_not_grow_with_the_pods(site, start, monkeypatch):
    requests, open_request = [], Cluster.open

    def counted(cluster, method, path, query, *arguments, **keywords):
        if cluster is not site.admin:
            requests.append((path.rpartition("/")[2], "watch" in query, f"{path} {query}"))
        return open_request(cluster, method, path, query, *arguments, **keywords)

    monkeypatch.setattr(Cluster, "open", counted)
    monkeypatch.setattr(watcher, "WATCH_SECONDS", 600)
    counts = []
    for nodes in (1, 12):
        job = start(programs.rank, nodes=nodes, memory="900Ti")
        ranks = "Rank 0" if nodes == 1 else "Ranks 0-11"
        wait_until(lambda job=job, ranks=ranks: (job.state().waiting or "").startswith(f"{ranks} cannot"))
        counts.append(
            Counter(
                (what.replace(job.record.id, "job"), watch)
                for what, watch, text in requests
                if job.record.id in text
            )
        )
    assert counts[0] == counts[1]
    assert counts[0]["pods", True], "the requests were counted"
