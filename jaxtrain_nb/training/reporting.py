"""`jt.report`: the caller only queues its values, and another thread turns them into records."""

import math
import numbers
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from ..protocol import records
from . import context
from .divergence import DivergenceWatch

_RESERVED = frozenset(("rank", "time"))
_ROWS_PER_RECORD = 200
_RECENT_REPORTS = 10_000
_LARGEST_WHOLE = 2**63 - 1
_Report = tuple[Any, float, dict[str, Any], Any]


class Reporter:
    """Holds reports until their values have been computed, and writes them in order."""

    def __init__(self, emit: Callable[[records.Record], None]) -> None:
        self.pending: deque[_Report] = deque()
        self._emit = emit
        self._lock = threading.Lock()
        self._step = -1
        # Whether the steps so far only count this attempt's reports.
        self._is_counting = True
        # The time of each of the latest reports, and the step of the one before it.
        self._recent: deque[tuple[float, int]] = deque(maxlen=_RECENT_REPORTS)
        self._total_steps: int | None = None
        # Python runs ahead of the device, so a row's time is no earlier than when it was last unfinished.
        self._unfinished_at = 0.0
        self._lost: set[str] = set()
        # Values whose computation failed, as when a rank died. That is news only if the program returns.
        self._failed: dict[str, str] = {}
        self._divergence = DivergenceWatch()

    def flush(self, wait: bool) -> None:
        """Write the pending reports; without `wait`, only as far as the device has got."""
        if not self._lock.acquire(timeout=-1 if wait else 0.5):
            return
        try:
            left = len(self.pending)
            while rows := self._take(min(left, _ROWS_PER_RECORD), wait):
                left -= len(rows)
                self._emit(records.Metrics(rows, self._total_steps, self._is_counting))
            self._judge_losses(has_ended=False)
        finally:
            self._lock.release()

    def finish(self) -> None:
        """The program has returned, so a loss that is not finite will not recover."""
        self.flush(wait=True)
        with self._lock:
            self._judge_losses(has_ended=True)
            for name, message in self._failed.items():
                self._warn(name, message)

    def next_step(self, at: float | None = None) -> int:
        self.flush(wait=True)
        with self._lock:
            later = () if at is None else (step for when, step in self._recent if when > at)
            return next(iter(later), self._step) + 1

    def go_on_from(self, step: int) -> None:
        self.flush(wait=True)
        with self._lock:
            self._step = max(self._step, step - 1)
            self._is_counting = False

    def _judge_losses(self, has_ended: bool) -> None:
        if warning := self._divergence.warning(has_ended):
            self._emit(records.Warning(warning))

    def _take(self, most: int, wait: bool) -> list[Any]:
        rows: list[Any] = []
        while len(rows) < most:
            is_computed = _computed(self.pending[0])
            if not is_computed and not wait:
                self._unfinished_at = time.time()
                break
            if self._is_counting and self.pending[0][0] is not None:
                if rows:  # They are a record of their own.
                    break
                self._is_counting = False
            step, when, values, total_steps = self.pending.popleft()
            self._recent.append((when, self._step))
            step, total_steps = self._number("step", step), self._number("total_steps", total_steps)
            self._step = self._step + 1 if step is None else int(step)
            self._total_steps = self._total_steps if total_steps is None else int(total_steps)
            read = {name: self._number(name, value) for name, value in values.items()}
            found = {name: number for name, number in read.items() if number is not None}
            if not is_computed:
                self._unfinished_at = time.time()
            when = max(when, self._unfinished_at)
            self._divergence.add(self._step, when, found)
            rows.append([self._step, round(when, 4), found])
        return rows

    def _number(self, name: str, value: Any) -> float | None:
        if value is None or type(value) is float:
            return value  # type: ignore[no-any-return]
        try:
            number = value.item() if hasattr(value, "item") else value
            is_whole = isinstance(number, numbers.Integral) and abs(int(number)) <= _LARGEST_WHOLE
            return int(number) if is_whole else float(number)
        except OverflowError:
            self._warn(name, f"{name} is too large for a float, so jt.report records it as infinite.")
            return _as_float(value)
        except Exception as error:
            message = f"jt.report could not read {name}: {str(error)[:200]}"
            if type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError") and not value.is_deleted():
                self._failed.setdefault(name, message)
            else:
                self._warn(name, f"{message} If it is donated to a later step, report float({name}).")
            return None

    def _warn(self, name: str, message: str) -> None:
        if name not in self._lost:
            self._lost.add(name)
            self._emit(records.Warning(message))


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _computed(queued: _Report) -> bool:
    try:
        values = (queued[0], queued[3], *queued[2].values())
        return all(value.is_ready() for value in values if hasattr(value, "is_ready"))
    except RuntimeError:  # Deleted or failed: reading it says which.
        return True


