"""The widget that draws a live view where no server does. It is slow to import, so that is done on use."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets


class ViewWidget(anywidget.AnyWidget):
    _esm = (Path(__file__).with_name("static") / "widget.js").read_text("utf-8")
    settings = traitlets.Dict().tag(sync=True)

    def __init__(self, settings: dict[str, Any], receive: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(settings=settings)
        self.on_msg(lambda widget, request, buffers: receive(request))
