"""When the file of `--requirements` is read."""

import jaxtrain_nb as jt
from jaxtrain_nb.options import requirement_files


def test_a_job_and_a_sweep_each_read_the_file_once(tmp_path, monkeypatch):
    def trial(n):
        return n

    (file := tmp_path / "requirements.txt").write_text("flax==0.10.2 --hash=sha256:00\n")
    read, reads = requirement_files.read, []
    monkeypatch.setattr(requirement_files, "read", lambda name: reads.append(name) or read(name))
    for plan in (
        jt.submit(trial, (1,), requirements=file, dry_run=True),
        jt.sweep(trial, {"n": [1, 2]}, requirements=file, dry_run=True),
    ):
        assert str(plan).count("its hashes are not checked") == 1
    assert len(reads) == 2
