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
from ....protocol.records import Profiled
from ....protocol.requests import Profile
from ....protocol.settings import Placement
from ..tracebacks import is_users_file

if TYPE_CHECKING:
    from .traces import Sample

_INTERVAL = 0.004
_PACKAGE = str(Path(__file__).parents[3])
_COMPILING = re.compile(r"backend_compile|compile_or_get_cached|trace_to_jaxpr|lower_jaxpr_to_module")
_WITH_PEERS = ("multihost_utils.py", "training/agreement.py", "inputs/lockstep.py", "checks/notes.py")
# Putting a batch on the devices is the last step of the input.
_PLACING = re.compile(r"device_put|make_array_from|asarray$|array$")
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
                samples.append(traces.Sample(time.time_ns(), *_activity(sys._current_frames()[thread])))
                time.sleep(_INTERVAL)
        finally:
            jax.profiler.stop_trace()
        files = {
            suffix: file.replace(placement.output(f"profile-{os.urandom(4).hex()}.{suffix}"))
            for suffix in _TRACES
            for file in Path(folder).rglob(f"*.{suffix}")
        }
    trace = jax.profiler.ProfileData.from_file(str(files[_TRACES[0]]))
    shares, where = traces.split(trace.planes, samples, alone=jax.process_count() == 1)
    kept = [blobs.describe(blobs.read_file(file), file.name) for file in files.values()]
    return Profiled(request.id, shares, where, kept)


def _activity(innermost: FrameType) -> tuple[str, str]:
    """What a thread is doing, and the user's line that has it do so."""
    called, where, compiling = [], "", False
    for frame, line in traceback.walk_stack(innermost):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if is_users_file(file) and not file.startswith(_PACKAGE):
            where = where or f"{Path(file).name} line {line}"
        else:
            compiling = compiling or bool(_COMPILING.match(name))
            if not where:
                called.append((file, name))
    if compiling:
        return "compiling", where
    if any(file.endswith(_WITH_PEERS) for file, _ in called):
        return "waiting", where
    in_jax = [name for file, name in called if "/jax/" in file]
    return "device" if in_jax and not any(map(_PLACING.match, in_jax)) else "input", where
