"""From a capture and its options to a started job, or to the plan of one."""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..backends import detached, open_backend
from ..backends.base import Backend, Launch
from ..capture import Capture, libraries
from ..capture.header import COMPUTED_NAME
from ..history import sources
from ..history.journal import Journal
from ..history.record import PIPE_VERSION, JobRecord, new_id
from ..options import requirement_files
from ..options.definitions import DEFINITIONS, Options, flag_of
from ..options.option_line import render
from ..options.requirement_files import Requirements
from ..protocol import records
from ..protocol.errors import SubmitError
from ..protocol.masking import without_credentials
from ..protocol.packages import AUTO, Needs
from ..protocol.settings import Settings
from ..protocol.wording import size_text, table
from ..shipping import library_settings
from . import keeping, storage_claims, trackers, warm_nodes
from .feed import Feed, OwnStorage
from .option_scopes import OF_WARM_NODES

_MOST_ITEMS = 100
_NOT_ON_RECORD = ("arg", "out", "detach", "view", "notify")


@dataclass(frozen=True, repr=False)
class DryRun:
    """What a dry run found. It shows as its text."""

    text: str

    def __repr__(self) -> str:
        return self.text


def start(
    capture: Capture,
    options: Options,
    given: Collection[str],
    attached: bool = False,
    idle_timeout: float | None = None,
    is_warm: bool = False,
    furnish: Callable[[Journal], AbstractContextManager[object]] = nullcontext,
) -> Feed:
    """Start a job, or an allocation if it has an `idle_timeout`. `given` are the options of this call.

    The job is submitted within `furnish`, which may add to its folder before anyone else can use that.
    """
    capture, options = completed(capture, options)
    backend = open_backend(options)
    capture = for_the_nodes(capture, options, backend)
    record = replace(record_for(capture, options, backend), idle_timeout=idle_timeout, is_warm=is_warm)
    if _goes_to_warm_nodes(options):
        record = replace(record, warm_nodes="")  # Which ones is known once it has a shape.
    targets = trackers.prepare(options.track)
    try:
        with Journal.create(record) as journal, furnish(journal):
            sources.store(journal, capture, options.env)
            if not is_warm:
                _choose_storage(journal, backend)
            if journal.record.name != record.name:
                journal.note(
                    records.Warning(f"The name {record.name} is taken, so this is {journal.record.name}.")
                )
            for notice in _warnings(capture, options, given):
                journal.note(records.Warning(notice))
            launch = _launch(capture, options, backend, journal.record, journal.bundle, attached)
            if idle_timeout is None:
                keeping.keep(journal, capture, options, launch)
            if _goes_to_warm_nodes(options):
                warm_nodes.submit(launch, journal, backend, partial(_start_warm_nodes, capture, options))
            else:
                backend.submit(launch, journal)
    except OSError as error:
        raise SubmitError(
            f"The job could not be set up: {error}. JAXTRAIN_HOME chooses the folder for job records."
        ) from error
    feed = Feed.of(journal, backend)
    feed.follow_in_background()
    trackers.follow(feed, targets)
    if options.notify or _may_ask_for_packages(launch, backend):
        watch_in_background(journal.record.id, options.notify)
    return feed


def watch_in_background(identity: str, url: str | None) -> None:
    """Have `background` follow the job or the sweep with that id."""
    detached.start(f"{__package__}.background", [identity], secret=(url or "").encode())


def _may_ask_for_packages(launch: Launch, backend: Backend) -> bool:
    return bool(Needs.read(launch.bundle).modules) and not backend.sends_packages_ahead(launch)


def _goes_to_warm_nodes(options: Options) -> bool:
    return _asks_for_warm_nodes(options) and not options.retries


def _asks_for_warm_nodes(options: Options) -> bool:
    return bool(options.keep_warm) and not options.session and options.has_effect("keep_warm")


