"""Answers a `Profile` request from a thread of its own, while the user's code runs on."""

import os
import re
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from ....protocol import blobs
from ....protocol.records import Doing, Profiled
from ....protocol.requests import Profile
from ....protocol.settings import Placement
from ..tracebacks import is_users_file
from . import activity

if TYPE_CHECKING:
    from .traces import Sample

_INTERVAL = 0.004
# A look at a rank with many arrays takes longer, and is then followed by a rest this many times as long.
_REST = 20
_PACKAGE = str(Path(__file__).parents[3])
_COMPILING = re.compile(r"backend_compile|compile_or_get_cached|trace_to_jaxpr|lower_jaxpr_to_module")
_KINDS = {Doing.WITH_PEERS: "untraced", Doing.COMPUTING: "compute", Doing.PYTHON: "input"}
_TRACES = ("xplane.pb", "trace.json.gz")


def start(
    request: Profile, placement: Placement, emit: Callable[[Profiled], None], thread: int | None
) -> None:
    """`thread` runs the user's code; None if that has not begun, or has ended."""

    def answer() -> None:
        try:
            emit(_profile(request, placement, thread))
        except Exception as error:
            emit(Profiled(request.id, problem=f"could not be profiled: {error}"))

    threading.Thread(target=answer, name="jaxtrain-profile", daemon=True).start()


def _profile(request: Profile, placement: Placement, thread: int | None) -> Profiled:
    if not thread:
        return Profiled(request.id, problem="is not running its code")
    import jax

    from . import traces

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # It would slow the very code that it measures.
    samples: list[Sample] = []
    with tempfile.TemporaryDirectory(dir=placement.workdir) as folder:
        jax.profiler.start_trace(folder, profiler_options=options)
        try:
            deadline = time.monotonic() + request.seconds
            while not samples or time.monotonic() < deadline:
                began = time.thread_time()
                samples.append(traces.Sample(time.time_ns(), *_activity(sys._current_frames()[thread])))
                time.sleep(max(_INTERVAL, _REST * (time.thread_time() - began)))
        finally:
            jax.profiler.stop_trace()
        files = {
            suffix: file.replace(placement.output(f"profile-{os.urandom(4).hex()}.{suffix}"))
            for suffix in _TRACES
            for file in Path(folder).rglob(f"*.{suffix}")
        }
    trace = jax.profiler.ProfileData.from_file(str(files[_TRACES[0]]))
    shares, where, calls = traces.split(trace.planes, samples)
    kept = [blobs.describe(blobs.read_file(file), file.name) for file in files.values()]
    return Profiled(request.id, shares, where, kept, calls=calls)


def _activity(innermost: FrameType) -> tuple[str, str]:
    """What a thread is doing, and the user's line that has it do so."""
    where, compiling = "", False
    for frame, line in traceback.walk_stack(innermost):
        file = frame.f_code.co_filename
        if is_users_file(file) and not file.startswith(_PACKAGE):
            where = where or f"{Path(file).name} line {line}"
        else:
            compiling = compiling or bool(_COMPILING.match(frame.f_code.co_name))
    if compiling:
        return "compiling", where
    return "waiting" if activity.is_exchanging(innermost) else _KINDS[activity.doing(innermost)], where
