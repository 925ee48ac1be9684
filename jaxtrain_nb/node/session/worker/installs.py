"""`%pip` on a session's rank, which installs into a folder of the session's own."""

import json
import os
import shlex
import site
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from importlib import invalidate_caches
from pathlib import Path

from ....protocol.records import Phase, Record
from ....protocol.settings import Placement
from ....protocol.typed import to_json
from ... import installer


class Installs:
    """The packages that a session's cells have installed, which a resumed session installs again."""

    def __init__(self, placement: Placement, emit: Callable[[Record], None]) -> None:
        self._cache = Path(placement.cache)
        self._emit = emit
        self._file = placement.output("installs.json")

    @property
    def so_far(self) -> list[list[str]]:
        """The requirements of each `%pip install`, in this worker or an earlier one."""
        return json.loads(self._file.read_bytes()) if self._file.exists() else []

    def install(self, wanted: list[str]) -> None:
        base = Path(installer.further_environment(wanted, self._cache, self._emit)).parents[1]
        self._emit(Phase("running"))
        packages = sysconfig.get_path("purelib", "venv", vars={"base": str(base)})
        if packages not in sys.path:
            sys.path.insert(0, packages)
            site.addsitedir(packages)
            self._file.write_bytes(to_json([*self.so_far, wanted]))
        os.environ["PATH"] = os.pathsep.join([str(base / "bin"), os.environ.get("PATH", "")])
        invalidate_caches()

    def pip(self, line: str) -> None:
        verb, *words = shlex.split(line) or ["help"]
        if verb != "install":
            subprocess.run([sys.executable, "-m", "pip", verb, *words], check=True)
            return
        wanted = [word for word in words if word not in ("-q", "--quiet", "-U", "--upgrade")]
        if not wanted or any(word.startswith("-") for word in wanted):
            raise ValueError("On the ranks, %pip install takes requirements, and no option but -q and -U.")
        self.install(wanted)
