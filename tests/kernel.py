"""Drives a real IPython kernel, as a notebook does."""

import ast
import os
import queue
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field

from jupyter_client import KernelManager


@dataclass
class Cell:
    """What running a cell left: its number, its printed text, its messages, and its error if any."""

    number: int = 0
    text: str = ""
    error_name: str | None = None
    error: str = ""
    messages: list = field(default_factory=list)
    prompts: list = field(default_factory=list)


class Kernel:
    has_stdin = False

    def __init__(self, folder, **environment):
        self.folder = folder
        self._busy = False
        # Ports are picked before the kernel binds them, so two that start together could get the same.
        self._sockets = tempfile.TemporaryDirectory(dir="/tmp")
        self.manager = KernelManager(
            kernel_name="python3", transport="ipc", ip=f"{self._sockets.name}/kernel"
        )
        self.manager.start_kernel(cwd=str(folder), env={**os.environ, **environment})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._sockets.cleanup()

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def run(self, source, fails=False, typing=()):
        """Run a cell to its end, and check whether it failed. `typing` answers its prompts, in order."""
        self.has_stdin = bool(typing)
        request, prompts = self.start(source), []
        for line in typing:
            prompts.append(self.client.get_stdin_msg(timeout=240)["content"]["prompt"])
            self.client.input(line)
        cell = self.finish(request)
        cell.prompts = prompts
        assert (cell.error_name is not None) == fails, f"{cell.text}\n{cell.error}"
        return cell

    def value(self, expression):
        """The value of an expression whose repr is a Python literal."""
        return ast.literal_eval(self.run(f"print(ascii({expression}))").text)

    def start(self, source, **details):
        if self._busy:  # An earlier test failed half way; later ones should not wait behind its cell.
            self.manager.interrupt_kernel()
        self._cell, self._busy = Cell(), True
        return self.send(source, **details)

    def send(self, source):
        return self.client.execute(source, allow_stdin=self.has_stdin, stop_on_error=False)

    def finish(self, request, until_text=None):
        """Collect a started cell's output, to its end or until it has printed `until_text`."""
        cell = self._cell
        while until_text is None or until_text not in cell.text:
            try:
                message = self.client.get_iopub_msg(timeout=240)
            except queue.Empty:
                raise TimeoutError(self._why_silent()) from None
            if message["parent_header"].get("msg_id") != request:
                continue
            kind, content = message["msg_type"], message["content"]
            cell.messages.append(message)
            if kind == "execute_input":
                cell.number = content["execution_count"]
            elif kind == "stream":
                cell.text += content["text"]
            elif kind == "execute_result":
                cell.text += content["data"].get("text/plain", "")
            elif kind == "error":
                cell.error_name = content["ename"]
                cell.error = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(content["traceback"]))
            elif kind == "status" and content["execution_state"] == "idle":
                self._busy = False
                assert until_text is None, (
                    f"the cell ended without {until_text!r}:\n{cell.text}\n{cell.error}"
                )
                break
        return cell

    def _why_silent(self):
        """Interrupts the cell, to learn from its traceback where it waits."""
        self.manager.interrupt_kernel()
        with suppress(queue.Empty):
            while (message := self.client.get_iopub_msg(timeout=10))["msg_type"] != "error":
                pass
            return "The cell was silent at:\n" + "\n".join(message["content"]["traceback"])
        return f"The kernel does not answer. Its cell had said: {self._cell.messages}"


class LabKernel(Kernel):
    """Sends cells as JupyterLab does."""

    def send(self, source, cell_id=None):
        content = {"code": source, "silent": False, "allow_stdin": True, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content)
        request["metadata"] = {"deletedCells": [], "cellId": cell_id or request["msg_id"]}
        self.client.shell_channel.send(request)
        return request["msg_id"]
