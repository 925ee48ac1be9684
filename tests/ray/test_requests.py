"""What needs no job: options, addresses, tokens, packages and wording."""

import http.server
import io
import os
import socket
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends import open_backend
from jaxtrain_nb.backends.base import Launch
from jaxtrain_nb.backends.ray import dashboard, packages, request
from jaxtrain_nb.history.journal import Journal
from jaxtrain_nb.history.record import JobRecord
from jaxtrain_nb.node.hosts.ray import pieces, ray_job
from jaxtrain_nb.node.hosts.ray.shortages import data_starvation, shortage
from jaxtrain_nb.options.definitions import Options, checked
from jaxtrain_nb.protocol import blobs
from jaxtrain_nb.protocol.settings import Settings

from .programs import nothing


def scaling_of(**options):
    from jaxtrain_nb.node.hosts.ray.driver import scaling_config

    return scaling_config(request.scaling(Options(**checked(options))))


@pytest.mark.parametrize(
    ("options", "total"),
    [
        ({"nodes": 3}, {"CPU": 3}),
        ({"nodes": 2, "cpu": "500m", "memory": "1.5Gi"}, {"CPU": 1, "memory": 3 << 30}),
        ({"cpu": 4, "memory": "2G", "gpu": 8}, {"CPU": 4, "memory": 2 * 10**9, "GPU": 8}),
    ],
)
def test_resources_reach_rays_scaling_config(options, total):
    config = scaling_of(**options)
    assert config.total_resources == total
    assert config.use_gpu == ("gpu" in options)


@pytest.mark.parametrize(("tpu", "kind"), [("v6e", "TPU-V6E"), ("v5e", "TPU-V5LITEPOD")])
def test_a_tpu_worker_is_a_host_with_all_its_chips(tpu, kind):
    config = scaling_of(nodes=4, tpu=tpu, topology="4x4", cpu=8)
    assert (config.use_tpu, config.accelerator_type, config.topology) == (True, kind, "4x4")
    assert config.resources_per_worker == {"CPU": 8, "TPU": 4}


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        ({"cpu": "1500m"}, "whole cores"),
        ({"tpu": "v9", "topology": "2x2"}, "v6e"),
        ({"storage": "runs/a"}, "relative path"),
        ({"address": "ray://head:10001"}, "not the URL of a Ray dashboard"),
        ({"address": "auto"}, "not the URL of a Ray dashboard"),
        ({"address": "head:6379"}, "not the URL of a Ray dashboard"),
        ({"address": "http://head:port"}, "not the URL of a Ray dashboard"),
        ({"address": "https://me:hunter2@head"}, "holds credentials"),
        ({"address": None}, "needs --address"),
    ],
)
def test_bad_options_are_refused(options, bad, says):
    with pytest.raises(jt.SubmitError, match=says) as refused:
        jt.submit(nothing, dry_run=True, **{**options, **bad})
    assert "hunter2" not in str(refused.value)


def test_rays_own_variable_gives_the_address_only_if_it_is_a_url(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "https://head/ray/")
    assert dashboard.checked_address(None) == "https://head/ray"
    assert dashboard.checked_address("other:8265") == "http://other:8265"
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    with pytest.raises(jt.SubmitError, match="needs --address"):
        dashboard.checked_address(None)


def test_a_dry_run_shows_what_ray_would_get(options):
    plan = str(
        jt.submit(nothing, nodes=2, gpu=1, retries=3, pip="optax", env={"A": "$B"}, dry_run=True, **options)
    )
    for part in ("num_workers=2", "'GPU': 1", "max_failures=3", '"optax"', "A=***"):
        assert part in plan


