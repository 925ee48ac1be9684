"""What rank 0 posts for a TrainJob's `trainerStatus`, to a server that stands in for Trainer's."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from jaxtrain_nb.node.hosts.pod import trainer_status

from ..records import event_of


def test_progress_and_outcome_are_posted_with_the_current_token(tmp_path, closed_port):
    certificate, key, token, path = (tmp_path / name for name in ("crt", "key", "token", "progress"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=trainer"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append((self.headers["Authorization"], body["trainerStatus"]))
            self.send_response(200)
            self.end_headers()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    progress = trainer_status.ProgressWriter(path)
    rows = [[5, 100.0, {"loss": 2.0}], [25, 110.0, {"loss": 1.5, "n" * 80: float("nan")}]]
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        environment = {
            trainer_status.URL: f"https://127.0.0.1:{server.server_port}/status",
            "KUBEFLOW_TRAINER_SERVER_CA_CERT": str(certificate),
            "KUBEFLOW_TRAINER_SERVER_TOKEN": str(token),
        }
        for kind, data in (
            ("metrics", {"rows": rows, "total_steps": 100}),
            ("verdict", {"status": "failed"}),
        ):
            token.write_text(kind)
            progress(event_of("0", 0, kind, 86400, 0, 1, data))
            thread = threading.Thread(target=server.handle_request)
            thread.start()
            trainer_status.post(path, environment)
            thread.join()

    metrics = [{"name": "loss", "value": "1.5"}, {"name": "n" * 64, "value": "nan"}]
    status = {
        "lastUpdatedTime": "1970-01-02T00:00:00Z",
        "progressPercentage": 25,
        "estimatedRemainingSeconds": 38,
    }
    assert posts == [
        ("Bearer metrics", {**status, "metrics": metrics}),
        ("Bearer verdict", {**status, "metrics": [{"name": "outcome", "value": "failed"}, *metrics]}),
    ]
    trainer_status.post(path, {**environment, trainer_status.URL: f"https://127.0.0.1:{closed_port}"})
