"""One output: keeps its static view current, and feeds its widget if it has one."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

from ..views.presenter import MIME_TYPE, Parts, Presenter
from . import panels
from .front_end import FrontEndKind

_log = logging.getLogger(__name__)

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# An update is followed by a pause this many times as long, so that watching takes 1% of a core.
_THRIFT = 100
# A widget that hears nothing for three of the longest pauses takes its kernel for dead.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
# A view of nothing that runs falls silent after this long. Updates keep a kernel from being culled.
_SILENT_AFTER = 300.0


def widget_view(widget: Any) -> dict[str, Any]:
    return {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}


class Panel:
    """The live view under one cell.

    With a `box` it appears in that ipywidgets box, and not in the cell's output. A notebook saves no
    box, so `save` is given the static view's HTML whenever the last one has become untrue.
    """

    def __init__(
        self, presenter: Presenter, box: Any = None, save: Callable[[str], None] | None = None
    ) -> None:
        self.presenter, self._box, self._save = presenter, box, save
        self.id = secrets.token_hex(6)
        self._panels = panels.current()
        front_end = self._panels.front_end
        self.kind = FrontEndKind.WIDGET if box else front_end.kind
        self.cell_id = None if box else front_end.cell_id
        # Kept, since `%%capture` in a later cell swaps the shell's.
        self._publisher = front_end.shell.display_pub
        self._wake = threading.Event()
        self._link: Any = None
        self._cursor = self._painted = self._mark = ""
        self._closed = self._heard = self._followed = False
        self._began = self._whole_at = self._stirred_at = time.monotonic()
        self._parts: Parts | None = None
        self._is_silent = False
        self._due = self._earliest = 0.0
        self._panels.open[self.id] = self

    def start(self) -> None:
        """Appear now, and keep up to date in the background."""
        self.update()
        self._keep_up()

    def _keep_up(self) -> None:
        if not (self.presenter.over or self._followed or self.kind is FrontEndKind.HEADLESS):
            self._followed = True
            threading.Thread(target=self._follow, name="jaxtrain-panel", daemon=True).start()

    def poll(self) -> None:
        """Update if it is time to."""
        now = time.monotonic()
        if now >= self._due or (now >= self._earliest and self.presenter.mark() != self._mark):
            self.update()

    def update(self) -> None:
        with self.presenter.lock:
            if self._closed:
                return
            began = time.thread_time()
            last_mark, self._mark = self._mark, self.presenter.mark()
            parts = self.presenter.collect()
            if self._save and (self._mark != last_mark or self.presenter.over):
                self._save(self.presenter.output(parts, self._mark)["text/html"])
            if parts != self._parts or not self.presenter.resting:
                self._parts, self._stirred_at, self._is_silent = parts, time.monotonic(), False
            age = time.monotonic() - self._began
            if self._box or (self.kind is FrontEndKind.WIDGET and not self.presenter.over):
                self._feed(parts)
                pause = 0.5 if age < 5 else 1 if age < 20 else 2 if age < 600 else 5
                pause = min(max(pause, (time.thread_time() - began) * _THRIFT), _LONGEST_PAUSE)
            else:
                self._paint(self.presenter.output(parts, self._mark))
                pause = min(15 + age / 20, 60)
                if self.presenter.over:
                    self.close()
            self._earliest, self._due = time.monotonic() + _SHORTEST_PAUSE, time.monotonic() + pause

    def serve(self, request: dict[str, Any]) -> None:
        """Answer the widget. Runs in a thread of its own."""
        if "path" not in request:  # It has just been drawn, and holds nothing.
            self._heard, self._cursor, self._is_silent = True, "", False
            self.update()
            return
        reply = {"number": request["number"]}
        try:
            reply["answer"] = self._panels.routes.answer(request["method"], request["path"], request["query"])
        except Exception as error:  # Whatever it is, the page is waiting.
            reply["error"] = str(error)
        if not self._closed:
            self._link.send(reply)
        if request["method"] != "GET":
            self._due = 0
            self._wake.set()

    def cell_ended(self) -> None:
        """A headless run saves only what is shown while a cell runs, and any cell may be its last."""
        if self.kind is FrontEndKind.HEADLESS:
            self.presenter.refresh()
            self.update()
        self._wake.set()

    def close(self) -> None:
        """Stop for good. The static view stays as it is."""
        with self.presenter.lock:
            self._closed = True
            self._wake.set()
            self._panels.open.pop(self.id, None)
            if self._link:
                self._link.close()

    def _follow(self) -> None:
        rest = 0.5
        while not self.presenter.over and not self._closed:
            self._wake.wait(rest)
            self._wake.clear()
            began = time.monotonic()
            try:
                self.presenter.refresh()
                self.poll()
            except Exception:  # One bad update must not freeze the view for good.
                _log.info("A view could not be updated", exc_info=True)
            # A view may stay open for days, and a refresh may make requests.
            shortest = 5 if self.presenter.resting else 0.5
            rest = max(shortest, min(10 * (time.monotonic() - began), _LONGEST_PAUSE))

    def _feed(self, parts: Parts) -> None:
        if self._is_silent:
            return
        # A page cannot say what it has missed while a cell holds up the kernel.
        if not self._heard and time.monotonic() - self._whole_at > _LONGEST_PAUSE:
            self._cursor, self._whole_at = "", time.monotonic()
        update = self.presenter.update(parts, self._cursor)
        self._cursor = update["cursor"]
        if self._link:
            self._is_silent = self.presenter.resting and time.monotonic() > self._stirred_at + _SILENT_AFTER
            self._link.send({"update": update, "silent": self._is_silent})
            return
        from .widget import ViewWidget

        address = vars(self.presenter.address)
        settings = {"panel": self.id, "control": self._panels.control, "address": address, "first": update}
        self._link = ViewWidget(settings, self._panels.receive)
        self._keep_up()  # Also while the cell waits at a debugger's prompt, or the widget would give up.
        if self._box:
            self._box.children = [self._link]
        else:
            output = self.presenter.output(parts, self._mark)
            del output[MIME_TYPE]  # The extension would draw it, from a server that cannot see the job.
            self._paint({**output, WIDGET_VIEW: widget_view(self._link)})

    def _paint(self, output: dict[str, Any]) -> None:
        if (look := repr(output)) != self._painted:
            transient = {"display_id": f"jaxtrain-{self.id}"}
            self._publisher.publish(output, {}, transient=transient, update=bool(self._painted))
            self._painted = look
