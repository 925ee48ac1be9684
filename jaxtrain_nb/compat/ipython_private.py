"""Every use of the private names of IPython and ipykernel."""

from collections.abc import Callable
from typing import Any

from . import report_missing


def cell_numbers(shell: Any) -> dict[str, int]:
    """The execution count of each cell, by the file name of its code."""
    if shell is not None and not hasattr(shell.compile, "_filename_map"):
        report_missing("IPython's compile._filename_map", "tracebacks do not number the cells")
    return getattr(getattr(shell, "compile", None), "_filename_map", {})


def handle_on_control(kernel: Any, message_type: str, handler: Callable[..., None]) -> bool:
    """Serve a message on the control channel's thread. Returns whether this kernel can."""
    if not getattr(kernel, "control_thread", None):
        return False
    if not hasattr(kernel, "control_handlers"):
        report_missing("ipykernel's control_handlers", "buttons wait for the running cell")
        return False
    kernel.control_handlers[message_type] = handler
    return True


def say_busy(kernel: Any, request: dict[str, Any]) -> None:
    kernel.session.send(kernel.iopub_socket, "status", {"execution_state": "busy"}, parent=request)
