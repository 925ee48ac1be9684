"""Notebook cells for plain Ray Train, to compare with: one sum across two connected CPU workers.

Run them in a kernel inside `tests/ray/with-ray.sh`. `SETUP` comes first. `FIRST_JOB` and `RERUN`
print 3.0, and the last two raise.
"""

SETUP = """
import os
import signal
import tempfile

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.v2.jax import JaxTrainer
from ray.train.v2.jax.config import JaxConfig

ray.init(address="auto")


def fit(function):
    return JaxTrainer(
        function,
        # Ray connects the workers only for a GPU or TPU job. This pair of settings does it on CPUs.
        jax_config=JaxConfig(use_gpu=True),
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(
            storage_path=tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"]),
            worker_runtime_env={"env_vars": {"JAX_PLATFORMS": "cpu"}},
        ),
    ).fit()
"""

_JOB = """
def train():
    import jax
    import numpy as np
    from jax.experimental import multihost_utils

    if jax.process_index() == 1:
        {on_rank_1}
    return float(multihost_utils.process_allgather(np.float32(jax.process_index() + 1)).sum())


print(fit(train).return_value)
"""

FIRST_JOB = RERUN = _JOB.format(on_rank_1="pass")
RANK_1_RAISES = _JOB.format(on_rank_1='raise ValueError("rank one is unhappy")')
RANK_1_KILLED = _JOB.format(on_rank_1="os.kill(os.getpid(), signal.SIGKILL)")
