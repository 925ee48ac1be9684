"""One live output: when it is updated, what is sent, and how its static view is kept current."""

import json
import logging
import threading
import time
from collections.abc import Hashable
from typing import Any, ClassVar

from ..protocol.errors import JaxtrainError
from . import page_connection
from .front_end import FrontEndKind

_log = logging.getLogger(__name__)
Parts = dict[str, Any]

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# An update is followed by a pause this many times as long, so that watching takes 1% of a core.
_THRIFT = 100
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0


class Panel:
    """Subclasses say what there is to show, as named parts. Only the parts that changed are sent.

    Attributes:
        over: Nothing more will change.
        resting: Only the clock is changing, which is no reason to leave the notebook unsaved.
        blocking: A cell is waiting for this panel.
        problem: Why the last refresh or request failed.
    """

    kind: ClassVar[str]
    refresh_seconds = 0.5

    def __init__(self) -> None:
        self.over = self.resting = self.blocking = False
        self.problem = ""
        self._page = page_connection.current()
        self._front_end = self._page.front_end.kind
        self.cell_id = self._page.front_end.cell_id
        # Kept, since `%%capture` in a later cell swaps the shell's.
        self._publisher = self._page.front_end.shell.display_pub
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._own_link: Any = None
        self._box: Any = None
        self._parent: Panel | None = None
        self._sent: dict[str, str] = {}
        self._painted = ""
        self._closed = self._adopted_late = False
        self._mark: Hashable = None
        self._began = time.monotonic()
        self._due = self._earliest = self._paint_due = 0.0
        self.id = self._page.add(self)

    def refresh(self) -> None:
        """Fetch what is new."""
        raise NotImplementedError

    def mark(self) -> Hashable:
        """Something cheap that changes when the news should not wait for the next update."""
        raise NotImplementedError

    def collect(self) -> Parts:
        """All that there is to show, of bounded size. Sets `over`."""
        raise NotImplementedError

    def additions(self, afresh: bool) -> Parts:
        """Parts that the page adds to what it has."""
        return {}

    def static_view(self, parts: Parts) -> tuple[str, str]:
        """The parts as static HTML, and as plain text."""
        raise NotImplementedError

    def act(self, request: dict[str, Any]) -> None:
        """Do what a button asks. Runs in a thread of its own."""

    def put_in(self, box: Any, front_end: FrontEndKind) -> None:
        """Appear in an ipywidgets box, and not in a cell's output."""
        self._box, self._front_end, self.cell_id = box, front_end, None

    def put_under(self, parent: "Panel") -> None:
        """Appear only inside another panel's live view."""
        self._parent, self._front_end, self.cell_id = parent, parent._front_end, parent.cell_id

    def start(self) -> None:
        """Appear now, and keep up to date in the background."""
        self.update()
        if not self.over and self._front_end is not FrontEndKind.HEADLESS:
            threading.Thread(target=self._follow, name="jaxtrain-panel", daemon=True).start()

    def poll(self) -> None:
        """Update if it is time to."""
        now = time.monotonic()
        if now >= self._due or (now >= self._earliest and self.mark() != self._mark):
            self.update()
        self._page.signal()

    def update(self, afresh: bool = False, paint: bool = False) -> None:
        with self._lock:
            if self._closed:
                return
            began = time.thread_time()
            mark = self.mark()
            parts = self.collect()
            now = time.monotonic()
            age = now - self._began
            static = None
            outdated = mark != self._mark or (now >= self._paint_due and not self.resting)
            if not self._parent and (paint or outdated or self.over):
                static = self._bundle(parts)
                watched = self._page.seen or self._front_end is FrontEndKind.HEADLESS
                self._paint_due = now + min((15 if watched else 2) + age / 20, 60)
            message = None if self._front_end is FrontEndKind.HEADLESS else self._message(parts, afresh)
            cost = time.thread_time() - began
            self._deliver(message, static)
            pause = 0.5 if age < 5 else 1 if age < 20 else 2 if age < 600 else 5
            self._mark, self._earliest = mark, now + _SHORTEST_PAUSE
            self._due = now + min(max(pause, cost * _THRIFT), _LONGEST_PAUSE)

    def resend(self) -> None:
        """Send everything, for a page that has nothing."""
        self._adopted_late = True
        self.update(afresh=True, paint=True)

    def serve(self, request: dict[str, Any]) -> None:
        if request.get("action") == "resend":
            self.resend()
            return
        self.problem = ""
        try:
            self.act(request)
        except (JaxtrainError, OSError) as error:
            self.problem = str(error)
        self.update()

    def cell_ended(self) -> None:
        """A headless run saves only what is shown while a cell runs, and any cell may be its last."""
        if self._front_end is FrontEndKind.HEADLESS:
            self.refresh()
            self.update(paint=True)

    def close(self) -> None:
        """Stop for good. The static view stays as it is."""
        with self._lock:
            self._closed = True
            self._wake.set()
            self._page.panels.pop(self.id, None)
            if self._own_link:
                self._own_link.close()
            elif self._sent:
                self._send({"panel": self.id, "closed": True})

    def _follow(self) -> None:
        while not self.over and not self._closed:
            self._wake.wait(self.refresh_seconds)
            self._wake.clear()
            try:
                self.refresh()
                self.poll()
            except Exception:  # One bad update must not freeze the view for good.
                _log.info("A view could not be updated", exc_info=True)

    def _message(self, parts: Parts, afresh: bool) -> dict[str, Any]:
        afresh = afresh or not self._sent
        texts = {name: _encode(part) for name, part in parts.items()}
        changed = {name: text for name, text in texts.items() if afresh or text != self._sent.get(name)}
        changed |= {name: _encode(part) for name, part in self.additions(afresh).items()}
        self._sent = texts
        return {"panel": self.id, "kind": self.kind, "afresh": afresh, "parts": changed}

    def _bundle(self, parts: Parts) -> dict[str, Any]:
        html, text = (each.encode(errors="replace").decode() for each in self.static_view(parts))
        # The class is all that survives in an untrusted notebook. MathJax would read $...$ in a log.
        classes = f"jt-static jt-panel-{self.id} tex2jax_ignore mathjax_ignore"
        return {"text/html": f'<div class="{classes}">{html}</div>', "text/plain": text}

    def _deliver(self, message: dict[str, Any] | None, static: dict[str, Any] | None) -> None:
        if message and static and self._front_end is FrontEndKind.OTHER:
            self._deliver_framed(message, static)
            return
        if message:
            if static and self._adopted_late:
                # A reloaded page has forgotten which output to update, so our script does that.
                message |= {"staticView": static, "cell": self.cell_id if self.blocking else None}
            if message["parts"] or "staticView" in message:
                self._send(message)
        if static:
            self._paint(static)

    def _deliver_framed(self, message: dict[str, Any], static: dict[str, Any]) -> None:
        """Outside JupyterLab the output is a widget of its own, until the static view takes its place."""
        if self.over:
            self._paint(static)
            self.close()
        elif self._own_link:
            self._send(message)
        else:
            self._own_link = self._page.new_link(first=message)
            view = {"version_major": 2, "version_minor": 0, "model_id": self._own_link.model_id}
            self._paint({**static, _WIDGET_VIEW: view})

    def _send(self, message: dict[str, Any]) -> None:
        if self._parent:
            self._parent._send(message)
        elif self._front_end is FrontEndKind.LAB:
            self._page.send(message)
        elif self._own_link:
            self._own_link.send(message)

    def _paint(self, bundle: dict[str, Any]) -> None:
        if self._box is not None:
            self._paint_box(bundle)
        elif bundle["text/html"] != self._painted:
            transient = {"display_id": f"jaxtrain-{self.id}"}
            self._publisher.publish(bundle, {}, transient=transient, update=bool(self._painted))
        self._painted = bundle["text/html"]

    def _paint_box(self, bundle: dict[str, Any]) -> None:
        from ipywidgets import HTML

        if _WIDGET_VIEW in bundle:
            self._box.children = [self._own_link]
        elif self._painted and not self._own_link:
            self._box.children[0].value = bundle["text/html"]
        else:
            self._box.children = [HTML(bundle["text/html"])]


def _encode(part: Any) -> str:
    return json.dumps(part, separators=(",", ":"), allow_nan=False)
