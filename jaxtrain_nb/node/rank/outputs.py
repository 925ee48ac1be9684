"""Turns what a program displays into records.

Attributes:
    is_plain: Whether the cell is to look like one that runs in the kernel.
"""

import base64
import io
import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ...protocol import records

_LARGEST = 2_000_000
_BITMAPS = ("image/png", "image/jpeg")
# A widget's state is not passed on, so its text is shown instead.
_WIDGET = "application/vnd.jupyter.widget-view+json"
emit: Callable[[records.Record], None] | None = None
is_plain = False
# What a cell magic has opened: for as long as the code runs, and until its value has been shown too.
until_value, until_end = ExitStack(), ExitStack()


def publish(message: str, data: dict[str, Any], metadata: dict[str, Any], display_id: str | None) -> None:
    """Show a bundle of MIME types. A job's log gets its text, and its dashboard any bitmap."""
    assert emit
    data = {mime: _as_json(value) for mime, value in data.items() if mime != _WIDGET}
    for large in [mime for mime, value in data.items() if len(str(value)) > _LARGEST * 4 / 3]:
        emit(
            records.Warning(
                f"An output over {_LARGEST // 10**6} MB ({large}) was not shown. Make it smaller."
            )
        )
        del data[large]
    mime = next((each for each in _BITMAPS if each in data), None)
    bitmap = "".join(data.pop(mime).split()) if mime else ""
    if mime and not is_plain:
        emit(records.Display(mime, bitmap))
        return
    if not is_plain and "text/plain" in data and (message == "display_data" or len(data) == 1):
        print(data["text/plain"])
    if is_plain or data.keys() - {"text/plain"}:
        content = json.dumps({"data": data, "metadata": metadata}, ensure_ascii=False, default=str)
        emit(records.Rich(message, content, display_id, mime, bitmap))


def clear(wait: bool) -> None:
    assert emit
    emit(records.Rich("clear_output", json.dumps({"wait": bool(wait)})))


def _as_json(value: Any) -> Any:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def figure_as_png(figure: Any) -> bytes:
    """In a job, a figure is shown once. A plain cell shows it again at its end, as a kernel does."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight")
    if not is_plain and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close(getattr(figure, "figure", figure))
    return buffer.getvalue()
