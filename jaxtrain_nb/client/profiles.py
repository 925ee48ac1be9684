"""`job.profile()`: asks every rank for a trace, and says what the answers add up to."""

import html
import math
import os
import shlex
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..history.job_files import JobFile
from ..history.journal import Journal, Reader
from ..history.numbering import node_of
from ..history.state import JobState
from ..protocol import requests
from ..protocol.errors import BackendError, JaxtrainError
from ..protocol.records import Metrics, Profiled, Status
from ..protocol.wording import duration_text, name_ranks, plural, table
from .feed import Feed

KINDS = {"compute": "compute", "waiting": "waiting for peers", "input": "input", "compiling": "compiling"}
_COLOURS = {"compute": "#0072b2", "waiting": "#999999", "input": "#e69f00", "compiling": "#cc79a7"}
_LONGEST = 120
# For the ranks to write and read their traces.
_PATIENCE = 120.0
# A share of the time that is worth a word.
_NOTABLE = 0.15
_MOST_ROWS = 32


@dataclass(frozen=True)
class _LastProfile(JobFile):
    """What the dashboard shows of a job's last profile."""

    FILE = "profile.json"

    verdict: str
    ranks: dict[int, dict[str, float]]
    folder: str


@dataclass(frozen=True, repr=False)
class Profile:
    """Where each rank's time went.

    Attributes:
        ranks: For each rank, the shares of `compute`, `waiting`, `input` and `compiling`, which add up to 1.
            Input is all the time in which the devices were idle while Python ran.
        lines: For each rank, the line of the user's code where most of its input time went.
        folder: For `xprof --logdir`.
        files: Each rank's traces there. Perfetto opens those that end in `.trace.json.gz`.
        paced_by: A function that the ranks call again and again.
        paces: How often each rank called it.
    """

    job: str
    seconds: float
    ranks: dict[int, dict[str, float]]
    lines: dict[int, str]
    folder: Path
    files: list[Path]
    problems: list[str]
    paced_by: str = ""
    paces: dict[int, int] = field(default_factory=dict)

    @property
    def slow_rank(self) -> int | None:
        """The rank that the others wait for, or else one that falls far behind. None if they keep pace."""
        awaited = self._awaited()
        return self._laggard() if awaited is None else awaited

    def _laggard(self) -> int | None:
        """Ranks that wait for each other keep one pace, whatever else some of them call."""
        if len(self.paces) < 2 or any(shares["waiting"] > _NOTABLE for shares in self.ranks.values()):
            return None
        last = min(self.paces, key=self.paces.__getitem__)
        # The profile's ends may have cut off a call.
        return last if self._usual_pace(last) > 2 * (self.paces[last] + 1) else None

    def _usual_pace(self, but: int) -> int:
        return statistics.median_low(pace for rank, pace in self.paces.items() if rank != but)

    def _awaited(self) -> int | None:
        waits = {rank: shares["waiting"] for rank, shares in self.ranks.items()}
        least = min(waits, key=waits.__getitem__)
        others = [wait for rank, wait in waits.items() if rank != least]
        return least if others and statistics.median(others) - waits[least] > _NOTABLE else None

    @property
    def verdict(self) -> str:
        slow = self.slow_rank
        ranks = list(self.ranks) if slow is None else [slow]
        shares = {kind: statistics.mean(self.ranks[rank][kind] for rank in ranks) for kind in KINDS}
        causes = [kind for kind in KINDS if kind != "compute" and (slow is None or kind != "waiting")]
        kind = max(causes, key=shares.__getitem__)
        kind = kind if shares[kind] > _NOTABLE else "compute"
        line = self.lines[max(ranks, key=lambda rank: self.ranks[rank]["input"])]
        goes = {
            "compute": "computing",
            "waiting": "exchanging data between ranks. Larger batches make fewer exchanges",
            "input": f"input, with the devices idle{f', mostly at {line}' if line else ''}",
            "compiling": "compiling. If that lasts, an argument's shape or a static value keeps changing",
        }[kind]
        if slow is None:
            return f"{shares[kind]:.0%} of the time goes to {goes}."
        if self._awaited() is None:
            evidence = (
                f"it called `{self.paced_by}` {plural(self.paces[slow], 'time')}, "
                f"and the others {plural(self._usual_pace(slow), 'time')}"
            )
        else:
            waited = statistics.median(each["waiting"] for rank, each in self.ranks.items() if rank != slow)
            evidence = f"the others spend {waited:.0%} of their time waiting"
        return f"Rank {slow} is the slow one: {evidence}. {shares[kind]:.0%} of its own time goes to {goes}."

    def __repr__(self) -> str:
        rows = [[str(rank), *(f"{self.ranks[rank][kind]:.0%}" for kind in KINDS)] for rank in self._shown()]
        return "\n".join(
            [self._title(), table([["rank", *KINDS.values()], *rows]), self.verdict, *self._notes()]
        )

    def _repr_html_(self) -> str:
        def row(rank: int) -> str:
            parts = "".join(_bar(kind, self.ranks[rank][kind]) for kind in KINDS)
            label = f'<div style="width:5em;flex:none">rank {rank}</div>'
            bar = f'<div style="display:flex;flex:1">{parts}</div>'
            return f'<div style="display:flex;margin:2px 0">{label}{bar}</div>'

        legend = " ".join(
            f'<span style="color:{_COLOURS[kind]};margin-left:1em">&#9632;</span> {words}'
            for kind, words in KINDS.items()
        )
        bars = "".join(map(row, self._shown()))
        notes = "".join(f'<div style="overflow-wrap:anywhere">{html.escape(n)}</div>' for n in self._notes())
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:760px;line-height:1.6">'
            f"<div><b>{html.escape(self._title())}</b></div><div>{html.escape(self.verdict)}</div>"
            f'{bars}<div style="margin-left:4em">{legend}</div>{notes}</div>'
        )

    def _title(self) -> str:
        return f"Profile of {self.job}, over {duration_text(self.seconds)}"

    def _shown(self) -> list[int]:
        return sorted(sorted(self.ranks, key=lambda rank: self.ranks[rank]["waiting"])[:_MOST_ROWS])

    def _notes(self) -> list[str]:
        more = len(self.ranks) - _MOST_ROWS
        notes = [f"{more} more ranks, which wait longer, are in profile.ranks."] if more > 0 else []
        if self.files:
            notes.append(f"For Perfetto: {self.files[0].parent / 'rank-N.trace.json.gz'}")
            notes.append(f"For XProf: xprof --logdir {shlex.quote(str(self.folder))}")
        return [*self.problems, *notes]


