"""The modules that load the gallery's data. Downloads go to a server on loopback."""

import gzip
import hashlib
import io
import pickle
import shutil
import tarfile
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

from ..serving import serving

CONTENT = b"some data" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            self.send_error(404)
            return
        body = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if self.path == "/cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(Handler) as running:
        running.files = {"/good": CONTENT, "/cut": CONTENT, "/other": b"something else"}
        running.requests = []
        running.url = f"http://127.0.0.1:{running.server_port}"
        yield running


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def test_a_download_is_cached_and_checked_again(gallery, server, tmp_path):
    path = tmp_path / "new" / "file"
    for _ in range(2):
        assert gallery.downloads.fetch(f"{server.url}/good", path, SHA256).read_bytes() == CONTENT
    assert server.requests == ["/good"]

    path.write_bytes(b"edited")
    with pytest.raises(gallery.downloads.DataError, match=r"wrong checksum\. Delete it"):
        gallery.downloads.fetch(f"{server.url}/good", path, SHA256)
    assert path.read_bytes() == b"edited"


@pytest.mark.parametrize(("name", "cause"), [("other", "checksum"), ("cut", "checksum"), ("absent", "404")])
def test_a_bad_download_leaves_nothing_and_says_where_the_file_goes(gallery, server, tmp_path, name, cause):
    with pytest.raises(gallery.downloads.DataError, match=cause) as caught:
        gallery.downloads.fetch(f"{server.url}/{name}", tmp_path / "file", SHA256)
    assert f"save it as {tmp_path / 'file'}" in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_mnist_downloads_only_what_is_missing(gallery, server, shared, tmp_path, monkeypatch):
    monkeypatch.setitem(gallery.image_sets.URLS, "mnist", server.url)
    for path in (shared / "data" / "mnist-test").glob("*.gz"):
        server.files[f"/{path.name}"] = path.read_bytes()
        # Our own training files, unpacked: the first rows of the test set will do.
        rows = gallery.image_sets.read_idx(path)[:7]
        (tmp_path / path.stem.replace("t10k", "train")).write_bytes(idx(rows))

    train, held_out = gallery.image_sets.load("mnist", str(tmp_path))
    assert held_out["image"].shape == (10_000, 28, 28)
    assert train["label"].tolist() == [7, 2, 1, 0, 4, 1, 4]
    assert server.requests == ["/t10k-images-idx3-ubyte.gz", "/t10k-labels-idx1-ubyte.gz"]
    _, again = gallery.image_sets.load("mnist", str(tmp_path), test_dir=str(tmp_path / "mnist"))
    np.testing.assert_array_equal(again["image"], held_out["image"])
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", b"\0\0\x08", idx(np.ones((2, 3)))[:-1], gzip.compress(idx(np.ones(99)), mtime=0)[:-9]],
)
def test_a_damaged_idx_file_is_named(gallery, tmp_path, content):
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(gallery.downloads.DataError, match="images is not a whole IDX file"):
        gallery.image_sets.read_idx(tmp_path / "images")


def test_the_recordings_are_checked_whatever_archive_they_come_in(gallery, server, shared, monkeypatch):
    repacked = io.BytesIO()
    with (
        tarfile.open(shared / "data" / "spoken-digits.tar.gz") as old,
        tarfile.open(None, "w", repacked) as new,
    ):
        for member in old:
            new.addfile(member.replace(name=f"repository-commit/{member.name}"), old.extractfile(member))
    server.files["/archive"] = repacked.getvalue()

    monkeypatch.setattr(gallery.recordings, "URL", f"{server.url}/other")
    with pytest.raises(gallery.downloads.DataError, match="wrong checksum"):
        gallery.recordings.load()
    monkeypatch.setattr(gallery.recordings, "URL", f"{server.url}/archive")
    clips = gallery.recordings.load()
    assert (len(clips), sum(clip.take < 5 for clip in clips)) == (3000, 300)


def test_shakespeare_is_split_as_in_nanogpt(gallery, server, shared, monkeypatch):
    server.files["/text"] = (shared / "data" / "tinyshakespeare.txt").read_bytes()
    monkeypatch.setattr(gallery.corpora, "SHAKESPEARE_URL", f"{server.url}/text")
    corpus = gallery.corpora.load("shakespeare", "characters")
    train, held_out = corpus.tokens.windows(64, 2000)

    assert corpus.tokenizer.size == 65
    assert (len(train) + 64, len(held_out)) == (1_003_854, 111_540 // 64)
    assert corpus.tokenizer.decode(train[0]).startswith("First Citizen:")
    assert corpus.tokenizer.decode(held_out[0]) == server.files["/text"][1_003_854:][:65].decode()


def test_tokens_are_mapped_and_only_small_files_travel(gallery, tmp_path):
    alphabet = gallery.corpora.Characters("ab")
    gallery.corpora.prepare((text for text in ["ab", "b"] * 1500), tmp_path / "small", alphabet)
    small = gallery.corpora.load(str(tmp_path / "small"), "characters").tokens
    with (tmp_path / "small" / "large.bin").open("wb") as file:
        file.truncate(2**30)
    large = gallery.token_files.TokenFile.at(tmp_path / "small" / "large.bin")

    assert isinstance(small.open(), np.memmap)
    assert len(pickle.dumps(large)) < 1000
    train, held_out = large.windows(1024, 512)
    assert (train.flags.owndata, held_out.shape) == (False, (512, 1025))

    shutil.rmtree(tmp_path / "small")
    assert alphabet.decode(small.open()) == "abb" * 1500
    with pytest.raises(FileNotFoundError, match="--volume"):
        large.open()


def test_a_wrong_choice_says_what_to_choose(gallery, tmp_path):
    error, load = gallery.downloads.DataError, gallery.corpora.load
    (tmp_path / "book.txt").write_text("a short text")
    (tmp_path / "binary").write_bytes(b"\xff")
    short = load("book.txt", "characters", str(tmp_path))

    with pytest.raises(error, match="Choose mnist-5k, mnist or fashion-mnist"):
        gallery.image_sets.load("fashion")
    with pytest.raises(error, match=r"corpora\.prepare\(documents, '.*openwebtext'\)"):
        load("openwebtext", "gpt2")
    with pytest.raises(error, match="not UTF-8"):
        load("binary", "characters", str(tmp_path))
    with pytest.raises(error, match="prepared with the tokenizer characters"):
        load(short.tokens.path.removesuffix("tokens.bin"), "gpt2")
    with pytest.raises(error, match=r"has no \['Z'\]"):
        short.tokenizer.encode("aZ")
    with pytest.raises(ValueError, match="Use more text or a shorter context"):
        short.tokens.windows(64, 10)
