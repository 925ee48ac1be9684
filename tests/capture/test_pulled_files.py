"""The files of a job whose folder is not the notebook's. Local ranks stand in for a cluster's."""

import functools
import os
import zipfile
from pathlib import Path

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.client.pulls import file_copies
from jaxtrain_nb.protocol import kept


def writes(too_many):
    import jax

    rank = jax.process_index()
    Path("out").mkdir(exist_ok=True)
    Path(f"out/{rank}.txt").write_text(f"by {rank}")
    Path("input.txt").read_text()
    if rank == 1:
        for name in ("edited.txt", "stale.txt", "link/escape.txt"):
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text("job")
        with open("huge.bin", "wb") as file:
            file.truncate(too_many)


def test_files_come_back_within_the_limit_the_folder_and_their_age(tmp_path, monkeypatch, capsys):
    there, here, outside = (tmp_path / name for name in ("there", "here", "outside"))
    for folder in (there, here, outside):
        folder.mkdir()
    (there / "input.txt").write_text("read")
    (here / "stale.txt").write_text("old")
    os.utime(here / "stale.txt", (0, 0))
    (here / "link").symlink_to(outside)
    monkeypatch.chdir(here)
    # A file from outside gives a local job a folder of its own.
    job = jt.submit(functools.partial(writes, kept.FILE_BYTES + 1), nodes=2, include=[there / "input.txt"])

    ones = {path: [1] for path in ("edited.txt", "huge.bin", "link/escape.txt", "out/1.txt", "stale.txt")}
    assert job.files() == {"out/0.txt": [0], **ones}
    (here / "edited.txt").write_text("mine")
    for _ in range(2):
        assert job.pull() == []
        edited, huge, escape = capsys.readouterr().err.splitlines()
        assert "edited.txt was not copied: the file here has changed" in edited
        assert "huge.bin was not copied: at 64.0 MB" in huge
        assert "link/escape.txt was not copied: it leads outside" in escape
    texts = {path.relative_to(here).as_posix(): path.read_text() for path in here.rglob("*.txt")}
    assert texts == {"edited.txt": "mine", "out/0.txt": "by 0", "out/1.txt": "by 1", "stale.txt": "job"}
    assert not list(outside.iterdir())


@pytest.mark.parametrize("path", ["../up.txt", "{}/up.txt"])
def test_a_path_out_of_the_folder_is_refused(tmp_path, path):
    path = path.format(tmp_path)
    with zipfile.ZipFile(tmp_path / "files", "w") as archive:
        archive.writestr(path, "x")
        with pytest.raises(file_copies.NotCopied, match="outside"):
            file_copies.place(archive, path, tmp_path / "notebook", 0)
    assert not (tmp_path / "up.txt").exists()
