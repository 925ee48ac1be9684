"""From a cell or a call, to a job on a session's ranks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ...backends.sessions import pauses
from ...capture import Capture
from ...capture.header import Header
from ...capture.tracking.link import Link
from ...capture.tracking.remote_variables import RemoteVariables
from ...history import sources
from ...history.journal import Journal
from ...options.definitions import Options
from ...protocol import records
from ...protocol.errors import SubmitError
from .. import submission, trackers
from ..feed import Feed
from . import session_ranks, starting, turns


def submit(
    capturing: Callable[..., Capture],
    options: Options,
    given: Mapping[str, Any],
    attached: bool = False,
    result: bool = True,
) -> Feed | submission.DryRun:
    """`capturing` takes `link_to`. Without `result`, what the cell returns is not kept."""
    assert options.session
    if options.datasets:
        raise SubmitError("--dataset is for Ray Train's own workers, and a session has none. Leave it out.")
    ranks = session_ranks.find(options.session)
    notices: list[str] = []
    if ranks:
        ranks.await_leaving()
    if ranks and ranks.is_gone and not ranks.is_used:
        ranks = None
    if ranks:
        turns.check_alive(ranks.feed, may_be_paused=True)
        ranks.check(given)
    if not ranks:
        session_ranks.drop_links(options.session)
    links: list[Link] = []

    def link_to(namespace: dict[str, Any]) -> Link:
        link = (
            ranks.link_to(namespace)
            if ranks
            else session_ranks.link_to(str(options.session), namespace, RemoteVariables())
        )
        link.environment = ranks.stored.get("env", ()) if ranks else options.env
        links.append(link)
        return link

    capture = capturing(link_to=link_to)
    if options.dry_run:
        return submission.plan(capture, options, given, session=options.session if ranks else None)
    targets = trackers.prepare(options.track)
    if not ranks:
        ranks, notices = starting.start(options.session, capture, options, given)
    else:
        if late := sorted({*capture.header.env, *capture.header.unknown} - set(ranks.stored.get("env", ()))):
            notices = [f"The session's JAX has started, so setting {', '.join(late)} now has no effect."]
        if ranks.pause:
            ranks, notice = starting.resume(ranks, given, replace(capture, header=Header()))
            notices += filter(None, [notice])
        elif ranks.feed.state.has_resumed:
            pauses.drop_inherited(ranks.feed.journal)
    ranks.is_used = True
    theirs, backend = replace(Options(), **ranks.stored), ranks.feed.backend
    if capture.needs_own_folder and backend.shares_disk and not ranks.has_own_folder:
        raise SubmitError(
            f"Session {options.session} runs in the notebook's folder, so it would not find an --include "
            "from outside that by its last part. Read the file by its own path."
        )
    capture = replace(capture, needs_own_folder=ranks.has_own_folder)
    capture = submission.for_the_nodes(capture, theirs, backend)
    (link,) = links
    notices += [warning for warning in capture.warnings if warning not in link.warned]
    link.warned.update(capture.warnings)

    def fill(journal: Journal) -> None:
        sources.store(journal, capture, (ranks.options or options).env)
        for notice in notices:
            journal.note(records.Warning(notice))
        submission.write_bundle(capture, theirs, backend, journal.bundle, may_rerun=False)
        with_env = replace(options, env=(ranks.options or options).env)
        sources.origin_of(journal.record, capture, with_env).write(journal.bundle)

    feed = turns.begin(
        ranks.feed,
        replace(submission.record_for(capture, options, ranks.feed.backend), retries=0),
        fill,
        link=capture.delivery,
        result=result,
        pdb=options.pdb,
        attended=attached,
        independent=options.independent,
        timeout=options.timeout,
        stall_timeout=options.stall_timeout,
    )
    link.unfinished.append(lambda: feed.journal.exists() and not feed.refresh().status.finished)
    if not attached:
        feed.follow_in_background()
    trackers.follow(feed, targets)
    if options.notify:
        submission.watch_in_background(feed.journal.record.id, options.notify)
    return feed
