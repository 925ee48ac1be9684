"""A job's images as data URLs that fit a budget."""

import base64
import io
import re

from ..protocol.events import Event
from ..protocol.records import Display

_BASE64 = re.compile(r"[A-Za-z0-9+/=]*")
_SIDES = (1400, 1000, 700, 500, 350, 200)


def key(event: Event[Display]) -> str:
    return f"{event.source}/{event.seq}"


def data_url(event: Event[Display], most: int) -> str | None:
    """The image in at most that many characters, made smaller if Pillow is there to do it."""
    mime, content = event.data.mime, event.data.content
    if mime not in ("image/png", "image/jpeg") or not _BASE64.fullmatch(content):
        return None
    if len(content) <= most:
        return f"data:{mime};base64,{content}"
    try:
        from PIL import Image
    except ImportError:  # The view does without the picture.
        return None
    try:
        original = Image.open(io.BytesIO(base64.b64decode(content)), formats=("PNG", "JPEG")).convert("RGBA")
    except (OSError, ValueError, Image.DecompressionBombError):  # Likewise.
        return None
    image = Image.alpha_composite(Image.new("RGBA", original.size, "white"), original).convert("RGB")
    for side in _SIDES:
        image.thumbnail((side, side))
        image.save(buffer := io.BytesIO(), "JPEG", quality=80)
        if len(smaller := base64.b64encode(buffer.getvalue()).decode()) <= most:
            return f"data:image/jpeg;base64,{smaller}"
    return None