def _bar(kind: str, share: float) -> str:
    return (
        f'<div title="{KINDS[kind]}: {share:.0%}" style="width:{100 * share:.2f}%;'
        f"background:{_COLOURS[kind]};"
        f'color:{"white" if kind == "compute" else "black"};text-align:center;overflow:hidden">'
        f"{f'{share:.0%}' if share >= 0.06 else ''}</div>"
    )


def take(feed: Feed, seconds: float, updates: Callable[[float | None], Iterator[JobState]]) -> Profile:
    """`updates` is the job's. A job that has yet to run is awaited."""
    record = feed.journal.record
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST:
        raise ValueError(f"seconds must be a number above 0 and at most {_LONGEST}, not {seconds!r}.")
    for state in updates(None):
        if state.status is Status.RUNNING and all(rank.phase in ("running", "done") for rank in state.ranks):
            break
    if state.status.finished:
        ended = "been cancelled" if state.status is Status.CANCELLED else state.status
        raise JaxtrainError(
            f"Job {record.name} has {ended}, and only a running job can be profiled. "
            "Start it with --detach, or use the dashboard's button."
        )
    request, attempt = requests.Profile(float(seconds)), state.attempt
    reader, answers = Reader(feed.journal), dict[int, Profiled]()
    reports = Counter({event.rank or 0: 0 for event in reader.read() if isinstance(event.data, Metrics)})
    feed.pipe.send(request)
    for state in updates(seconds + _PATIENCE):
        for event in reader.read():
            if isinstance(event.data, Profiled) and event.data.request == request.id:
                answers[event.rank or 0] = event.data
            elif isinstance(event.data, Metrics) and not answers:
                reports[event.rank or 0] += len(event.data.rows)
        if len(answers) == record.nodes or state.attempt != attempt:
            break
    problems = _problems(answers, record.nodes, state, attempt)
    measured = {rank: answer for rank, answer in sorted(answers.items()) if _is_whole(answer)}
    if not measured:
        raise JaxtrainError(f"Job {record.name} was not profiled. {' '.join(problems)}")
    folder = feed.journal.folder / "profiles"
    run = folder / "plugins" / "profile" / f"{time.strftime('%Y_%m_%d_%H_%M_%S')}_{request.id[:4]}"
    files: list[Path] = []
    for rank, answer in measured.items():
        try:
            files += _fetch(feed, rank, answer, run)
        except (JaxtrainError, OSError) as error:
            problems.append(f"The traces from rank {rank} on are missing: {error}")
            break
    shares, untraced = _shares(measured)
    if untraced > _NOTABLE:
        problems.append(
            f"{untraced:.0%} of the time went to operations that reach beyond the profile, and counts as "
            f"compute. `jaxtrain profile {shlex.quote(record.name)} --seconds N` measures for longer."
        )
    lines = {rank: answer.where for rank, answer in measured.items()}
    profile = Profile(
        record.name, seconds, shares, lines, folder, files, problems, *_paces(measured, reports)
    )
    said = " ".join([profile.verdict, *problems])
    _LastProfile(said, shares, str(folder)).save(feed.journal)
    return profile


