import json
import os
import urllib.request
from pathlib import Path

import pytest

import jaxtrain_nb as jt

# Like a test module, it then travels function by function, and not with the whole `tests` package.
pytest.register_assert_rewrite("tests.ray.programs")


@pytest.fixture(scope="session")
def address():
    found = os.environ.get("JAXTRAIN_TEST_RAY_ADDRESS")
    if not found:
        pytest.skip("run these with tests/ray/run.sh, which starts a Ray of their own")
    return found


@pytest.fixture(scope="session")
def options(address):
    return {"backend": "ray", "address": address}


@pytest.fixture(scope="session")
def ask(address):
    """Ask the dashboard directly, so that checks do not rest on the code that they check."""
    token = Path("~/.ray/auth_token").expanduser()
    headers = {"Authorization": f"Bearer {token.read_text()}"} if token.exists() else {}

    def ask(path):
        with urllib.request.urlopen(urllib.request.Request(address + path, None, headers)) as reply:
            return json.load(reply)

    yield ask
    # What Ray makes of a job that was deleted too soon after its end.
    assert "Entrypoint not found." not in [job["entrypoint"] for job in ask("/api/jobs/")]


@pytest.fixture(scope="session")
def holds_compute(ask):
    def holds(job):
        ray_job = ask(f"/api/jobs/{job.record.id}")["job_id"]
        assert ray_job
        actors, groups = (
            ask(f"/api/v0/{kind}?limit=10000")["data"]["result"]["result"]
            for kind in ("actors", "placement_groups")
        )
        # The first Train job of a cluster starts this one for all. It reserves nothing.
        actors = [a for a in actors if a["class_name"] != "_AutoscalingCoordinatorActor"]
        return [a for a in actors if a["job_id"] == ray_job and a["state"] != "DEAD"] + [
            g for g in groups if g["creator_job_id"] == ray_job and g["state"] != "REMOVED"
        ]

    return holds


@pytest.fixture(scope="session")
def node_logs(address):
    """The head node's log folder, whose files the dashboard serves."""
    return Path(os.environ["RAY_TMPDIR"], "ray", "session_latest", "logs")


@pytest.fixture(scope="session")
def leftovers(ask, node_logs):
    def find(job):
        name = job.record.id
        jobs = [each for each in ask("/api/jobs/") if name in (each["submission_id"] or "")]
        return [*jobs, *node_logs.glob(f"jaxtrain-{name}"), *node_logs.glob(f"job-driver-{name}*")]

    return find


@pytest.fixture(scope="module")
def start(options):
    """Submit jobs that are cancelled when the module is done."""
    jobs = []

    def start(fn, *args, **more):
        jobs.append(jt.submit(fn, args, **{"nodes": 2, **options, **more}))
        return jobs[-1]

    yield start
    for job in jobs:
        if job.feed.journal.exists():
            job.cancel()
