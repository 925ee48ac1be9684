"""`!command` and the few magics that run on a rank, where there may be no IPython."""

import inspect
import json
import os
import re
import shlex
import site
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

import jax

from ....protocol.records import Phase, Record
from ....protocol.settings import Placement
from ....protocol.typed import to_json
from ....protocol.wording import plural
from ....training import context
from ....training.agreement import gather
from ... import installer
from ...rank.display import as_text

_TIMEIT_SECONDS, _TIMEIT_RUNS = 0.2, 7


class Shell:
    """A cell's IPython syntax is rewritten into calls of this."""

    def __init__(
        self, namespace: dict[str, Any], placement: Placement, emit: Callable[[Record], None]
    ) -> None:
        self._namespace = namespace
        self._cache = Path(placement.cache)
        self._emit = emit
        self._installs = placement.output("installs.json")

    @property
    def installs(self) -> list[list[str]]:
        """The requirements of each `%pip install` so far, in this worker or an earlier one."""
        return json.loads(self._installs.read_bytes()) if self._installs.exists() else []

    def install(self, wanted: list[str]) -> None:
        base = Path(installer.further_environment(wanted, self._cache, self._emit)).parents[1]
        self._emit(Phase("running"))
        packages = sysconfig.get_path("purelib", "venv", vars={"base": str(base)})
        if packages not in sys.path:
            sys.path.insert(0, packages)
            site.addsitedir(packages)
            self._installs.write_bytes(to_json([*self.installs, wanted]))
        os.environ["PATH"] = os.pathsep.join([str(base / "bin"), os.environ.get("PATH", "")])
        invalidate_caches()

    def system(self, command: str) -> None:
        self._namespace["_exit_code"] = subprocess.run(self._expanded(command), shell=True).returncode

    def getoutput(self, command: str) -> list[str]:
        return subprocess.getoutput(self._expanded(command)).splitlines()

    def run_line_magic(self, name: str, line: str) -> Any:
        return getattr(self, f"_{name}")(line if name.startswith("pinfo") else self._expanded(line))

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name == "writefile":
            *flags, path = shlex.split(self._expanded(line))
            with open(path, "a" if flags else "w", encoding="utf-8") as file:
                file.write(cell)
        else:
            subprocess.run([name, "-c", cell], check=True)

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        _say_time(began)

    def timed(self, compute: Callable[[], Any]) -> Any:
        with self.timing():
            return jax.block_until_ready(compute())

    def time_cell(self) -> None:
        began, job = time.perf_counter(), context.current()
        assert job

        def say() -> None:
            job.on_return.remove(say)
            _say_time(began)

        job.on_return.append(say)

    def timeit(self, compute: Callable[[], Any]) -> None:
        """Every rank makes as many calls, since they may hold collectives."""

        def seconds_for(calls: int) -> float:
            began = time.perf_counter()
            for _ in range(calls):
                jax.block_until_ready(compute())
            return (time.perf_counter() - began) / calls

        seconds_for(1)
        calls = min(gather("%timeit", max(int(_TIMEIT_SECONDS / max(seconds_for(1), 1e-6)), 1)))
        best = min(seconds_for(calls) for _ in range(_TIMEIT_RUNS))
        _say(f"{_seconds(best)} per loop (best of {_TIMEIT_RUNS} runs, {plural(calls, 'loop')} each)")

    def _expanded(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            try:
                return "$" if found[0] == "$$" else str(eval(found[1] or found[2], self._namespace))
            except Exception:  # It is the shell's own, such as $HOME.
                return found[0]

        return re.sub(r"\$\$|\$(\w+)|(?<!\$)\{([^{}]+)\}", value, text)

    def _pip(self, line: str) -> None:
        verb, *words = shlex.split(line) or ["help"]
        if verb != "install":
            subprocess.run([sys.executable, "-m", "pip", verb, *words], check=True)
            return
        wanted = [word for word in words if word not in ("-q", "--quiet", "-U", "--upgrade")]
        if not wanted or any(word.startswith("-") for word in wanted):
            raise ValueError("On the ranks, %pip install takes requirements, and no option but -q and -U.")
        self.install(wanted)

    def _env(self, line: str) -> str | None:
        name, *value = re.split(r"\s*[= ]\s*", line.strip(), maxsplit=1)
        if not value:
            return os.environ[name] if name else " ".join(sorted(os.environ))
        os.environ[name] = value[0]
        return None

    def _cd(self, line: str) -> None:
        os.chdir(os.path.expanduser(line.strip().strip("'\"") or "~"))
        print(os.getcwd())

    def _pwd(self, _: str) -> str:
        return os.getcwd()

    def _ls(self, line: str) -> None:
        subprocess.run(f"ls {line}", shell=True)

    def _pinfo(self, name: str, with_source: bool = False) -> None:
        try:
            value = eval(name, self._namespace)
        except (NameError, AttributeError):
            print(f"Object `{name}` not found.")
            return
        facts = {
            "Type": lambda: type(value).__name__,
            "Signature": lambda: f"{name}{inspect.signature(value)}",
        }
        facts |= {} if callable(value) else {"String form": lambda: as_text(value)}
        facts["Docstring"] = lambda: inspect.getdoc(value) or "<no docstring>"
        facts |= {"Source": lambda: "\n" + inspect.getsource(value)} if with_source else {}
        for title, find in facts.items():
            try:
                print(f"{title}: {find()}")
            except (TypeError, ValueError, OSError):
                continue

    def _pinfo2(self, name: str) -> None:
        self._pinfo(name, with_source=True)


def _say_time(began: float) -> None:
    _say(f"Wall time: {_seconds(time.perf_counter() - began)}")


def _say(text: str) -> None:
    if jax.process_index() == 0:
        print(text)


def _seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "μs")
    return f"{seconds * scale:.3g} {unit}"
