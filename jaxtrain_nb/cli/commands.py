"""What each verb of `%jaxtrain` and `jaxtrain` does."""

import json
import math
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..backends import open_backend
from ..client import api, listing, losses, rerunning, sweeps
from ..client.attaching import attach, sweep_named
from ..client.feed import Feed
from ..client.job import Job
from ..client.submission import DryRun
from ..client.sweeps import Sweep
from ..history.journal import Journal
from ..options import config
from ..options.definitions import DEFINITIONS, known
from ..protocol.errors import JaxtrainError, JobCancelled, SubmitError
from ..protocol.wording import plural, table
from ..views import sweep_text, text_view
from . import running, verbs


class Screen:
    """Where a verb shows jobs: a terminal, unless a notebook overrides this and has `variables`."""

    variables: dict[str, Any] | None = None

    def show(self, job: Job, view: str) -> None:
        print(repr(job))

    def watch(self, job: Job, view: str) -> bool:
        """Returns False if the user detached before the job had finished."""
        text_view.watch(job, view)
        return True

    def show_sweep(self, sweep: Sweep, view: str) -> bool:
        """Returns whether it has shown a live view."""
        return False

    def show_jobs(self, options: dict[str, Any]) -> bool:
        """Returns whether it has shown a live table."""
        return False


@dataclass(frozen=True)
class _Call:
    arguments: Namespace
    options: dict[str, Any]
    screen: Screen

    def say(self, data: Any, text: str) -> None:
        print(json.dumps(_finite(data), indent=2) if self.arguments.json else text)


def run(words: Sequence[str], screen: Screen) -> None:
    try:
        arguments, options = verbs.parse(words, "jaxtrain" if screen.variables is None else "%jaxtrain")
    except verbs.Answered:
        return
    _ACTIONS[arguments.verb](_Call(arguments, options, screen))


def _jobs(call: _Call) -> None:
    if call.arguments.json or not call.screen.show_jobs(call.options):
        rows = listing.rows(call.options)
        call.say(rows, listing.as_text(rows))
    for notice in sweeps.halted():
        print(notice, file=sys.stderr)


def _attach(call: _Call) -> None:
    found = attach(call.arguments.job, **call.options)
    if _watch(call, found, call.arguments.detach):
        found.wait()


def _watch(call: _Call, found: Job | Sweep, detach: bool) -> bool:
    """Returns whether it was watched to its end."""
    options = config.resolve(call.options)
    view = "none" if call.arguments.json else options.view
    if call.screen.variables is not None:
        call.screen.variables[options.out] = found
    if isinstance(found, Sweep):
        live = not call.arguments.json and call.screen.show_sweep(found, view)
        if not detach:
            sweep_text.watch(found, "none" if live else view)
        if call.arguments.json or (detach and not live):
            call.say(found.table(), repr(found))
        return not detach
    watched = not detach and call.screen.watch(found, view)
    if call.arguments.json:
        call.say(listing.row(found), "")
    elif detach:
        call.screen.show(found, view)
    return watched


def _run(call: _Call) -> None:
    options = config.resolve(call.options)
    _check_stays(call, bool(options.sweep))
    script, argv, is_module = call.arguments.script, call.arguments.argv, call.arguments.is_module
    if is_module or not rerunning.is_archive(script):
        _see_through(call, running.start(script, argv, call.options, is_module))
        return
    if argv:
        raise SubmitError(f"{script} is a job's archive. Change its arguments with `--arg NAME=VALUE`.")
    print(f"{script} is code, and runs with your rights.", file=sys.stderr)
    _see_through(call, rerunning.run_archive(script, call.options, attached=True))


def _rerun(call: _Call) -> None:
    journal = api.attach(call.arguments.job).feed.journal
    _see_through(call, rerunning.rerun(journal, call.options, attached=True))


def _see_through(call: _Call, started: Job | Sweep | Feed | DryRun) -> None:
    options = config.resolve(call.options)
    started = Job(started) if isinstance(started, Feed) else started
    if not isinstance(started, Job | Sweep):
        call.say({"plan": started.text}, started.text)
        return
    try:
        if _watch(call, started, options.detach):
            if options.pull and isinstance(started, Job) and started.files():
                started.pull(*started.files())
            running.conclude(started)
    except KeyboardInterrupt:
        started.cancel()
        if call.screen.variables is None:
            raise
        raise JobCancelled(f"{started.name} was cancelled.") from None
    finally:
        if isinstance(started, Job):
            started.feed.pipe.detach()


def _resume(call: _Call) -> None:
    _check_stays(call, True)
    sweep = sweeps.find(call.arguments.job).resume(**call.options)
    if _watch(call, sweep, config.resolve(call.options).detach):
        sweep.wait()


def _check_stays(call: _Call, is_sweep: bool) -> None:
    if is_sweep and config.resolve(call.options).detach and call.screen.variables is None:
        raise SubmitError(
            "--detach would end this command, which has to start the sweep's waiting trials. "
            "Run it under nohup or tmux instead."
        )


def _source(call: _Call) -> None:
    found = []
    for name in filter(None, (call.arguments.job, call.arguments.other)):
        if (source := api.attach(name, **call.options).source) is None:
            raise JaxtrainError(
                f"Job {name} has no source on record. "
                "It was started on another machine, or by an earlier release."
            )
        found.append(source)
    text = found[0].diff(found[1]) if found[1:] else found[0]
    call.say(text, text.rstrip("\n") or "The two jobs ran the same code, with the same values.")


