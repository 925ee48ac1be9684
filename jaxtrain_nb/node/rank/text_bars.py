"""Stands in for `tqdm.notebook` in a job. Its widgets would never reach the page, and text does."""

from typing import Any

from tqdm import std  # type: ignore[import-untyped]


class tqdm_notebook(std.tqdm):  # type: ignore[misc,type-arg]
    def __init__(self, *args: Any, display: bool = True, **options: Any) -> None:
        """Takes the widget's options too: a width there is in pixels, or CSS."""
        options.pop("ncols", None)
        if layout := options.get("bar_format"):
            options["bar_format"] = layout.replace("<bar/>", "{bar}")
        super().__init__(*args, **options)


def tnrange(*args: int, **options: Any) -> tqdm_notebook:
    return tqdm_notebook(range(*args), **options)


tqdm, trange = tqdm_notebook, tnrange
