"""Connects this kernel's panels to the page."""

import itertools
import secrets
import threading
import time
from functools import cache
from typing import TYPE_CHECKING, Any

from .front_end import CONTROL_MESSAGE, FrontEnd

if TYPE_CHECKING:
    from .link import Beacon, Link
    from .panel import Panel

# Beyond this many, the oldest panels that have stopped changing are left to their static views.
_MOST_PANELS = 50
_BEACON_SECONDS = 5.0


class PageConnection:
    """`seen` says whether a page has answered. Until then the static views are all that anyone sees."""

    def __init__(self) -> None:
        self.front_end = FrontEnd()
        self.panels: dict[str, Panel] = {}
        self.seen = False
        self._token = secrets.token_hex(4)
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._link: Link | None = None
        self._beacon: Beacon | None = None
        self._opened_at = self._beacon_at = time.monotonic()
        self._control = CONTROL_MESSAGE if self.front_end.listen(self.receive) else None
        self.front_end.shell.events.register("pre_run_cell", self._before_cell)
        self.front_end.shell.events.register("post_run_cell", self._after_cell)

    def add(self, panel: "Panel") -> str:
        """Keep a panel, and return its id."""
        settled = [each for each in list(self.panels.values()) if each.over]
        for old in settled[:-_MOST_PANELS]:
            old.close()
        name = f"{self._token}-{next(self._numbers)}"
        self.panels[name] = panel
        return name

    def new_link(self, **settings: Any) -> "Link":
        from .link import Link

        return Link({"token": self._token, "control": self._control, **settings}, self.receive)

    def send(self, message: dict[str, Any]) -> None:
        """Send through the one link that all panels share in JupyterLab."""
        with self._lock:
            # `ipywidgets.Widget.close_all()` closes ours too.
            if self._link is None or self._link.comm is None:
                self._link = self.new_link()
                self._opened_at = self._beacon_at = time.monotonic()
            self._link.send(message)

    def signal(self) -> None:
        """Let a page that was loaded during this cell find us. It cannot fetch widgets before the end."""
        with self._lock:
            due = time.monotonic() - self._beacon_at > _BEACON_SECONDS
            if due and self.seen and self._link and self._control and self.front_end.busy:
                from .link import Beacon

                self._close_beacon()
                self._beacon = Beacon(settings={"token": self._token, "control": self._control})
                self._beacon_at = time.monotonic()

    def receive(self, request: dict[str, Any]) -> None:
        # Stopping a job can take minutes, and the thread that called us also serves interrupts.
        threading.Thread(target=self._serve, args=(request,), name="jaxtrain-request", daemon=True).start()

    def _serve(self, request: dict[str, Any]) -> None:
        action = request.get("action")
        if action == "hello":
            self.seen = True
            for each in list(self.panels.values()):
                if each.blocking and request.get("late"):
                    each.resend()
        elif action == "relink":
            with self._lock:
                if self._link and self._opened_at < self._beacon_at:
                    self._link.close()
                    self._link, self._opened_at = self.new_link(late=True), time.monotonic()
        elif panel := self.panels.get(request.get("panel", "")):
            panel.serve(request)

    def _close_beacon(self) -> None:
        with self._lock:
            if self._beacon:
                self._beacon.close()
                self._beacon = None

    def _before_cell(self, info: Any) -> None:
        # Running a cell again clears its outputs.
        if self.front_end.cell_started() and (cell := self.front_end.cell_id):
            for panel in list(self.panels.values()):
                if panel.cell_id == cell:
                    panel.close()

    def _after_cell(self, result: Any) -> None:
        self.front_end.cell_ended()
        self._close_beacon()
        for panel in list(self.panels.values()):
            if not panel.over:
                panel.cell_ended()


@cache
def current() -> PageConnection:
    return PageConnection()
