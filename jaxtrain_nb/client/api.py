"""`jt.submit`, `jt.attach` and `jt.jobs`."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

from ..backends import open_backend
from ..capture import capture_call
from ..history.job_files import Found, Summary
from ..history.journal import Journal
from ..options import config
from ..options.definitions import checked
from ..protocol.errors import JobNotFound, SubmitError
from . import submission
from .feed import Feed
from .job import Job
from .sessions import cells

_Arguments = Mapping[str, Any] | None


@overload
def submit(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: _Arguments = None,
    *,
    dry_run: Literal[True],
    **options: Any,
) -> submission.DryRun: ...
@overload
def submit(
    fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: _Arguments = None, **options: Any
) -> Job: ...
def submit(
    fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: _Arguments = None, **options: Any
) -> Job | submission.DryRun:
    """Start `fn(*args, **kwargs)` on every node, and return the job at once.

    What the function uses travels with it, and the job outlives this process.

    Args:
        **options: Those of `%%jaxtrain`: `--keep-warm 10m` is `keep_warm="10m"`. Repeatable ones
            take a list or a dict. With `dry_run=True` the plan is returned in place of a job.

    Raises:
        SubmitError: Nothing was started.
    """
    given = checked(options)
    if not callable(fn):
        raise SubmitError(
            f"jt.submit needs a function, and got {type(fn).__name__}. Pass `train`, not `train()`."
        )
    if not isinstance(args, list | tuple):
        raise SubmitError(
            f"args must be a tuple or a list, not {type(args).__name__}. For one argument: args=(x,)."
        )
    if cell_only := sorted({"out", "entry"} & set(given)):
        raise SubmitError(f"{cell_only[0]} is an option of cells. jt.submit calls `fn`, and returns the job.")
    if "sweep" in given:
        raise SubmitError("jt.submit starts one job. For several settings, call jt.sweep(fn, grid).")
    resolved = config.resolve(given)
    capturing = partial(
        capture_call,
        fn,
        tuple(args),
        {**resolved.arg, **(kwargs or {})},
        include=resolved.include,
        extras=resolved.datasets,
    )
    if resolved.session:
        started = cells.submit(capturing, resolved, given)
    elif resolved.dry_run:
        started = submission.plan(capturing(), resolved, given)
    else:
        started = submission.start(capturing(), resolved, given)
    return started if isinstance(started, submission.DryRun) else Job(started)


def attach(name: str, **options: Any) -> Job:
    """The job of that name, from this machine's records or else from the backend that `options` choose."""
    given = checked(options)
    journal = Journal.find(name)
    if journal and _matches(journal, given):
        return _following(Job(Feed.of(journal)))
    found = jobs(**options)
    # A cluster's job gets another name here if a job on record already has its own.
    for job in found:
        if name in (job.name, job.record.id) or Found.of(job.feed.journal) == Found(name):
            return _following(job)
    guesses = difflib.get_close_matches(name, [job.name for job in found], 1)
    advice = (
        f"Did you mean {guesses[0]}?"
        if guesses
        else "`jaxtrain jobs` lists them; add --backend for a cluster's."
    )
    raise JobNotFound(f"There is no job named {name}. {advice}")


def jobs(**options: Any) -> list[Job]:
    """The jobs on record here and those on the backend that `options` choose, newest first.

    With `backend=`, only that backend's jobs are listed.
    """
    return [job for job in jobs_and_warm_nodes(options) if not job.record.is_warm]


def jobs_and_warm_nodes(options: Mapping[str, Any]) -> list[Job]:
    given = checked(options)
    resolved = config.resolve(given)
    backend = open_backend(resolved)
    journals = {journal.record.id: journal for journal in Journal.all()}
    for record in backend.list():
        # Others can write the record, so it has no say in which backend is opened, or with what options.
        if record.id not in journals and record.backend == resolved.backend:
            with Journal.create(replace(record, location=backend.location)) as journal:
                Found(record.name).save(journal)
                journals[record.id] = journal
    theirs = [each for each in journals.values() if each.record.is_warm and each.was_found]
    for nodes in theirs:
        if nodes.record.location == backend.location and not Summary.of(nodes):
            Feed.of(nodes).refresh()  # Their records tell of their jobs.
    if theirs:
        journals = {journal.record.id: journal for journal in Journal.all()}
    matching = [journal for journal in journals.values() if _matches(journal, given)]
    return [Job(Feed.of(journal)) for journal in sorted(matching, key=lambda each: -each.record.created)]


def _matches(journal: Journal, given: Mapping[str, Any]) -> bool:
    facts = {"backend": journal.record.backend, "namespace": journal.record.location.get("namespace")}
    return all(given.get(name, value) == value for name, value in facts.items() if value)


def _following(job: Job) -> Job:
    job.feed.follow_in_background()
    return job
