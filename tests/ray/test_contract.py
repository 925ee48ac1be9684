import os
from dataclasses import replace

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.node.hosts.ray import pieces
from jaxtrain_nb.protocol import blobs

from .. import contract
from ..waiting import wait_for_line, wait_until

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return {"storage": tmp_path_factory.mktemp("storage")}


@pytest.fixture(scope="module", autouse=True)
def started_early(start, storage, request):
    """The contract's jobs, side by side: one alone would leave a core idle for most of its start."""
    if request.config.option.keyword:  # Few tests were chosen, so most of these would only be in the way.
        return {}
    wanted = [
        (contract.one_rank_raises, {}),
        (contract.one_rank_is_killed, {}),
        (contract.one_rank_sleeps, {}),
        (contract.one_rank_sleeps, {"timeout": "2s"}),
        (contract.crashes_once, {"retries": 1, **storage}),
    ]
    return {(fn, repr(more)): start(fn, **more) for fn, more in wanted}


class TestRay(contract.BackendContract):
    # Only Ray, as the parent, learns an actor's exit status.
    killed_rank_says = "died without warning"

    @pytest.fixture
    def submit(self, start, started_early):
        return lambda fn, **more: started_early.pop((fn, repr(more)), None) or start(fn, **more)

    def test_blobs_cross_the_pipe_both_ways_while_the_job_runs(self, submit, node_logs):
        asleep = submit(contract.one_rank_sleeps, nodes=2)
        wait_for_line(asleep, "going to wait", ranks=2)
        pipe, content = asleep.feed.pipe, os.urandom(pieces.PIECE_SIZE + 1000)
        blob = blobs.describe([content])
        pipe.put(blob, [content])
        assert b"".join(pipe.get(0, replace(blob, name=f"blobs/{blob.digest}"))) == content
        with pytest.raises(jt.BackendError, match="No such file"):
            list(pipe.get(1, replace(blob, name=f"blobs/{blob.digest}")))
        wait_until(lambda: not list(node_logs.glob(f"jaxtrain-{asleep.id}/piece-*")))
        asleep.cancel()
