"""One job's dashboard."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from ..client import profiles
from ..client.job import Job
from ..client.listing import is_kept
from ..history import viewers
from ..history.glance import glance
from ..history.state import JobState
from ..protocol.errors import JaxtrainError
from . import curves, job_html, log_tail, pictures, snapshot
from .ending import NOTHING, Ending
from .presenter import Address, Parts, Presenter

_LARGEST_IMAGE = 300_000
_PATIENCE = 1.0


class Dashboard(Presenter):
    """Presents one job's status, charts and logs.

    `find` gives the job that has an id.
    """

    def __init__(self, job: Job, find: Callable[[str], Job], ending: Ending = NOTHING) -> None:
        super().__init__(Address(f"jobs/{job.id}", {}))
        self.job = job
        self.set_ending(ending)
        self._refreshed = False
        self._lost = ""
        self._charts: tuple[int, list[curves.Chart]] = (0, [])
        self._images: dict[str, str | None] = {}
        self._saved_images = job_html.SavedImages()
        self._earlier: list[Job] = []
        origin = viewers.origin_of(job.feed.journal)
        for earlier in origin.earlier if origin else ():
            with suppress(JaxtrainError):  # That job has been deleted.
                self._earlier.append(find(earlier))

    def set_ending(self, ending: Ending) -> None:
        self._ending = ending
        query = {} if ending == NOTHING else {"ending": json.dumps(asdict(ending))}
        self.address = Address(self.address.path, query)

    def preview(self) -> Parts | None:
        if self._refreshed or not self.job.feed.journal.exists():
            return None
        return {"head": snapshot.brief_head(self.job.record, **glance(self.job.feed.journal))}

    def refresh(self) -> None:
        try:
            self.job.feed.refresh(_PATIENCE)
            self._lost = ""
        except (JaxtrainError, OSError) as error:
            self._lost = str(error)
        self.look_at_earlier_jobs()
        self._refreshed = True

    def look_at_earlier_jobs(self) -> None:
        self._earlier = [job for job in self._earlier if _is_unfinished(job)]

    def mark(self) -> str:
        with self.job.feed.lock:
            state = self.job.feed.state
            facts = (
                self._status(state),
                state.attempt,
                bool(state.stall),
                state.step is None,
                len(self._earlier),
            )
            return " ".join(map(str, facts))

    def _status(self, state: JobState) -> str:
        if not self.job.feed.journal.exists():
            return "deleted"
        return "unknown" if self._lost and not state.status.finished else state.status.value

    def collect(self) -> Parts:
        feed = self.job.feed
        with feed.lock:
            state = feed.state
            head, ranks, status = snapshot.head(state), snapshot.ranks(state), self._status(state)
            is_cut_off = status != head["status"] and not head["finished"]
            if is_cut_off:  # What its last records say of the present is no longer true.
                head |= {"finished": True, "waiting": None, "pace": head["pace"][:1], "elapsed": ""}
                phase = "unknown" if status == "unknown" else "stopped"
                ranks = [{**rank, "phase": phase, "usage": []} for rank in ranks]
            head |= {
                "status": status,
                "blocking": viewers.is_awaited(feed.journal),
                "raises": self._ending.raises,
                "can_rerun": state.status.finished and status != "deleted" and is_kept(feed.journal),
            }
            self.resting = head["finished"]
            self.over = self.resting and status != "unknown" and not self._earlier
            if state.reports != self._charts[0]:
                self._charts = state.reports, curves.job_charts(state)
            unreachable = f"Cannot reach the backend, still trying: {feed.problem}" if feed.problem else ""
            problems = [] if not feed.journal.exists() else [self._lost, unreachable]
            notices = snapshot.notices(state, problems, self._ending)
            if is_cut_off:
                notices = [notice for notice in notices if notice["kind"] != "stall"]
            if status == "deleted":
                notices.insert(0, {"kind": "warning", "text": str(feed.journal.gone())})
            return {
                "head": head,
                "notices": [*notices, *(snapshot.earlier_job(job.record) for job in self._earlier[:5])],
                "value": snapshot.last_value(state),
                "failures": snapshot.failures(state),
                "ranks": ranks,
                "charts": self._charts[1],
                "log": log_tail.part(state),
                "stacks": snapshot.stacks(state),
                "profile": profiles.last(feed.journal),
                "details": snapshot.details(state),
                **self._image_parts(state),
            }

    def _image_parts(self, state: JobState) -> Parts:
        """Each image is a part of its own, so that it is sent once."""
        events = {f"image {pictures.key(event)}": event for event in state.displays}
        new = [name for name in events if name not in self._images]
        # One at a time, for a job that draws at every step.
        for name in new if self.resting else new[-1:]:
            self._images[name] = pictures.data_url(events[name], _LARGEST_IMAGE)
        self._images = {name: self._images[name] for name in events if name in self._images}
        return {name: {"rank": events[name].rank, "url": url} for name, url in self._images.items()}

    def static_view(self, parts: Parts) -> tuple[str, str]:
        with self.job.feed.lock:
            displays = list(self.job.feed.state.displays)
        return job_html.render(parts, self._saved_images.html(displays))


def _is_unfinished(job: Job) -> bool:
    with suppress(JaxtrainError, OSError):  # A job that cannot be asked is not pointed out.
        return not job.feed.refresh(_PATIENCE).status.finished
    return False