def _profile(call: _Call) -> None:
    try:
        profile = api.attach(call.arguments.job, **call.options).profile(call.arguments.seconds)
    except ValueError as error:
        raise SubmitError(f"--{error}") from None
    facts = {"verdict": profile.verdict, "ranks": profile.ranks, "files": [*map(str, profile.files)]}
    call.say(facts, repr(profile))


def _export(call: _Call) -> None:
    found = attach(call.arguments.job, **call.options)
    places = {
        job.name: job.export(call.arguments.to)
        for job in (found.jobs if isinstance(found, Sweep) else [found])
    }
    call.say(places, "\n".join(f"Exported {name} to {place}." for name, place in places.items()))


def _logs(call: _Call) -> None:
    arguments = call.arguments
    job = api.attach(arguments.job, **call.options)
    try:
        lines = job.logs(arguments.rank, arguments.follow)
    except ValueError as error:
        raise SubmitError(str(error)) from None
    if arguments.json:
        ranked = job.ranked_lines(arguments.rank, arguments.follow)
        lines = (json.dumps({"rank": rank, "line": line}) for rank, line in ranked)
    for line in lines:
        # A kernel sends what is printed in batches by itself, and a flush for each line would flood it.
        print(line, flush=arguments.follow and call.screen.variables is None)


def _cancel(call: _Call) -> None:
    def cancel(name: str) -> None:
        if sweep := sweep_named(name):
            sweep.cancel()
        else:
            listing.cancel(name, call.options)

    _for_each(call, call.arguments.names, cancel, "stopped")


def _delete(call: _Call) -> None:
    names, age = call.arguments.names, call.arguments.older_than
    if bool(names) == bool(age):
        raise SubmitError("delete takes either the names of jobs or --older-than, as in `--older-than 30d`.")
    if age:
        names = listing.ours_that_ended(call.options, before=time.time() - age)
        lost = _announce_checkpoints(names)
        if call.arguments.dry_run:
            text = f"Would delete {', '.join(names) or 'no job'}. Nothing was deleted."
            call.say({"would_delete": names, "checkpoints": lost}, text)
            return
    elif call.arguments.dry_run:
        raise SubmitError("delete takes --dry-run only with --older-than. Nothing was deleted.")

    def delete(name: str) -> None:
        if sweep := sweep_named(name):
            sweep.delete()
        else:
            listing.delete(name, call.options, call.arguments.force)

    _for_each(call, names, delete, "deleted")
    sweeps.forget_empty()


def _announce_checkpoints(names: list[str]) -> dict[str, str]:
    """Say which checkpoints go with these jobs. Returns the same by job."""
    lost = {}
    for name in names:
        if (journal := Journal.find(name)) and (checkpoints := losses.checkpoints_of(journal)):
            lost[name] = checkpoints
            print(f"Deleting {name} removes its checkpoints: {checkpoints}.", file=sys.stderr, flush=True)
    return lost


def _for_each(call: _Call, names: list[str], action: Callable[[str], None], done: str) -> None:
    """One job's error does not spare the others."""
    finished, errors = [], []
    for name in dict.fromkeys(names):
        try:
            action(name)
            finished.append(name)
        except JaxtrainError as error:
            errors.append(error)
    if finished or not errors:
        which = ", ".join(finished) if 0 < len(finished) <= 5 else plural(len(finished), "job")
        call.say({done: finished}, f"{done.capitalize()} {which}.")
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))


def _config(call: _Call) -> None:
    given = call.options
    if call.screen.variables is not None:
        reset = call.arguments.reset
        config.set_notebook_defaults(given, () if reset is None else [*map(known, reset or DEFINITIONS)])
        given = {}
    rows = config.describe(given)
    text = table([("OPTION", "VALUE", "FROM"), *(tuple(row.values()) for row in rows)])
    call.say(rows, text if rows else "Every option has its default.")


def _runtimes(call: _Call) -> None:
    backend: Any = open_backend(config.resolve({**call.options, "backend": "kubeflow"}))
    if call.arguments.packages:
        packages = backend.packages(call.arguments.packages)
        call.say(packages, "\n".join(packages))
    elif rows := backend.runtimes():
        cells = [["" if value is None else str(value) for value in row.values()] for row in rows]
        call.say(rows, table([[key.upper() for key in rows[0]], *cells]))
    else:
        call.say(rows, "Kubeflow Trainer has no runtimes here. Ask its administrator to install them.")


def _doctor(call: _Call) -> None:
    from . import doctor

    findings = doctor.examine(call.options, call.arguments.probe)
    call.say([asdict(finding) for finding in findings], doctor.as_text(findings))
    if problems := sum(not finding.ok for finding in findings):
        raise JaxtrainError(f"The doctor found {plural(problems, 'problem')}.")


def _examples(call: _Call) -> None:
    from .examples import copy_gallery

    folder = Path(call.arguments.folder).expanduser()
    files = [str(path) for path in copy_gallery(folder)]
    call.say(files, f"The gallery is in {folder}. Open {folder / 'index.ipynb'} in JupyterLab.")


def _finite(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become the texts "nan", "inf" and "-inf"."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_finite(value) for value in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data


_ACTIONS: dict[str, Callable[[_Call], None]] = {
    "run": _run,
    "rerun": _rerun,
    "source": _source,
    "profile": _profile,
    "export": _export,
    "resume": _resume,
    "jobs": _jobs,
    "attach": _attach,
    "logs": _logs,
    "cancel": _cancel,
    "delete": _delete,
    "config": _config,
    "runtimes": _runtimes,
    "doctor": _doctor,
    "examples": _examples,
}
