import socket

import pytest
import yaml


@pytest.fixture
def closed_port():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def use_kubeconfig(tmp_path, monkeypatch):
    """Puts in KUBECONFIG a file with one cluster and one user."""

    def use(server, user=None, **cluster):
        settings = {
            "current-context": "one",
            "contexts": [{"name": "one", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
            "users": [{"name": "u", "user": user or {"token": "word"}}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(settings))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    return use
