"""What others have put in a namespace's annotations, from an API server of the test's own."""

import json
import math
from http.server import BaseHTTPRequestHandler

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.history.record import JobRecord

from ..serving import serving

GOOD = json.loads(JobRecord("good", "good-123456", "kubernetes", 1, 1.0).encode())
CHANGES = [
    {"id": "../../../x"},
    {"id": "a" * 300},
    {"format": 99},
    {"name": "\x1b[2J"},
    {"nodes": 10**12},
    {"created": math.nan},
    {"created": 10**400},
    {"backend": "ssh", "location": {"setup": "true"}},
    {"arguments": {"a": 1}},
    {"inventory": [1]},
    {"session": "some-session"},
]


@pytest.mark.parametrize("change", [*CHANGES, "{", "[" * 100_000], ids=lambda change: ascii(change)[:24])
def test_a_bad_record_is_passed_over(use_kubeconfig, tmp_path, monkeypatch, change):
    bad = {**GOOD, "name": "bad", "id": "bad-123456", **(change if isinstance(change, dict) else {})}
    annotations = {
        f"jaxtrain/job.{bad['id']}": change if isinstance(change, str) else json.dumps(bad),
        f"jaxtrain/job.{GOOD['id']}": json.dumps(GOOD),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"items": [{"metadata": {"annotations": annotations}}]}).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("JAXTRAIN_HOME", str(tmp_path / "home"))
    with serving(Handler) as server:
        use_kubeconfig(f"http://127.0.0.1:{server.server_port}")
        assert [job.name for job in jt.jobs(backend="kubernetes")] == ["good"]
    assert [job.name for job in jt.jobs()] == ["good"]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["config", "home"]