def last(journal: Journal) -> dict[str, object] | None:
    """The `verdict`, `ranks` and `folder` of the job's last profile, whoever took it."""
    kept = _LastProfile.of(journal)
    return vars(kept) if kept else None


def _shares(measured: Mapping[int, Profiled]) -> tuple[dict[int, dict[str, float]], float]:
    """Each rank's shares, and the share of which it is not known whether it was compute or waiting.

    A rank that spent longer than another in a computation of theirs, with nothing traced, was waiting.
    """
    common = min(answer.shares.get("untraced", 0.0) for answer in measured.values())
    ranks = {rank: {kind: answer.shares[kind] for kind in KINDS} for rank, answer in measured.items()}
    for rank, shares in ranks.items():
        shares["compute"] += common
        shares["waiting"] += measured[rank].shares.get("untraced", 0.0) - common
    return ranks, common


def _paces(measured: Mapping[int, Profiled], reports: Counter[int]) -> tuple[str, dict[int, int]]:
    """What the ranks are compared by: reports if all make them, or else a function that all call."""
    if measured.keys() <= reports.keys():
        return "jt.report", {rank: reports[rank] for rank in measured}
    calls = [answer.calls for answer in measured.values() if answer.calls]
    common = [name for name in calls[0] if all(name in each for each in calls)] if calls else []
    if not common:
        return "", {}
    name = max(common, key=lambda name: sum(each[name] for each in calls))
    return name, {rank: answer.calls.get(name, 0) for rank, answer in measured.items()}


def _is_whole(answer: Profiled) -> bool:
    shares = [*map(answer.shares.get, KINDS), answer.shares.get("untraced", 0.0)]
    return all(isinstance(share, int | float) and math.isfinite(share) for share in shares)


def _problems(answers: dict[int, Profiled], nodes: int, state: JobState, attempt: int) -> list[str]:
    silence = "did not answer"
    if state.status.finished or state.attempt != attempt:
        silence = "ended before the profile did"
    ranks: dict[str, list[int]] = {}
    for rank in range(nodes):
        if problem := answers[rank].problem if rank in answers else silence:
            ranks.setdefault(problem.rstrip("."), []).append(rank)
    return [f"{name_ranks(each).capitalize()} {problem}." for problem, each in ranks.items()]


def _fetch(feed: Feed, rank: int, answer: Profiled, run: Path) -> Iterator[Path]:
    run.mkdir(parents=True, exist_ok=True)
    for blob in answer.files:
        suffix = os.path.basename(blob.name).partition(".")[2]
        if suffix not in ("xplane.pb", "trace.json.gz"):
            raise BackendError(f"{blob.name!r} is no trace.")
        node = node_of(feed.journal, rank)
        fetched = feed.pipe.fetch(node, replace(blob, digest=None) if feed.backend.shares_disk else blob)
        yield Path(shutil.move(fetched, run / f"rank-{rank}.{suffix}"))
