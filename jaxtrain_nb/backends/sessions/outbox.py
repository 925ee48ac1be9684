"""Requests wait in an allocation's folder until its ranks are up. Whoever then looks sends them, in order."""

import os
from dataclasses import replace
from pathlib import Path

from ...history.journal import Journal
from ...history.state import JobState
from ...protocol.files import locked
from ...protocol.requests import Request, RunCell, RunJob
from ..base import Backend, Pipe
from ..chunked_bundle import ChunkedBundle
from . import pauses


def post(allocation: Journal, request: RunCell) -> None:
    _folder(allocation).mkdir(exist_ok=True)
    request.leave_in(_folder(allocation))


def withdraw(allocation: Journal, cell: str) -> bool:
    """Returns whether the cell was still waiting."""
    with locked(_lock(allocation)):
        mine = [path for path, request in _waiting(allocation) if request.cell == cell]
        for path in mine:
            path.unlink()
    return bool(mine)


def deliver(backend: Backend, pipe: Pipe, state: JobState) -> bool:
    """Send what waits, if that can be done yet. Returns whether it can."""
    journal = pipe.journal
    if not (backend.shares_disk or _takes_requests(pipe, state)):
        return False
    if not _waiting(journal):
        return True
    with locked(_lock(journal)):
        for path, request in _waiting(journal):
            if backend.shares_disk or not request.folder:
                pipe.send(request)
            elif not request.parts:
                _send_with_bundle(request, Path(request.folder), pipe)
            elif all(rank.pid for rank in state.ranks):  # A node's part is known once it has its index.
                pipe.send(pauses.send_parts(request, pipe))
            else:
                return False
            path.unlink()
    return True


def _takes_requests(pipe: Pipe, state: JobState) -> bool:
    if not state.record.is_warm:
        return state.started is not None
    are_idle = all(rank.attempt == state.attempt and rank.phase == "running" for rank in state.ranks)
    return are_idle or pipe.holds_early_requests


def _send_with_bundle(request: RunCell, folder: Path, pipe: Pipe) -> None:
    if not folder.exists():  # The cell has been deleted.
        return
    # A session is sent only what has changed, so its ranks can have no piece of that.
    bundle = ChunkedBundle.of(folder, is_cut=isinstance(request, RunJob))
    request = replace(request, folder=None, files=bundle.files)
    if isinstance(request, RunJob):  # Warm nodes must not end while its pieces are on their way.
        pipe.send(request)
        pipe.put_bundle(bundle)
    else:
        pipe.put_bundle(bundle)
        pipe.send(request)


def _waiting(allocation: Journal) -> list[tuple[Path, RunCell]]:
    folder = _folder(allocation)
    names = sorted(name for name in os.listdir(folder) if name[0] != ".") if folder.exists() else []
    found = []
    for name in names:
        try:
            request = Request.decode((folder / name).read_bytes())
        except FileNotFoundError:  # Another viewer has just sent it.
            continue
        assert isinstance(request, RunCell)
        found.append((folder / name, request))
    return found


def _folder(allocation: Journal) -> Path:
    return allocation.folder / "outbox"


def _lock(allocation: Journal) -> Path:
    return allocation.folder / "outbox.lock"