def test_what_ray_lists_of_a_job_holds_no_secret(tmp_path):
    variables = {"HF": "hunter2", "PIP_INDEX_URL": "https://index.test/hunter2/", "PIP_NO_CACHE_DIR": "1"}
    options = Options(env=variables, pip=("optax", "git+https://${HF}@git.test/lib"))
    record = JobRecord("a", "a-1", "ray", 1, 0, arguments={"word": "'hunter2'", "rate": "0.1"})
    launch = Launch(record, options, Settings("token"), tmp_path)
    listed = request.submission(launch, "gcs://a", [])
    assert "hunter2" not in str(listed)
    assert '"rate":"0.1"' in listed["metadata"]["jaxtrain"]
    assert listed["runtime_env"]["env_vars"]["PIP_NO_CACHE_DIR"] == "1"
    place = listed["runtime_env"]["pip"]["packages"][-1].partition("}/")[2]
    with zipfile.ZipFile(io.BytesIO(packages.packages(launch)[0][1]())) as archive:
        assert (
            archive.read(place)
            == b"--index-url https://index.test/hunter2/\ngit+https://hunter2@git.test/lib"
        )

    behind_a_proxy = replace(options, env={"HTTPS_PROXY": "http://me:hunter2@proxy.test"})
    with pytest.raises(jt.SubmitError, match="--env HTTPS_PROXY holds credentials"):
        request.submission(replace(launch, options=behind_a_proxy), "gcs://a", [])


def test_an_unreachable_address_gives_the_cause_and_leaves_nothing(empty_home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(jt.SubmitError, match=f"{address} cannot be reached.*Connection refused"):
            jt.submit(nothing, backend="ray", address=address)
    assert jt.jobs() == []


@pytest.mark.parametrize(
    ("status", "body", "says"),
    [
        (404, b"", "not as a Ray dashboard"),
        (200, b"<html>", "not as a Ray dashboard"),
        (200, b'{"ray_version": "2.9.3"}', "runs Ray 2.9.3. Upgrade"),
    ],
)
def test_another_server_is_told_from_a_recent_ray(status, body, says, monkeypatch):
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("RAY_JOB_HEADERS", '{"X-Team": "vision"}')
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(jt.SubmitError, match=says):
            jt.submit(nothing, backend="ray", address=f"127.0.0.1:{server.server_port}")
    assert [(each["X-Team"], each["Authorization"]) for each in seen] == [("vision", None)]


def test_the_token_comes_from_any_of_rays_three_places(options, monkeypatch, tmp_path):
    def check():
        return open_backend(Options(**options)).check()

    assert [ok for ok, _ in check()] == [True, True]
    assert "16 CPU, 2 GPU" in check()[1][1]
    file = Path("~/.ray/auth_token").expanduser()
    monkeypatch.setenv("HOME", str(tmp_path))
    ((ok, message),) = check()
    assert not ok
    assert "needs a token" in message

    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(file))
    assert check()[0][0]
    monkeypatch.setenv("RAY_AUTH_TOKEN", "not-the-token")
    with pytest.raises(jt.SubmitError, match="refused the token") as refused:
        jt.submit(nothing, **options)
    assert "not-the-token" not in str(refused.value)
    monkeypatch.setenv("RAY_AUTH_TOKEN", file.read_text() + "\n")
    assert check()[0][0]


@pytest.mark.parametrize("content", [None, b"", b"\0result"])
def test_a_missing_file_reads_as_an_empty_one_however_ray_answers(address, node_logs, content):
    asked = dashboard.RayDashboard(address)
    node, name = asked.nodes()[0]["node_id"], os.urandom(8).hex()
    if content is not None:
        (node_logs / name).write_bytes(content)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(asked.read, [node] * 100, [name] * 100)) == {content or b""}


def test_a_job_that_the_cluster_has_forgotten_fails_and_can_be_deleted(address, empty_home):
    with Journal.create(JobRecord("old", "old-1", "ray", 1, 0, location={"address": address})):
        pass
    job = jt.attach("old")
    with pytest.raises(jt.JobFailed, match="no longer knows this job"):
        job.wait()
    job.delete()
    assert jt.jobs() == []


