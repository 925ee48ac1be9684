"""A rank that `srun` has started. The argument is the job's folder, which all nodes share."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....protocol.files import open_late, write_whole
from ....protocol.records import Ended, Status
from ....protocol.settings import may_retry
from ....protocol.typed import to_json
from ... import addresses
from . import layout, meeting, slurm_log
from .rank_keeper import PATIENCE, RankKeeper

# Slurm sends this to every process of the job ahead of the time limit. All others ignore it by default.
TIME_IS_UP = signal.SIGURG


class _Stopped(Exception):
    pass


class _Round:
    """One run of the job, on one allocation."""

    def __init__(self, folder: Path, rank: int) -> None:
        self._folder, self._rank = folder, rank
        self._number = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        self._keeper = RankKeeper(layout.placement(str(folder), rank), (signal.SIGTERM, TIME_IS_UP))
        self._elapsed = 0.0

    def run(self) -> None:
        keeper = self._keeper
        if self._number:
            self._look_back()
        try:
            self._check()
            listener = self._meet()
        except _Stopped:
            if not keeper.signals:
                keeper.say(Ended(Status.CANCELLED))
        except OSError as error:
            keeper.give_up(f"on {socket.gethostname()} {error}")
        else:
            began = time.time() - self._elapsed
            keeper.run(listener, lambda: None, began if self._elapsed else None)
            if self._rank == 0 and not keeper.ended:
                self._post("elapsed", time.time() - began, self._number + 1)
        if not keeper.ended:
            self._leave()
        elif self._rank == 0:
            (self._folder / layout.ENVIRONMENT).unlink(missing_ok=True)

    def _look_back(self) -> None:
        """Say why the last round ended, and drop the requests that were meant for it."""
        keeper = self._keeper
        last = ["", *slurm_log.rounds((self._folder / layout.LOG).read_text(errors="replace"))][-2]
        state = slurm_log.state_in(last)
        if keeper.attempt and not self._read("requeued") and (failure := slurm_log.failure(state, last)):
            keeper.say(failure)
        for request in keeper.placement.inbox.iterdir():
            request.unlink()
        self._elapsed = self._read("elapsed") or 0.0

    def _meet(self) -> socket.socket | None:
        keeper, alone = self._keeper, self._keeper.settings.nodes == 1
        listener = None
        if self._rank == 0:
            attempt = keeper.attempt + 1
            listener, invitation = meeting.invite(alone)
            self._post("invitation", [attempt, invitation])
            host = address = addresses.LOOPBACK if alone else self._await("reached", "rank 1")
        else:
            attempt, said = self._await("invitation", "rank 0")
            invitation = meeting.Invitation(**said)
            host, address = invitation.reach()
            if self._rank == 1:
                self._post("reached", host)
        keeper.placement = replace(
            keeper.placement,
            host=host,
            address=address,
            control_port=invitation.port,
            attempt=attempt,
            shared_cwd=True,
        )
        return listener

    def _leave(self) -> None:
        """Slurm is taking the nodes away. It queues the job again by itself only in some cases."""
        keeper, job = self._keeper, os.environ["SLURM_JOB_ID"]
        # With `PreemptParameters=send_user_signal`, a preemption sends the signal of the time limit.
        is_warned = keeper.signals == {TIME_IS_UP}
        out_of_time = is_warned and not _is_preempted(job)
        if is_warned and (failure := slurm_log.failure("TIMEOUT" if out_of_time else "PREEMPTED")):
            keeper.say(failure)
        if self._rank or not may_retry(
            max(keeper.attempt, keeper.placement.attempt), keeper.settings.retries
        ):
            return
        if is_warned:
            self._post("requeued", True, self._number + 1)
        elif not _is_preempted(job):
            return
        if not self._cancelled():
            _scontrol("requeue", job)

    def _post(self, name: str, value: object, number: int | None = None) -> None:
        write_whole(self._folder / f"{name}-{number or self._number}.json", [to_json(value)])

    def _read(self, name: str) -> Any:
        # Nobody has posted it yet.
        with (
            suppress(FileNotFoundError),
            open_late(self._folder / f"{name}-{self._number}.json") as file,
        ):
            return json.load(file)

    def _await(self, name: str, who: str) -> Any:
        began = time.monotonic()
        while (value := self._read(name)) is None:
            self._check()
            if (waited := time.monotonic() - began) > PATIENCE:
                raise OSError(f"never heard from {who}. All nodes must see {self._folder}")
            time.sleep(min(0.003 + waited / 20, 0.5))
        return value

    def _cancelled(self) -> bool:
        return layout.CANCELLED in os.listdir(self._folder)

    def _check(self) -> None:
        if self._keeper.signals or self._cancelled():
            raise _Stopped


def _is_preempted(job: str) -> bool:
    return bool(re.search(r"\bPreemptTime=\d", _scontrol("show", "job", job)))


def _scontrol(*arguments: str) -> str:
    return subprocess.run(
        ["scontrol", *arguments], stdout=subprocess.PIPE, errors="replace", check=False
    ).stdout


def main() -> None:
    _Round(Path(sys.argv[1]), int(os.environ["SLURM_PROCID"])).run()
    os._exit(0)
