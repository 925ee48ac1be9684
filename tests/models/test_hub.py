"""`jt.load_weights` by name, from a stand-in for the Hugging Face hub on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from safetensors.numpy import save

import jaxtrain_nb as jt

FILES = {f"{name}.safetensors": save({name: np.full((64, 64), n, np.float32)}) for n, name in enumerate("ab")}
FILES["model.safetensors.index.json"] = json.dumps({"weight_map": {name[0]: name for name in FILES}}).encode()
REFUSALS = {"gated": (403, "GatedRepo"), "unknown": (404, "RepoNotFound"), "pickled": (404, "EntryNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        model, name = self.path.split("/")[2], self.path.rpartition("/")[2]
        status, code = REFUSALS.get(model, (200, "") if name in FILES else (404, "EntryNotFound"))
        content = FILES[name] if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.server.downloads.append(self.path.rpartition("/")[2])
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def load_each():
    found = {name: float(array.mean()) for name, array in jt.load_weights("maker/open").items()}
    for model in "gated", "unknown", "pickled":
        try:
            jt.load_weights(f"maker/{model}")
        except OSError as error:
            found[model] = str(error)
    return found


def test_the_ranks_of_a_node_download_once_and_a_refusal_is_explained(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.downloads = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "no_proxy": "127.0.0.1",
        }
        try:
            found = jt.submit(load_each, nodes=2, env=env, timeout="2m").result(1)
        finally:
            server.shutdown()
    assert (found["a"], found["b"]) == (0, 1)
    assert sorted(name for name in server.downloads if name in FILES) == sorted(FILES)
    assert "is a gated model. Accept its terms" in found["gated"]
    assert "neither a file or folder on this node, nor a model" in found["unknown"]
    assert "has no model.safetensors" in found["pickled"]
