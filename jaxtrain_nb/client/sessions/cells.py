"""From a cell or a call, to a job on a session's ranks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ...backends import session_pauses
from ...capture import Capture
from ...capture.header import Header
from ...capture.holdings import Holdings
from ...history import sources
from ...history.journal import Journal, Reader
from ...options.definitions import Options
from ...protocol import records
from ...protocol.errors import SubmitError
from .. import submission, trackers, turns
from ..job import Job
from . import ranks as session_ranks
from . import starting


def submit(
    capturing: Callable[..., Capture],
    options: Options,
    given: Mapping[str, Any],
    attached: bool = False,
    result: bool = True,
) -> Job | submission.DryRun:
    """`capturing` takes the session's `holdings`. Without `result`, what the cell returns is not kept."""
    assert options.session
    if options.datasets:
        raise SubmitError("--dataset is for Ray Train's own workers, and a session has none. Leave it out.")
    ranks, notices = session_ranks.find(options.session), []
    if ranks:
        ranks.await_leaving()
    if ranks and ranks.is_gone and not ranks.is_used:
        ranks = None
    if ranks:
        turns.check_alive(ranks.feed, may_be_paused=True)
        ranks.check(given)
    holdings = ranks.holdings if ranks else Holdings()
    sent_before = dict(holdings.surroundings)
    capture = capturing(holdings=holdings)
    if options.dry_run:
        holdings.surroundings = sent_before
        return submission.plan(capture, options, given, session=options.session if ranks else None)
    targets = trackers.prepare(options.track)
    if not ranks:
        ranks, notice = starting.start(options.session, capture, options, given)
        ranks.holdings.surroundings = holdings.surroundings
        said = [event.data for event in Reader(ranks.feed.journal).read()]
        notices = [
            *filter(None, [notice]),
            *(each.message for each in said if isinstance(each, records.Warning)),
        ]
    else:
        if late := sorted({*capture.header.env, *capture.header.unknown} - set(ranks.stored.get("env", ()))):
            notices = [f"The session's JAX has started, so setting {', '.join(late)} now has no effect."]
        if ranks.pause:
            ranks, notice = starting.resume(ranks, given, replace(capture, header=Header()))
            notices += filter(None, [notice])
        elif ranks.feed.state.has_resumed:
            session_pauses.drop_inherited(ranks.feed.journal)
    ranks.is_used = True
    capture = capture.with_settings(jax_config=_new_jax_config(ranks.holdings, options))

    def fill(journal: Journal) -> None:
        sources.store(journal, capture, (ranks.options or options).env)
        for notice in (*notices, *capture.warnings):
            journal.note(records.Warning(notice))
        journal.bundle.mkdir()
        capture.write(journal.bundle)

    feed = turns.begin(
        ranks.feed,
        replace(submission.record_for(capture, options, ranks.feed.backend), retries=0),
        fill,
        result=result,
        pdb=options.pdb,
        attended=attached,
        independent=options.independent,
        timeout=options.timeout,
        stall_timeout=options.stall_timeout,
    )
    if not attached:
        feed.follow_in_background()
    trackers.follow(feed, targets)
    return Job(feed)


def _new_jax_config(holdings: Holdings, options: Options) -> dict[str, Any]:
    """The options that the notebook has set, or set back, since its last cell."""
    before, now = holdings.surroundings.get("jax", {}), submission.changed_jax_config(options)
    holdings.surroundings["jax"] = now
    back = {name: submission.JAX_DEFAULTS[name] for name in before.keys() - now.keys()}
    return back | {name: value for name, value in now.items() if name not in before or before[name] != value}
