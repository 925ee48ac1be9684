"""A process beside the kernel that follows a job or a sweep, for what must happen once the kernel is gone.

It sends the messages of `--notify`, and the packages that ranks lack when they start after a long wait.
Its argument is the job's or the sweep's id. The URL is a secret, so it comes on the standard input.
"""

import json
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress

from ..history import failures
from ..history.journal import Journal
from ..history.state import JobState
from ..protocol.errors import JaxtrainError
from ..protocol.records import Status, Warning
from ..protocol.wording import duration_text, number_text
from .feed import Feed
from .supplying import ASKED
from .sweeps import Sweep
from .sweeps.folder import SweepFolder

_PAUSES = (0, 2, 10)
_POST_PATIENCE = 10.0
_PREPARING = ("pending", "installing")


def _post(url: str, text: str) -> str | None:
    """Send a message in the form that Slack's incoming webhooks take. Returns why that failed."""
    # Slack would read these three as markup, and `<!channel>` as a mention.
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body, problem = json.dumps({"text": escaped[:3000]}).encode(), None
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            with urllib.request.urlopen(request, timeout=_POST_PATIENCE):
                return None
        except urllib.error.HTTPError as error:
            problem = f"it answered with status {error.code}"
            if error.code < 500 and error.code != 429:
                break
        except urllib.error.URLError as error:  # No answer came, so the message has not arrived.
            problem = getattr(error.reason, "strerror", None) or type(error.reason).__name__
        except Exception as error:  # It may have arrived, and must not twice. The text could hold the URL.
            return type(error).__name__
    return problem


def _follow(feed: Feed, url: str | None) -> None:
    began, has_told_of_stall = time.monotonic(), False
    while not (state := feed.refresh()).status.finished:
        # A pod that replaces rank 0's asks again.
        may_ask_again = state.record.retries and (feed.journal.folder / ASKED).exists()
        if not (url or may_ask_again or any(rank.phase in _PREPARING for rank in state.ranks)):
            return
        if url and state.stall and not has_told_of_stall:
            _tell(feed.journal, url, f"Job {state.record.name} has stalled. {state.stall}")
        # One message for each stall, and none for the next until this one is over.
        has_told_of_stall = state.stall is not None
        time.sleep(min(0.2 + (time.monotonic() - began) / 20, 5))
    if url:
        _tell(feed.journal, url, _ending(state))


def _ending(state: JobState) -> str:
    took = duration_text(max((state.ended or 0) - state.record.created, 0))
    how = "was cancelled" if state.status is Status.CANCELLED else state.status.value
    parts = [f"Job {state.record.name} {how} after {took}."]
    if state.status is Status.FAILED:
        parts.append(failures.explain(state.failures).partition("\n")[0][:500])
    if means := list(state.means().items())[:5]:
        parts.append(f"At step {state.step}: {', '.join(f'{name} {number_text(v)}' for name, v in means)}.")
    return " ".join(parts)


def _tell(journal: Journal, url: str, text: str) -> None:
    if problem := _post(url, text):
        with journal.lock():
            journal.note(Warning(f"The message of --notify was not delivered: {problem}."), source="notify")


def _follow_sweep(sweep: Sweep, url: str) -> None:
    began = time.monotonic()
    while not sweep.finished:
        time.sleep(min(0.2 + (time.monotonic() - began) / 20, 5))
    halted = sweep.notices()
    text = halted[0] if halted else f"Sweep {sweep.name} has ended: {sweep.progress()}."
    if jobs := sweep.jobs:
        _tell(jobs[-1].feed.journal, url, text)


def main() -> None:
    identity, url = sys.argv[1], sys.stdin.read() or None
    with suppress(JaxtrainError):  # It has been deleted.
        if journal := Journal.with_id(identity):
            _follow(Feed.of(journal), url)
        for folder in SweepFolder.all() if url and not journal else ():
            if folder.record.id == identity and url:
                _follow_sweep(Sweep(folder), url)