def _start_warm_nodes(capture: Capture, options: Options) -> Feed:
    """Their `--storage` is the first job's, and is only a way out for results that nobody has fetched."""
    shared = {name: getattr(options, name) for name in OF_WARM_NODES}
    empty = capture.emptied("warm", keep_files=bool(options.pip))
    # The options have what `--requirements` names already.
    own = replace(Options(**shared), storage=options.storage, requirements=None)
    return start(empty, own, (), idle_timeout=options.keep_warm, is_warm=True)


def _choose_storage(journal: Journal, backend: Backend) -> None:
    if journal.record.storage is None and (storage := backend.default_storage(journal)):
        journal.amend(storage=storage)
        OwnStorage().save(journal)
    storage_claims.check(journal.record)


def plan(capture: Capture, options: Options, given: Collection[str], session: str | None = None) -> DryRun:
    """`session` names one that is running, and would take the job."""
    capture, options = completed(capture, options)
    backend = open_backend(options)
    capture = for_the_nodes(capture, options, backend)
    record = record_for(capture, options, backend)
    with tempfile.TemporaryDirectory() as folder:
        launch = _launch(capture, options, backend, record, Path(folder, "bundle"), attached=False)
        created = f"a cell on the ranks of session {session}" if session else backend.describe(launch)
    items = sorted(capture.inventory, key=lambda item: -item.size_bytes)
    rows = [(item.name, item.kind, size_text(item.size_bytes) if item.size_bytes else "") for item in items]
    travels = f"Would travel ({size_text(sum(item.size_bytes for item in items))}):\n{table(rows, '  ')}"
    paragraphs = [
        f"Dry run of {capture.name}: nothing was started.",
        *_warnings(capture, options, given),
        travels,
        _packages_text(capture.needs),
    ]
    return DryRun("\n\n".join(filter(None, [*paragraphs, f"Would start:\n{created}"])))


def _packages_text(needs: Needs) -> str:
    listed = ", ".join(f"{name} {version}" for name, version in sorted(needs.versions.items()))
    return listed and f"Needs, besides JAX: {listed}.\nWhat the nodes lack of that is copied from here."


def completed(capture: Capture, options: Options) -> tuple[Capture, Options]:
    """The options, with what `--requirements` names, and what the cell sets for JAX before importing it.

    The option line wins. The capture gains any warning about the file.
    """
    devices = options.devices or (None if "XLA_FLAGS" in options.env else capture.header.devices)
    wanted = requirement_files.read(options.requirements) if options.requirements else Requirements()
    env = {**capture.header.env, **wanted.env, **options.env}
    pip = tuple(dict.fromkeys([*wanted.pip, *options.pip]))
    if wanted.has_hashes:
        unchecked = f"The versions in {options.requirements} are installed, but its hashes are not checked."
        capture = replace(capture, warnings=(*capture.warnings, unchecked))
    return capture, replace(options, env=env, devices=devices, pip=pip)


def for_the_nodes(capture: Capture, options: Options, backend: Backend) -> Capture:
    """With what ranks need that have neither the notebook's folder nor its Python."""
    if not backend.shares_disk or capture.needs_own_folder:
        capture = capture.with_listed_files()
    needs = replace(capture.needs, may_install=AUTO in options.pip)
    if needs.modules and not _has_our_python(options, backend):
        needs = replace(needs, installation=libraries.installation())
    return replace(capture, needs=needs)


def write_bundle(capture: Capture, options: Options, backend: Backend, bundle: Path, may_rerun: bool) -> None:
    bundle.mkdir()
    capture.write(bundle, may_rerun)
    if not _has_our_python(options, backend):
        capture.needs.write(bundle)


def _has_our_python(options: Options, backend: Backend) -> bool:
    return backend.shares_disk and not options.python


