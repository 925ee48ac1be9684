import json

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.notebook.front_end import CONTROL_MESSAGE
from tests.kernel import LabKernel


class Listener(LabKernel):
    """A kernel that is spoken to as by a JupyterLab with no server extension. All that it sends is kept."""

    def __init__(self, folder):
        super().__init__(folder)
        self.heard, self._panels = [], {}
        receive = self.client.get_iopub_msg

        def recording(**options):
            self.heard.append(receive(**options))
            return self.heard[-1]

        self.client.get_iopub_msg = recording

    def press(self, panel, method, path, **query):
        content = {
            "panel": panel,
            "number": f"{method} {path}",
            "method": method,
            "path": path,
            "query": query,
        }
        self.client.control_channel.send(self.client.session.msg(CONTROL_MESSAGE, content))

    def said(self):
        """What the widgets have been sent so far, each with its panel's id."""
        for message in self.heard:
            content = message["content"]
            data = content.get("data", {})
            if message["msg_type"] == "comm_open" and "settings" in data["state"]:
                settings = data["state"]["settings"]
                self._panels[content["comm_id"]] = settings["panel"]
                yield settings["panel"], {"update": settings["first"]}
            elif message["msg_type"] == "comm_msg" and data["method"] == "custom":
                yield self._panels[content["comm_id"]], data["content"]

    def updates(self):
        """The updates among those, with their parts decoded and their size in `bytes`."""
        found = []
        for panel, said in self.said():
            if update := said.get("update"):
                parts = {name: json.loads(text) for name, text in update["parts"].items()}
                found.append({"panel": panel, "parts": parts, "bytes": len(json.dumps(said))})
        return found

    def until(self, find):
        while not (found := find()):
            self.client.get_iopub_msg(timeout=120)
        return found

    def wait_for(self, condition):
        """Listen until some panel's latest parts meet the condition. Returns its id and those parts."""

        def find():
            panels = {}
            for update in self.updates():
                panels.setdefault(update["panel"], {}).update(update["parts"])
            return next(
                ((panel, parts) for panel, parts in panels.items() if parts and condition(parts)), None
            )

        return self.until(find)

    def wait_until_saved(self, panel, words):
        self.until(lambda: words in self.static_view(panel)["text/plain"])
        return self.static_view(panel)

    def static_view(self, panel):
        """The panel's output as it would be saved now."""
        shown = [m["content"] for m in self.heard if m["msg_type"].endswith("display_data")]
        ours = [each["data"] for each in shown if each["transient"].get("display_id") == f"jaxtrain-{panel}"]
        return ours[-1] if ours else {"text/plain": ""}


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
