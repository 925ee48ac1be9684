"""What a live view shows, whether a kernel or the Jupyter server supplies it."""

import json
import threading
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

Parts = dict[str, Any]

# An output of this type says where its live view is. The number is that of its format.
MIME_TYPE = "application/vnd.jaxtrain.view.v1+json"


@dataclass(frozen=True)
class Address:
    """Where a view is among the routes of `views.routes`."""

    path: str
    query: dict[str, str]


class Presenter(ABC):
    """Says what there is to show as named parts, of bounded size. Hold `lock` to use it.

    Attributes:
        over: Nothing more will change.
        resting: Nothing is running, so there is no hurry to look again.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.over = self.resting = False
        self.lock = threading.RLock()

    @abstractmethod
    def refresh(self) -> None:
        """Fetch what is new."""

    @abstractmethod
    def mark(self) -> str:
        """Something cheap that changes when a saved copy has become untrue. The same in every process."""

    @abstractmethod
    def collect(self) -> Parts:
        """Sets `over` and `resting`."""

    @abstractmethod
    def static_view(self, parts: Parts) -> tuple[str, str]:
        """The parts as HTML, and as plain text."""

    def preview(self) -> Parts | None:
        """What can be shown at once, if the first `refresh` is still to come and may be slow."""
        return None

    def update(self, parts: Parts, cursor: str, loading: bool = False) -> dict[str, Any]:
        """The parts, each as JSON, that a view with this cursor lacks, and its next cursor."""
        texts = {
            name: json.dumps(part, separators=(",", ":"), allow_nan=False) for name, part in parts.items()
        }
        sums = {name: f"{zlib.crc32(f'{name} {text}'.encode()):x}" for name, text in texts.items()}
        held = cursor.split(".")
        return {
            "names": list(texts),
            "parts": {name: text for name, text in texts.items() if sums[name] not in held},
            "cursor": ".".join(sums.values()),
            "mark": "" if loading else self.mark(),
            "pace": "loading" if loading else "over" if self.over else "resting" if self.resting else "live",
        }

    def output(self, parts: Parts, mark: str) -> dict[str, Any]:
        """What a notebook saves: the static view, and the address of the live one."""
        html, text = (each.encode(errors="replace").decode() for each in self.static_view(parts))
        return {
            MIME_TYPE: {**vars(self.address), "mark": mark},
            # The class is all that survives in an untrusted notebook. MathJax would read $...$ in a log.
            "text/html": f'<div class="jt-static tex2jax_ignore mathjax_ignore">{html}</div>',
            "text/plain": text,
        }
