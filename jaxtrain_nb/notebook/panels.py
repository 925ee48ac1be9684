"""This kernel's panels, and what they share."""

import threading
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from .front_end import CONTROL_MESSAGE, FrontEnd

if TYPE_CHECKING:
    from ..views.routes import Routes
    from .panel import Panel


class Panels:
    """All live views of this kernel.

    `control` is the type of the control-channel messages that this kernel hears, if it can.
    """

    def __init__(self) -> None:
        self.front_end = FrontEnd()
        self.open: dict[str, Panel] = {}
        self.control = CONTROL_MESSAGE if self.front_end.listen(self.receive) else None
        self.front_end.shell.events.register("pre_run_cell", self._before_cell)
        self.front_end.shell.events.register("post_run_cell", self._after_cell)

    @cached_property
    def routes(self) -> "Routes":
        from ..views.routes import Routes

        return Routes()

    def receive(self, request: dict[str, Any]) -> None:
        # Stopping a job can take minutes, and the thread that called us also serves interrupts.
        if panel := self.open.get(request.get("panel", "")):
            threading.Thread(
                target=panel.serve, args=(request,), name="jaxtrain-request", daemon=True
            ).start()

    def _before_cell(self, info: Any) -> None:
        # Running a cell again clears its outputs.
        if self.front_end.cell_started() and (cell := self.front_end.cell_id):
            for panel in list(self.open.values()):
                if panel.cell_id == cell:
                    panel.close()

    def _after_cell(self, result: Any) -> None:
        self.front_end.cell_ended()
        for panel in list(self.open.values()):
            panel.cell_ended()


@cache
def current() -> Panels:
    return Panels()
