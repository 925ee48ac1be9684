"""Answers the requests of live views. It knows nothing of HTTP, so a kernel answers them too."""

import base64
import itertools
import json
import re
import threading
import time
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

from ..client import profiles, rerun_command, sweeps
from ..client.catalog import Catalog
from ..history import viewers
from ..history.journal import Cursor, Reader
from ..protocol.typed import from_json, to_json
from .comparison import MOST_JOBS, Comparison
from .ending import Ending
from .job_table import JobTable
from .presenter import Presenter
from .session_dashboard import SessionDashboard, dashboard_of

T = TypeVar("T")
Query = Mapping[str, str]

_MOST_KEPT, _KEPT_SECONDS = 64, 600
_MOST_LINES = 1000
_RECORD_BYTES = 1 << 20
_TABLE_QUERY = ("search", "most", "backend", "namespace")


class BadRequest(ValueError):
    pass


class Routes:
    """The table of requests that views can make.

    Every method may be slow, and may be called from many threads.
    """

    def __init__(self) -> None:
        self.catalog = Catalog()
        self._kept: dict[Hashable, tuple[float, Any]] = {}
        self._lock = threading.Lock()
        self._routes: dict[str, Callable[..., dict[str, Any]]] = {
            "GET jobs": self._table,
            "GET jobs/ID": self._dashboard,
            "GET jobs/ID/log": self._log,
            "GET jobs/ID/records": self._records,
            "GET jobs/ID/source": lambda _, job_id: {"text": self.catalog.job(job_id).source},
            "GET jobs/ID/origin": self._origin,
            "POST jobs/ID/stop": self._stop,
            "POST jobs/ID/stacks": self._stacks,
            "POST jobs/ID/profile": self._profile,
            "POST jobs/ID/detach": self._detach,
            "POST jobs/ID/rerun": self._rerun,
            "POST jobs/ID/variables": self._variables,
            "DELETE jobs/ID": self._delete,
            "GET comparison": self._comparison,
            "GET sweeps/ID": self._sweep,
            "POST sweeps/ID/stop": lambda _, sweep_id: _done(sweeps.find(sweep_id).cancel),
            "DELETE sweeps/ID": lambda _, sweep_id: _done(sweeps.find(sweep_id).delete),
        }

    def answer(self, method: str, path: str, query: Query) -> dict[str, Any]:
        """Raises JobNotFound, BadRequest, or whatever JaxtrainError the backend gives."""
        for route, answer in self._routes.items():
            if match := re.fullmatch(route.replace("ID", r"([\w-]+)"), f"{method} {path}"):
                return answer(query, *match.groups())
        raise BadRequest(f"There is no route {method} {path}.")

    def log_text(self, job_id: str, query: Query) -> Iterator[bytes]:
        """The lines of `job.logs`, in pieces."""
        job, rank = self.catalog.job(job_id), _number(query, "rank")
        if rank is not None and rank >= job.record.nodes:
            raise BadRequest(f"Job {job.name} has no rank {rank}.")
        lines = job.logs(rank)
        return iter(
            lambda: "".join(f"{n}\n" for n in itertools.islice(lines, 5000)).encode(errors="replace"), b""
        )

    def _keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """What was used last stays, so that the next request reads only what is new."""
        with self._lock:
            now = time.monotonic()
            for old in [each for each, (used, _) in self._kept.items() if now - used > _KEPT_SECONDS]:
                del self._kept[old]
            held = self._kept.get(key)
        made: T = held[1] if held else make()
        with self._lock:
            made = self._kept.pop(key, (now, made))[1]
            self._kept[key] = now, made
            for old in list(self._kept)[:-_MOST_KEPT]:
                del self._kept[old]
        return made

    def _present(self, query: Query, key: Hashable, make: Callable[[], Presenter]) -> dict[str, Any]:
        """The parts that are new since `cursor`, or with `saved` the output for a notebook."""
        presenter, cursor = self._keep(key, make), query.get("cursor", "")
        if not cursor and "saved" not in query and (parts := presenter.preview()):
            return presenter.update(parts, cursor, loading=True)
        with presenter.lock:
            presenter.refresh()
            mark, parts = presenter.mark(), presenter.collect()
            if "saved" not in query:
                return presenter.update(parts, cursor)
            if "head" in parts:  # The output may be a pasted copy, under which no cell raises the error.
                parts = {**parts, "head": {**parts["head"], "raises": False}}
            return presenter.output(parts, mark)

    def _table(self, query: Query) -> dict[str, Any]:
        _number(query, "most")
        chosen = {name: query[name] for name in _TABLE_QUERY if query.get(name)}
        return self._present(query, ("table", *chosen.items()), lambda: JobTable(self.catalog.rows, chosen))

    def _dashboard(self, query: Query, job_id: str) -> dict[str, Any]:
        job = self.catalog.job(job_id)
        if not query.get("cursor") and not job.feed.journal.exists():
            raise job.feed.journal.gone()
        try:
            ending = from_json(Ending, json.loads(query.get("ending", "{}")))
        except (ValueError, TypeError):
            raise BadRequest("`ending` is not as a job's output gives it.") from None
        return self._present(query, (job_id, ending), lambda: dashboard_of(job, self.catalog, ending))

    def _comparison(self, query: Query) -> dict[str, Any]:
        ids = tuple(dict.fromkeys(filter(None, query.get("jobs", "").split(","))))
        if not 0 < len(ids) <= MOST_JOBS:
            raise BadRequest(f"1 to {MOST_JOBS} jobs can be compared, and there are {len(ids)}.")
        return self._present(query, ("comparison", ids), lambda: Comparison([*map(self.catalog.job, ids)]))

    def _sweep(self, query: Query, sweep_id: str) -> dict[str, Any]:
        return self._present(query, ("sweep", sweep_id), lambda: Comparison(sweeps.find(sweep_id)))

    def _log(self, query: Query, job_id: str) -> dict[str, Any]:
        from ..history.log_index import LogIndex  # It imports NumPy, which no other route needs.

        index = self._keep(("log", job_id), lambda: LogIndex(self.catalog.job(job_id).feed.journal))
        rank, start, line, count = (_number(query, name) for name in ("rank", "start", "line", "count"))
        count = min(200 if count is None else count, _MOST_LINES)
        return vars(index.page(count, rank, query.get("search", ""), start, line))

    def _records(self, query: Query, job_id: str) -> dict[str, Any]:
        """Up to about a megabyte of the records after `cursor`, each as its line in the journal."""
        feed = self.catalog.job(job_id).feed
        feed.summary()
        reader, lines, size = Reader(feed.journal, _unpacked(query.get("cursor", ""))), [], 0
        for event in reader.read():
            lines.append(event.encode().decode().rstrip())
            # A gap and the record after it are read together.
            if (size := size + len(lines[-1])) > _RECORD_BYTES and event.kind != "gap":
                break
        return {
            "records": lines,
            "cursor": base64.urlsafe_b64encode(zlib.compress(to_json(reader.cursor))).decode(),
        }

    def _origin(self, query: Query, job_id: str) -> dict[str, Any]:
        origin = viewers.origin_of(self.catalog.job(job_id).feed.journal)
        if not origin:
            return {}
        saved = viewers.notebook_with(origin, job_id)
        return {"notebook": saved or origin.notebook, "cell": origin.cell, "is_saved": saved is not None}

    def _rerun(self, query: Query, job_id: str) -> dict[str, Any]:
        record = rerun_command.run(self.catalog.job(job_id).feed.journal).record
        return {"id": record.id, "name": record.name}

    def _variables(self, query: Query, job_id: str) -> dict[str, Any]:
        if not (job := self.catalog.job(job_id)).record.is_session:
            raise BadRequest(f"{job.name} is not a session, so it has no variables to list.")
        return _done(SessionDashboard(job, self.catalog).list_variables)

    def _stop(self, query: Query, job_id: str) -> dict[str, Any]:
        return _done(self.catalog.job(job_id).cancel)

    def _stacks(self, query: Query, job_id: str) -> dict[str, Any]:
        return _done(self.catalog.job(job_id).stacks)

    def _profile(self, query: Query, job_id: str) -> dict[str, Any]:
        job, seconds = self.catalog.job(job_id), query.get("seconds", "")
        if seconds and not re.fullmatch(r"(?=.*[1-9])[0-9]{1,2}(\.[0-9]+)?", seconds):
            raise BadRequest("`seconds` must be a number above 0 and below 100.")
        job.profile(*([float(seconds)] if seconds else []))
        return profiles.last(job.feed.journal) or {}

    def _detach(self, query: Query, job_id: str) -> dict[str, Any]:
        viewers.detach_cells(self.catalog.job(job_id).feed.journal)
        return {}

    def _delete(self, query: Query, job_id: str) -> dict[str, Any]:
        self.catalog.job(job_id).delete()
        with self._lock:
            self._kept.pop(("log", job_id), None)
        return {}


def _done(action: Callable[[], object]) -> dict[str, Any]:
    action()
    return {}


def _number(query: Query, name: str) -> int | None:
    text = query.get(name, "")
    if text and not re.fullmatch(r"[0-9]{1,15}", text):
        raise BadRequest(f"`{name}` must be a whole number, 0 or more.")
    return int(text) if text else None


def _unpacked(text: str) -> Cursor:
    if not text:
        return Cursor()
    try:
        data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), 1 << 22)
        cursor = from_json(Cursor, json.loads(data))
        if all(type(n) is int and n >= 0 for n in [*cursor.offsets.values(), *cursor.next_seq.values()]):
            return cursor
    except (ValueError, TypeError, zlib.error):  # It is refused below.
        pass
    raise BadRequest("`cursor` is not one that this route gave. Leave it out to start again.")
