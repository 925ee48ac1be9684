"""The workers' matplotlib backend: `plt.show()` sends the figures to the notebook."""

from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg

from .display import show_figures

FigureCanvas = FigureCanvasAgg


def show(*args: Any, **kwargs: Any) -> None:
    show_figures()
