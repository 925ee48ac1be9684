"""Checkpoints and results in buckets. These tests are here for the suite's private network."""

import hashlib
import os
import subprocess
import venv

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.runtime import runtime_folder
from jaxtrain_nb.node.blob_storage import BlobStorage
from jaxtrain_nb.training.places import Bucket

from ..buckets import BUCKET, TOOLS, emulators
from ..training.programs import train


@pytest.fixture(scope="module", autouse=True)
def variables(address, tmp_path_factory):
    folder = tmp_path_factory.mktemp("buckets")
    with emulators(folder) as found, pytest.MonkeyPatch.context() as patch:
        for name, value in found.items():
            patch.setenv(name, value)
        yield found


@pytest.mark.timeout(900)
@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_jobs_resume_from_a_bucket_and_the_notebook_loads_the_newest_step(
    scheme, variables, options, monkeypatch
):
    storage = f"{scheme}://{BUCKET}/a run"
    first = jt.submit(train, (4, 2), nodes=2, storage=storage, env=variables)
    assert first.result()["start"] == 0
    assert jt.load_checkpoint(first)[0] == 4

    # Ray Train opens the storage too, and its client for gs:// cannot be led to an emulator.
    where = options if scheme == "s3" else {}
    monkeypatch.setenv("JAXTRAIN_RAY_RESULT_LIMIT", "100")
    second = jt.submit(train, (6, 1), nodes=2, devices=2, storage=storage, env=variables, **where)
    result = second.result()
    step, state = jt.load_checkpoint(storage)
    assert (result["start"], step) == (4, 6)
    np.testing.assert_array_equal(np.concatenate([w.ravel() for w in state["weights"]]), result["weights"])
    for rank in (0, 1):
        shard = state["ballast"][6 * rank : 6 * rank + 3]
        assert hashlib.sha256(shard).hexdigest() == second.result(rank)["ballast"]
    assert second.state().ranks[0].blobs["result"].way == ("storage" if where else None)

    bucket = Bucket(storage)
    assert sorted(bucket.folders("jt-step-", "")) == [f"jt-step-0000000{n}" for n in (4, 5, 6)]
    bucket.write("jt-step-00000006/manifest.ocdbt", b"spoilt")
    with pytest.warns(UserWarning, match="manifest.ocdbt has changed.*Step 5 is used"):
        assert jt.load_checkpoint(storage)[0] == 5


def test_any_array_comes_back_from_s3(monkeypatch):
    import jax.numpy as jnp

    monkeypatch.setattr("jaxtrain_nb.training.array_writers._CHUNK_BYTES", 16)
    state = [jnp.arange(35, dtype=jnp.bfloat16).reshape(7, 5), np.float64(-0.0), np.array([True, False]), "é"]
    jt.save(1, state, storage=f"s3://{BUCKET}/kinds")
    for found, saved in zip(jt.load_checkpoint(f"s3://{BUCKET}/kinds")[1], state, strict=True):
        assert np.asarray(found).tobytes() == np.asarray(saved).tobytes()


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_missing_bucket_is_named_before_training(scheme):
    with pytest.raises(OSError, match=f"cannot be written to {scheme}://absent/run.*The bucket must exist"):
        jt.restore(0, storage=f"{scheme}://absent/run")


def test_a_python_without_tensorstore_reaches_both_kinds_of_bucket(tmp_path):
    """As the default image's is. Removing one job's blobs leaves those of a job whose id starts the same."""
    venv.create(tmp_path / "bare", symlinks=True)
    script = f"""
import importlib.util
from jaxtrain_nb.node.blob_storage import BlobStorage

assert not importlib.util.find_spec("tensorstore")
for scheme in ("gs", "s3"):
    url = scheme + "://{BUCKET}/blobs"
    sent = b"".join(BlobStorage(url, "job", {str(tmp_path)!r}).get("bundle"))
    BlobStorage(url, "job-2", {str(tmp_path)!r}).put("result", [sent, b" and back"])
"""
    urls = [f"{scheme}://{BUCKET}/blobs" for scheme in ("gs", "s3")]
    for url in urls:
        BlobStorage(url, "job").put("bundle", [b"."] * 100)
    env = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(TOOLS / "wheels")}
    subprocess.run([tmp_path / "bare/bin/python", "-c", script], cwd=runtime_folder(), env=env, check=True)
    for url in urls:
        BlobStorage(url, "job").remove()
        with pytest.raises(FileNotFoundError):
            list(BlobStorage(url, "job").get("bundle"))
        assert b"".join(BlobStorage(url, "job-2").get("result")) == b"." * 100 + b" and back"
