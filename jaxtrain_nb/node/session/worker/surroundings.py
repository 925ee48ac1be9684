"""What a session's cells have changed in their process besides its variables, for the next worker."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from ....compat import jax_private
from ....shipping import generators, library_settings, placements, unpacking
from ....shipping.recipes import Call, is_plain
from ....training import meshes
from . import saving

ACTIVE_MESH = "<active mesh>"
_GENERATORS = ("random", "numpy.random", "torch")
# Stands for the folder of the session's files, which is elsewhere after a pause. No path can hold it.
_HOME = "\0"


class Surroundings:
    """The state of the process outside the variables, as far as cells have changed it.

    Made before any cell runs, so that only the cells' doing is carried over.
    """

    def __init__(self, home: Path) -> None:
        self._environment, self._config = dict(os.environ), dict(jax.config.values)
        self._home, self._path = str(home), list(sys.path)
        self._active_mesh: Any = None
        self._settings: dict[str, Any] = {}

    def look(self) -> None:
        """Call it on the main thread, which alone knows the mesh of `jax.set_mesh` and some settings."""
        mesh = jax_private.active_meshes()[0]
        self._active_mesh = mesh if isinstance(mesh, jax.sharding.Mesh) and not mesh.empty else None
        self._settings = library_settings.read()

    def changes(self) -> Call:
        environment = {k: v for k, v in os.environ.items() if self._environment.get(k) != v}
        config = {k: v for k, v in jax.config.values.items() if is_plain(v) and self._config.get(k, v) != v}
        states = generators.states(name for name in _GENERATORS if name in sys.modules)
        both = meshes.current_mesh(), self._active_mesh
        cwd = os.getcwd().replace(self._home, _HOME)
        path = [(n, str(p).replace(self._home, _HOME)) for n, p in enumerate(sys.path) if p not in self._path]
        return Call(surround, environment, config, cwd, path, states, both, self._settings)


def surround(
    environment: dict[str, str],
    config: dict[str, Any],
    cwd: str,
    path: list[tuple[int, str]],
    states: Any,
    both: Any,
    settings: dict[str, Any] | None = None,
) -> None:
    """Stored pickles name this function. Those of format 1 have no `settings`."""
    home = str(saving.current_loader().home)
    os.environ.update(environment)
    with suppress(FileNotFoundError):  # It was on another node.
        os.chdir(cwd.replace(_HOME, home))
    for place, folder in path:
        if (folder := folder.replace(_HOME, home)) not in sys.path:
            sys.path.insert(place, folder)
    library_settings.apply(settings or {})
    for name, value in config.items():
        jax.config.update(name, value)
    generators.restore(states)
    default, active = both
    if default in placements.remakes:
        placements.remakes[default]()
    unpacking.current.get().main[ACTIVE_MESH] = active