def test_files_that_do_not_fit_travel_in_pieces(tmp_path, monkeypatch):
    contents = {"files/small.txt": b"small", "files/empty": b"", "files/deep/tool": bytes(range(256)) * 10}
    contents["blobs/0"] = np.random.default_rng(0).bytes(3000)
    for name, content in contents.items():
        (tmp_path / "sent" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sent" / name).write_bytes(content)
    (tmp_path / "sent/files/deep/tool").chmod(0o755)
    monkeypatch.setattr(packages, "PACKAGE_SIZE", 1000)
    launch = Launch(JobRecord("a", "a-1", "ray", 1, 0), Options(), Settings("token"), tmp_path / "sent")

    made = packages.packages(launch)
    assert len(made) == 2 + 3 + 3
    assert len({name for name, _ in made}) == len(made)
    for number, (_, build) in enumerate(made):
        with zipfile.ZipFile(io.BytesIO(build())) as archive:
            for entry in archive.infolist():
                Path(archive.extract(entry, tmp_path / str(number))).chmod(entry.external_attr >> 16)
    monkeypatch.setattr(sys, "path", [*sys.path, *(str(tmp_path / str(n)) for n in range(2, len(made)))])
    monkeypatch.chdir(tmp_path / "0")
    bundle = ray_job.open_bundle()
    assert {name: (bundle / name).read_bytes() for name in contents} == contents
    assert (bundle / "files/deep/tool").stat().st_mode & 0o100


@pytest.mark.parametrize("size", [0, 5, 8, 16, 17])
def test_a_blob_in_pieces_appears_whole_or_not_at_all(size, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_SIZE", 8)
    content, folder = bytes(range(size)), blobs.BlobFolder(tmp_path)
    blob = blobs.describe([content])

    def send(data):
        for each in pieces.cut(blob, [data[:3], data[3:]]):
            assert folder.missing([blob.digest])
            line, _, data = each.partition(b"\n")
            pieces.add(pieces.RayPiece.decode(line), data, folder)

    send(content[:-1] + b"!")
    assert os.listdir(tmp_path) == []
    send(content)
    assert folder.path(blob.digest).read_bytes() == content


def test_a_session_refuses_a_dataset(tmp_path):
    settings = Settings("token", session=60)
    launch = Launch(JobRecord("a", "a-1", "ray", 1, 0), Options(dataset={"a": nothing}), settings, tmp_path)
    with pytest.raises(jt.SubmitError, match="Leave out --session"):
        request.plan(launch)


def test_too_large_a_bundle_is_refused(options, monkeypatch):
    monkeypatch.setattr(packages, "BUNDLE_LIMIT", 10**6)
    with pytest.raises(jt.SubmitError, match=r"2\.0 MB would travel.*at most 1\.0 MB"):
        jt.submit(lambda large: None, (np.zeros(250_000),), **options)


@pytest.mark.parametrize(
    ("workers", "each", "free", "says"),
    [
        (1, {"CPU": 1, "GPU": 1}, {"CPU": 8}, "each worker needs 1 GPU, and the largest node has 0 GPU"),
        (3, {"CPU": 3}, {"CPU": 8}, "the job needs 9 CPU, and the cluster has 8 CPU"),
        (
            2,
            {"memory": 4e9},
            {"memory": 1e9},
            "8.0 GB of memory, and other work leaves 1.0 GB of memory free",
        ),
        (1, {"CPU": 4}, {"CPU": 6}, "does not divide into 1 worker of 4 CPU"),
    ],
)
def test_a_shortage_is_named(workers, each, free, says):
    assert says in shortage(workers, each, [{"CPU": 4, "memory": 8e9}] * 2, free)


def test_ray_data_needs_a_spare_cpu():
    assert "take 2 of the cluster's 2" in data_starvation(2, {"CPU": 1}, [{"CPU": 2}])
    assert data_starvation(2, {"CPU": 1}, [{"CPU": 2}, {"CPU": 1}]) is None
