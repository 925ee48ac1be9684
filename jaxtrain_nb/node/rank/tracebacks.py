"""Errors and stacks as text, in notebook lines and without our own frames."""

import json
import re
import sysconfig
import traceback
from contextlib import suppress
from pathlib import Path
from types import FrameType

from ...protocol.errors import SetupError
from ...protocol.records import Failure, Stack
from .device_memory import describe_device_memory
from .frame_arrays import describe_arrays

RUNTIME = str(Path(__file__).parents[3])
_OURS = (str(Path(__file__).parents[2]), str(Path(RUNTIME, "cloudpickle")), str(Path(RUNTIME, "__main__.py")))
# What a rank sees when a peer has died.
_FROM_A_PEER = re.compile(
    r"gloo|NCCL|heartbeat|coordination[ _]?service|Connection (closed|reset) by peer", re.I
)
_OUT_OF_MEMORY = re.compile(
    r"(JaxRuntime|XlaRuntime|Value)Error: [A-Z_]{5,}: .*(out of memory|to allocate)", re.I
)
_COMPILING = re.compile(r"backend_compile|compile_or_get_cached|trace_to_jaxpr|lower_jaxpr_to_module")


def describe_failure(error: BaseException) -> Failure:
    if isinstance(error, SetupError):
        text = _format(error.__cause__) if error.__cause__ else ""
        return Failure(error.cause, shorten(str(error), 6000), text, fatal=error.fatal)
    if type(error).__name__ == "BdbQuit":
        return Failure("exit", "was stopped with `q` in the debugger")
    report, text = traceback.TracebackException(type(error), error, None), _format(error)
    if isinstance(error, SystemExit):
        return Failure("exit", shorten(f"called sys.exit({error.code!r})", 500), text)
    summary = f"{type(error).__name__}: {report}".removesuffix(": ")
    message = "raised " + shorten(summary.splitlines()[0], 500)
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        message += f". If it is a package, add `--pip {error.name}`; if it is your file, `--include` it"
    missing = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(missing, str) and not Path(missing).is_absolute():
        message += f". On a cluster, a file beside the notebook needs `--include {shorten(missing, 200)}`"
    if summary.startswith("RuntimeError: jax_num_cpu_devices"):
        message = (
            "raised RuntimeError: jax_num_cpu_devices cannot be set in a job, where JAX has started before "
            "the code runs. Remove that line, and add `--devices N` for N CPU devices on each rank"
        )
    if _OUT_OF_MEMORY.match(summary):
        message = f"{message.rstrip('.')}. {describe_device_memory()}"
    consequence = type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError", "ValueError") and bool(
        re.match(r"[A-Z_]{5,}: ", str(report)) and _FROM_A_PEER.search(summary)
    )
    return Failure("exception", message, text, consequence)


def _format(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    _drop_our_frames(report)
    return shorten("".join(report.format()), 16_000) + _arrays_at_fault(error)


def _arrays_at_fault(error: BaseException) -> str:
    """Those of the innermost frame of the user's code that has any."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if not file.startswith(_OURS) and is_users_file(file) and (lines := describe_arrays(frame)):
            place = f"in {Path(file).name}" if name == "<module>" else f"in {name}"
            return f"\nArrays {place}:\n" + "".join(f"  {line}\n" for line in lines)
    return ""


def _drop_our_frames(report: traceback.TracebackException) -> None:
    report.stack[:] = _theirs(report.stack)
    for linked in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if linked:
            _drop_our_frames(linked)


def _theirs(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    return [frame for frame in frames if not is_ours(frame.filename)]


def _is_users(frame: traceback.FrameSummary) -> bool:
    return is_users_file(frame.filename)


def is_ours(file: str) -> bool:
    return file.startswith((*_OURS, "<frozen "))


def is_users_file(file: str) -> bool:
    return "-packages/" not in file and not file.startswith((sysconfig.get_path("stdlib"), "<"))


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"


def describe_stack(frame: FrameType) -> Stack:
    return _describe(traceback.extract_stack(frame))


def from_fault_dump(dump: str, bundle: Path) -> Stack | None:
    """The last stack that `faulthandler` wrote."""
    sources = {}
    with suppress(OSError, ValueError):  # The stack is then shown without its lines.
        sources = json.loads((bundle / "bundle.json").read_bytes()).get("sources", {})
    frames = []
    for file, number, name in re.findall(
        r'File "(.*)", line (\d+) in (.*)', dump.rpartition("call first):")[2]
    ):
        lines = sources.get(file, "").split("\n")[int(number) - 1 :]
        frames.append(
            traceback.FrameSummary(
                file, int(number), name, line=lines[0] if file in sources and lines else None
            )
        )
    return _describe(frames[::-1]) if frames else None


def _describe(everything: list[traceback.FrameSummary]) -> Stack:
    frames = _theirs(everything)
    own = [frame for frame in frames if _is_users(frame)]
    where = (
        f"at {Path(own[-1].filename).name} line {own[-1].lineno}" if own else "outside the notebook's code"
    )
    compiling = any(_COMPILING.match(frame.name) and not _is_users(frame) for frame in frames)
    shown = frames[frames.index(own[0]) :] if own else frames
    text = shorten("".join(traceback.format_list(shown)), 8000) or "None of the notebook's code is running."
    return Stack(where, text, "compiling" if compiling else None)
