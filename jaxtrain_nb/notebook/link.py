"""The widgets that carry our JavaScript to the page. Importing them takes a while, so it is done on use."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets

_STATIC = Path(__file__).with_name("static")


@cache
def _sources() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in _STATIC.iterdir() if path.is_file()}


class _Script(anywidget.AnyWidget):
    settings = traitlets.Dict().tag(sync=True)
    # The default would make a second widget for each of ours.
    layout = traitlets.Any(None)


class Link(_Script):
    """Loads the modules in `static/`, and passes messages between them and the kernel."""

    _esm = _sources()["loader.js"]
    sources = traitlets.Dict().tag(sync=True)

    def __init__(self, settings: dict[str, Any], receive: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(settings=settings, sources=_sources())
        self.on_msg(lambda widget, request, buffers: receive(request))


class Beacon(_Script):
    """A few lines that make a page with no `Link` ask for one."""

    _esm = _sources()["beacon.js"].replace(
        'import { sendControl } from "./channel.js";', _sources()["channel.js"]
    )