_reporter: Reporter | None = None
_last_printed = 0.0
# Types that have passed the slow check once. An array's shape and dtype are checked every time.
_number_types: set[type] = {int, float, bool, type(None)}
_array_types: set[type] = set()
_real_dtypes: set[Any] = set()


def activate(reporter: Reporter | None) -> None:
    global _reporter
    _reporter = reporter
    if reporter is not None and (job := context.current()) is not None:
        job.on_return.append(reporter.finish)


def next_step(at: float | None = None) -> int:
    """The step that `report` would use next, now or at an earlier `time.time()`, for a checkpoint to keep."""
    return 0 if _reporter is None else _reporter.next_step(at)


def resume(restored: int, next_step: int) -> None:
    """Let the default step go on from where it stood at the checkpoint of step `restored`."""
    if _reporter is not None:
        # One short of the step, the loop saves first and then reports, so that report has been made.
        _reporter.go_on_from(restored if restored == next_step + 1 else next_step)


def report(step: Any = None, *, total_steps: Any = None, **values: Any) -> None:
    """Record metrics, for the charts under the cell and for `job.metrics()`.

    It never waits for another rank or for the device, and any subset of ranks may call it. Called
    in the notebook itself, it prints the values, at most once a second.

    Args:
        step: Where on the x axis. By default, one more than this rank's last; after
            `jt.restore`, than its last before that checkpoint.
        total_steps: The length of the run, for the progress bar.
        **values: Python, NumPy or JAX scalars. NaN and infinity are kept; None is left out.
    """
    for name, value in values.items():
        kind = type(value)
        if not (
            kind in _number_types
            or (kind in _array_types and not value.shape and value.dtype in _real_dtypes)
        ):
            values[name] = _checked(name, value)
    if not _RESERVED.isdisjoint(values):
        raise ValueError(
            "jt.report records `rank` and `time` itself. Give your metric another name, such as `seconds`."
        )
    if step is not None and (type(step) is not int or abs(step) > _LARGEST_WHOLE):
        step = _whole("step", step)
    if total_steps is not None and (type(total_steps) is not int or abs(total_steps) > _LARGEST_WHOLE):
        total_steps = _whole("total_steps", total_steps)
    if _reporter is None:
        _print(step, values)
    else:
        _reporter.pending.append((step, time.time(), values, total_steps))


def _checked(name: str, value: Any) -> Any:
    kind = type(value)
    if isinstance(value, numbers.Real):
        _number_types.add(kind)
        return value
    if any(base.__name__ == "Tracer" for base in kind.__mro__):
        raise TypeError(
            f"jt.report got a traced value for {name}, so it is inside jit, grad or scan. "
            "Return the value from that function, and report it outside."
        )
    shape, dtype = getattr(value, "shape", None), getattr(value, "dtype", None)
    if shape is None or not str(dtype).startswith(("float", "bfloat", "int", "uint", "bool")):
        raise TypeError(
            f"jt.report takes real numbers, and {name} is {dtype or kind.__name__}. Use print() for it."
        )
    if shape:
        raise TypeError(
            f"jt.report takes scalars, and {name} has shape {shape}. Reduce it, as in {name}.mean()."
        )
    if not hasattr(value, "is_ready"):
        # A NumPy array or an NNX variable may be changed in place after the call.
        return (
            value.item() if kind.__module__.startswith(("numpy", "ml_dtypes")) else _checked(name, value[...])
        )
    _array_types.add(kind)
    _real_dtypes.add(dtype)
    return value


def _whole(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        raise TypeError("jt.report takes its metrics as keywords. For a dict: jt.report(step, **metrics).")
    value = _checked(name, value)
    if hasattr(value, "is_ready"):
        if value.dtype.kind in "iu":
            return value
    elif abs(value) > _LARGEST_WHOLE:
        raise ValueError(f"jt.report needs a {name} that fits in 64 bits. Report larger numbers as a metric.")
    elif float(value).is_integer():
        return int(value)
    raise TypeError(f"jt.report needs a whole number for {name}. Report fractions of an epoch as a metric.")


def _print(step: Any, values: dict[str, Any]) -> None:
    global _last_printed
    if time.monotonic() - _last_printed >= 1:
        _last_printed = time.monotonic()
        parts = [] if step is None else [f"step {int(step)}"]
        parts += [f"{name} {_as_float(value):.4g}" for name, value in values.items() if value is not None]
        print(*parts, sep="  ")
