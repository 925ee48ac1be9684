import json

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.notebook.front_end import CONTROL_MESSAGE
from tests.kernel import LabKernel


class Listener(LabKernel):
    """A kernel that is spoken to as JupyterLab does, with a record of all that it sends."""

    def __init__(self, folder):
        super().__init__(folder)
        self.heard = []
        receive = self.client.get_iopub_msg

        def recording(**options):
            self.heard.append(receive(**options))
            return self.heard[-1]

        self.client.get_iopub_msg = recording

    def press(self, action, panel, **details):
        content = {"action": action, "panel": panel, **details}
        self.client.control_channel.send(self.client.session.msg(CONTROL_MESSAGE, content))

    def updates(self):
        """The messages to panels so far, with their parts decoded and their size in `bytes`."""
        found = []
        for message in self.heard:
            update = message["content"].get("data", {}).get("content", {})
            if message["msg_type"] == "comm_msg" and "panel" in update:
                parts = {name: json.loads(text) for name, text in update.get("parts", {}).items()}
                found.append({**update, "parts": parts, "bytes": len(json.dumps(message["content"]))})
        return found

    def wait_for(self, condition):
        """Listen until some panel's latest parts meet the condition. Returns its id and those parts."""
        while True:
            panels = {}
            for update in self.updates():
                panels.setdefault(update["panel"], {}).update(update["parts"])
            for panel, parts in panels.items():
                if parts and condition(parts):
                    return panel, parts
            while self.client.get_iopub_msg(timeout=120)["msg_type"] != "comm_msg":
                pass

    def static_view(self, panel):
        """The panel's output as it would be saved now."""
        shown = [m["content"] for m in self.heard if m["msg_type"].endswith("display_data")]
        return [each["data"] for each in shown if each["transient"].get("display_id") == f"jaxtrain-{panel}"][
            -1
        ]


@pytest.fixture(scope="package")
def shared_kernel(tmp_path_factory):
    with Listener(tmp_path_factory.mktemp("notebook")) as kernel:
        kernel.run("%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt")
        yield kernel


@pytest.fixture
def lab(shared_kernel):
    shared_kernel.heard.clear()
    return shared_kernel


@pytest.fixture(scope="package")
def recorded(shared_kernel):
    """A real job of two ranks that has succeeded."""
    shared_kernel.run(
        "%%jaxtrain --nodes 2 --name recorded --view none\n"
        "import jax\n"
        "for step in range(100):\n"
        "    jt.report(step=step, total_steps=100, loss=1 / (step + 1) + jax.process_index(), rate=0.5)\n"
        "    if step % 10 == 0: print('step', step)"
    )
    return jt.attach("recorded")
