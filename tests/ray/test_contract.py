import pytest

from .. import contract
from ..released import ReleasedJobs

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return {"storage": tmp_path_factory.mktemp("storage")}


@pytest.fixture(scope="module", autouse=True)
def started_early(start, storage):
    """The contract's jobs, side by side: one alone would leave a core idle for most of its start."""
    wanted = [
        (contract.one_rank_raises, {}),
        (contract.one_rank_is_killed, {}),
        (contract.one_rank_sleeps, {}),
        (contract.one_rank_sleeps, {"timeout": "2s"}),
        (contract.crashes_once, {"retries": 1, **storage}),
    ]
    return {(fn, repr(more)): start(fn, **more) for fn, more in wanted}


class TestRay(contract.BackendContract, ReleasedJobs):
    # Only Ray, as the parent, learns an actor's exit status.
    killed_rank_says = "died without warning"

    @pytest.fixture
    def submit(self, start, started_early):
        return lambda fn, **more: started_early.pop((fn, repr(more)), None) or start(fn, **more)
