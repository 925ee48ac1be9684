"""Every use of the private names of IPython and ipykernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

from . import report_missing


def cell_numbers(shell: Any) -> dict[str, int]:
    """The execution count of each cell, by the file name of its code."""
    if shell is None:
        return {}
    if hasattr(shell.compile, "_filename_map"):
        numbers: dict[str, int] = shell.compile._filename_map
        return numbers
    # IPython 7 keeps no such map. Its history has the cells, less any newline at their ends.
    history = shell.history_manager
    cells = enumerate(zip(history.input_hist_raw, history.input_hist_parsed, strict=False))
    return {
        _file_name(shell.compile, raw + end, code + "\n", number): number
        for number, (raw, code) in cells
        for end in ("\n", "")
    }


@cache
def _file_name(compiler: Any, raw: str, code: str, number: int) -> str:
    return str(compiler.get_code_name(raw, code, number))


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
