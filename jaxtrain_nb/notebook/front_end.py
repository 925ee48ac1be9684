"""What is known about the program at the other end of the kernel, and a way to hear it during a cell."""

import asyncio
import os
import threading
from collections.abc import Callable
from enum import Enum
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from ..compat import ipython_private
from ..options.config import home
from ..server import HOME_VARIABLE

CONTROL_MESSAGE = "jaxtrain_request"


class FrontEndKind(Enum):
    SERVED = "JupyterLab or Notebook 7, whose server can see this kernel's jobs"
    HEADLESS = "papermill or nbconvert, where nobody is looking"
    WIDGET = "any other, such as VS Code or Colab"


class FrontEnd:
    """The program that shows the notebook, and the cell that it is running.

    `run` tells this run of the cell from its others.
    """

    def __init__(self) -> None:
        self.shell: Any = InteractiveShell.instance()
        self._kernel = self.shell.kernel  # type: ignore[attr-defined]
        self._lock = threading.Lock()
        self._request: dict[str, Any] | None = None
        self._depth = 0
        self.kind = FrontEndKind.WIDGET
        self.cell_id: str | None = None
        self.run = ""
        self.cell_started()

    def cell_started(self) -> bool:
        """Returns whether this is a new cell, and not one inside another, as under `%%capture` or `%run`."""
        request = self._kernel.get_parent() if hasattr(self._kernel, "get_parent") else {}
        if request.get("header", {}).get("msg_type") != "execute_request":
            return False
        if self._request and self._request["header"] == request["header"]:
            self._depth += 1
            return False
        self._request, self._depth = request, 1
        metadata = request.get("metadata", {})
        self.cell_id = metadata.get("cellId")
        self.run = request["header"]["msg_id"]
        if "deletedCells" in metadata and os.environ.get(HOME_VARIABLE) == str(home()):
            self.kind = FrontEndKind.SERVED
        elif "deletedCells" in metadata or request["content"].get("allow_stdin", True):
            self.kind = FrontEndKind.WIDGET
        else:
            self.kind = FrontEndKind.HEADLESS
        return True

    def cell_ended(self) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth <= 0:
                self._request = None

    def listen(self, receive: Callable[[dict[str, Any]], None]) -> bool:
        """Take requests on the control channel, and return whether this kernel can.

        A running cell holds up the shell channel, which widgets use. The control channel has a
        thread of its own in ipykernel 6 and 7.
        """

        def handle(stream: Any, identities: Any, message: dict[str, Any]) -> None:
            receive(message["content"])
            asyncio.get_running_loop().call_soon(self._still_busy)

        return ipython_private.handle_on_control(self._kernel, CONTROL_MESSAGE, handle)

    def _still_busy(self) -> None:
        """The kernel says "idle" after every control message, and a server may cull an idle kernel."""
        with self._lock:
            if self._request:
                ipython_private.say_busy(self._kernel, self._request)