def _warnings(capture: Capture, options: Options, given: Collection[str]) -> list[str]:
    flags = [flag_of(name) for name in given if not options.has_effect(name)]
    ignored = [f"The {options.backend} backend ignores {', '.join(flags)}."] if flags else []
    if _asks_for_warm_nodes(options) and options.retries:
        ignored.append("--keep-warm is ignored with --retries, since warm nodes are not replaced when lost.")
    late = [_too_late(name, line) for name, line in capture.header.unknown.items() if name not in options.env]
    return [*ignored, *late, *capture.warnings]


def _too_late(name: str, line: int) -> str:
    if name == COMPUTED_NAME:
        return (
            f"Line {line} sets {name}. If that is a setting of JAX or XLA, it comes too late to count, "
            "since JAX starts before the cell does. Add `--env NAME=VALUE` for it."
        )
    return (
        f"Line {line} sets {name} too late to count, since JAX starts before the cell does, and only running "
        f"the cell would tell the value. Add `--env {name}=VALUE`."
    )


def record_for(capture: Capture, options: Options, backend: Backend) -> JobRecord:
    identity = new_id(options.name or capture.name)
    storage = options.storage
    if storage and backend.shares_disk and "://" not in storage:
        storage = os.path.abspath(os.path.expanduser(storage))
    if storage and without_credentials(storage) != storage:
        raise SubmitError(
            "--storage holds credentials, which would be stored. Pass them by --env or --secret."
        )
    shown = {name: getattr(options, name) for name in DEFINITIONS if name not in _NOT_ON_RECORD}
    items = sorted(capture.inventory, key=lambda item: -item.size_bytes)[:_MOST_ITEMS]
    return JobRecord(
        name=options.name or identity,
        id=identity,
        backend=options.backend,
        nodes=options.nodes,
        created=time.time(),
        retries=options.retries,
        storage=storage,
        location=backend.location,
        line=render(shown),
        arguments=capture.arguments,
        inventory=[asdict(item) for item in items],
        versions=capture.versions,
        pipe=PIPE_VERSION,
        sweep=capture.sweep,
    )


def _launch(
    capture: Capture, options: Options, backend: Backend, record: JobRecord, bundle: Path, attached: bool
) -> Launch:
    options = replace(options, pip=tuple(each for each in options.pip if each != AUTO))
    settings = Settings(
        token=secrets.token_hex(16),
        key=secrets.token_hex(16),
        session=record.idle_timeout,
        is_warm=record.is_warm,
        pdb=options.pdb,
        attended=attached,
        nodes=options.nodes,
        retries=options.retries,
        timeout=options.timeout,
        stall_timeout=options.stall_timeout,
        grace=options.grace,
        storage=record.storage,
        platform=options.platform,
        devices=options.devices,
        pip=list(options.pip),
        imports=capture.imports,
        versions=capture.versions,
        jax_config=changed_jax_config(options) if capture.jax_config is None else capture.jax_config,
        pull=bool(options.pull),
        pull_names=list(options.pull) if isinstance(options.pull, tuple) else [],
        independent=options.independent,
        keep_files=not backend.shares_disk or capture.needs_own_folder,
    )
    write_bundle(capture, options, backend, bundle, may_rerun=not options.dry_run)
    settings.write(bundle)
    tree = bundle.with_name(sources.TRIAL_FILES) if backend.shares_disk else None
    sources.origin_of(record, capture, options, tree).write(bundle)
    # Otherwise `list(set(words))` would be in another order on each rank, and again after each restart.
    options = replace(options, env={"PYTHONHASHSEED": "0", **options.env})
    return Launch(record, options, settings, bundle, attached, capture.folder or os.getcwd())


def changed_jax_config(options: Options) -> dict[str, Any]:
    """The JAX options that the notebook has changed, unless `--env` sets them."""
    settings = library_settings.read()
    changed = {name.removeprefix("jax:"): settings[name] for name in settings if name.startswith("jax:")}
    return {name: value for name, value in changed.items() if name.upper() not in options.env}
