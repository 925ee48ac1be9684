"""What a notebook saves of the launcher, whose form lives only as long as its kernel."""

import secrets
import threading
from typing import Any

from ..views import markup

_NOTE = "Run this cell in JupyterLab to get the form."


class SavedCopy:
    """An output with each job that the form shows, under its line. Before any, it has the form's line.

    Attributes:
        hiding_style: HTML for the form, which hides the copy for as long as the form is on the page.
    """

    def __init__(self, title: str) -> None:
        self._title = title
        self._id = f"jt-copy-{secrets.token_hex(6)}"
        self.hiding_style = f"<style>.{self._id} {{ display: none }}</style>"
        self._lock = threading.Lock()
        self._classes = self._line = self._published = ""
        self._jobs: dict[str, str] = {}
        self._publisher: Any = None

    def show(self, publisher: Any, follows_form: bool) -> None:
        with self._lock:
            # By this class, the lab extension hides the output above once its form is dead.
            self._classes = f"jt-launcher-copy {self._id}" if follows_form else self._id
            self._publisher, self._published = publisher, ""
            self._publish()

    def set_line(self, html: str) -> None:
        with self._lock:
            self._line = html
            self._publish()

    def set_job(self, job_id: str, line: str, html: str) -> None:
        with self._lock:
            self._jobs[job_id] = line + html
            self._publish()

    def drop_job(self, job_id: str) -> None:
        with self._lock:
            self._jobs.pop(job_id, None)

    def _publish(self) -> None:
        shown = list(reversed(self._jobs.values())) or [self._line]
        card = markup.card(self._title, markup.block(markup.faint(_NOTE)), *shown)
        html = f'<div class="{self._classes}">{card}</div>'
        if self._publisher and html != self._published:
            output = {"text/html": html, "text/plain": _NOTE}
            self._publisher.publish(
                output, {}, transient={"display_id": self._id}, update=bool(self._published)
            )
            self._published = html
