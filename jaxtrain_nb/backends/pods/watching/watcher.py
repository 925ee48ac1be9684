"""A live picture of one workload and its pods, from two watches however many pods there are."""

import json
import threading
import time
from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any

from ..cluster import ApiError, Cluster, Json, lines_of
from ..workloads import Pod, WorkloadKind, tolerations_of

# The server ends each watch after this long, so one that is quiet for longer is dead.
WATCH_SECONDS = 20
_POLL_SECONDS = 2.0
_UNUSED_SECONDS = 60.0


class Watcher:
    """Keeps one workload and its pods up to date, on threads of its own.

    Its threads end when it is closed, or has not been `touch`ed for a minute.

    Attributes:
        pods: By uid; those that exist now.
        departed: The last that was seen of those that no longer do.
        workload: Its metadata and status; of its spec, `suspend`, a TrainJob's `tolerations`, and whether
            it `restarts` containers in place. Empty if this user may not read it, and None if it is gone.
        warnings: The Warning events about it or its pods, while `wants_warnings` is set.
    """

    def __init__(self, cluster: Cluster, kind: WorkloadKind, name: str) -> None:
        self._cluster = cluster
        self._kind = kind
        self._name = name
        self._collection = cluster.path(kind.plural, api=kind.api)
        self._selector = {"labelSelector": kind.selector.format(name=name)}
        self.pods: dict[str, Pod] = {}
        self.departed: dict[str, Pod] = {}
        self._gone_unseen: set[str] = set()
        self.workload: Json | None = {}
        self.warnings: list[Json] = []
        self.wants_warnings = False
        self.problems: dict[str, ApiError] = {}
        self.version = 0
        self._news = threading.Condition()
        self._heard = threading.local()
        self._closed = threading.Event()
        self._responses: set[Any] = set()
        self._used = time.monotonic()

    def start(self) -> None:
        """Take the first picture, and keep it fresh."""
        self.refresh_workload()
        version = self._list_pods()
        pods = self._cluster.path("pods")
        self.spawn(self._follow, pods, self._selector, self._list_pods, self._on_pod, version)
        if self.workload:
            by_name = {"fieldSelector": f"metadata.name={self._name}"}
            version = self.workload["metadata"]["resourceVersion"]
            self.spawn(
                self._follow, self._collection, by_name, self.refresh_workload, self._on_workload, version
            )
        self.spawn(self._poll_warnings)

    def spawn(self, work: Callable[..., None], *arguments: Any) -> None:
        threading.Thread(target=work, args=arguments, name="jaxtrain-pods", daemon=True).start()

    def touch(self) -> None:
        self._used = time.monotonic()

    def announce(self) -> None:
        """There is something new to look at."""
        with self._news:
            self.version += 1
            self._news.notify_all()

    def await_news(self, seconds: float) -> None:
        """Returns at once if there has been any since this thread last returned from here."""
        with self._news:
            self._news.wait_for(lambda: self.version != getattr(self._heard, "version", None), seconds)
            self._heard.version = self.version

    def rest(self, seconds: float) -> bool:
        """Sleep. Returns whether to carry on."""
        if time.monotonic() > self._used + _UNUSED_SECONDS:
            self.close()
        return not self._closed.wait(seconds)

    def close(self) -> None:
        self._closed.set()
        for response in list(self._responses):
            with suppress(AttributeError, OSError, RuntimeError, ValueError):  # It has ended already.
                response.shutdown()

    def stream(self, path: str, query: Json, silence: float, take: Callable[[list[bytes]], bool]) -> None:
        """Feed `take` with batches of lines until the stream ends, or it returns False."""
        with self._cluster.open("GET", path, query, silence=silence) as response:
            self.problems.pop(path, None)
            self._responses.add(response)
            try:
                for lines in lines_of(response):
                    if not (self.rest(0) and take(lines)):
                        return
            finally:
                self._responses.discard(response)

    def refresh_workload(self) -> str:
        """Read it now. Returns the version to watch from; an empty one is "the present"."""
        try:
            found = self._cluster.find(f"{self._collection}/{self._name}")
        except ApiError as error:
            if error.status != 403:
                raise
            return ""
        self._on_workload("MODIFIED" if found else "DELETED", found or {})
        return ""

    def is_behind(self, uids: Set[str]) -> bool:
        """Whether any of these pods exists, and the watch has yet to show it.

        The server is asked, since a pod that was never seen here may also have come and gone.
        """
        unseen = uids - self.pods.keys() - self.departed.keys() - self._gone_unseen
        if not unseen:
            return False
        listed = self._cluster.get(self._cluster.path("pods"), **self._selector)
        existing = unseen & {each["metadata"]["uid"] for each in listed["items"] or ()}
        self._gone_unseen |= unseen - existing
        return bool(existing)

    def _on_workload(self, change: str, found: Json) -> None:
        if change == "DELETED" or found["metadata"].get("deletionTimestamp"):
            self.workload = None
        elif not self.workload or found["metadata"]["generation"] >= self.workload["metadata"]["generation"]:
            spec = {
                "suspend": found["spec"].get("suspend", False),
                "tolerations": tolerations_of(found),
                "restarts": self._kind.restarts_in(found),
            }
            self.workload = {**found, "spec": spec}
        self.announce()

    def _list_pods(self) -> str:
        listed = self._cluster.get(self._cluster.path("pods"), **self._selector)
        pods = {pod.uid: pod for pod in map(Pod.from_json, listed["items"] or ())}
        self.departed = {**self.departed, **{uid: pod for uid, pod in self.pods.items() if uid not in pods}}
        self.pods = pods
        self.announce()
        return str(listed["metadata"]["resourceVersion"])

    def _on_pod(self, change: str, found: Json) -> None:
        # Replaced, never changed, so that other threads can go through them.
        pod = Pod.from_json(found)
        if change == "DELETED":
            self.departed = {**self.departed, pod.uid: pod}
            self.pods = {uid: each for uid, each in self.pods.items() if uid != pod.uid}
        else:
            self.pods = {**self.pods, pod.uid: pod}
        self.announce()

    def _follow(
        self,
        path: str,
        query: Json,
        relist: Callable[[], str],
        apply: Callable[[str, Json], None],
        first: str,
    ) -> None:
        version: str | None = first

        def take(lines: list[bytes]) -> bool:
            nonlocal version
            for event in map(json.loads, filter(None, lines)):
                if event["type"] == "ERROR":  # Usually 410: the server no longer remembers that version.
                    version = None
                    return False
                if event["type"] != "BOOKMARK":
                    apply(event["type"], event["object"])
                version = event["object"]["metadata"]["resourceVersion"]
            return True

        pause = 0.0
        while self.rest(pause):
            try:
                version = relist() if version is None else version
                self.problems.pop(path, None)
                watch = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
                self.stream(path, {**query, **watch, "resourceVersion": version}, WATCH_SECONDS + 5, take)
                pause = 0.1
            except ValueError:  # An event was cut short, so all is listed again.
                version, pause = None, _POLL_SECONDS
            except ApiError as error:
                # Only a failed listing is a problem. A user who may list but not watch is polled for.
                if version is None:
                    self.problems[path] = error
                version, pause = None, _POLL_SECONDS if error.status == 403 else min(2 * pause + 0.1, 5)

    def _poll_warnings(self) -> None:
        while self.rest(_POLL_SECONDS):
            if self.wants_warnings:
                with suppress(ApiError):  # Events only explain a wait.
                    events = self._cluster.get(self._cluster.path("events"), fieldSelector="type=Warning")
                    ours = [
                        event
                        for event in events["items"] or ()
                        if f"{event['involvedObject'].get('name')}-".startswith(f"{self._name}-")
                    ]
                    self.warnings = sorted(ours, key=lambda event: event.get("lastTimestamp") or "")
                    self.announce()
