"""`jt.shard` in one process. `test_disagreements.py` and the tutorials have it on two."""

from collections import UserDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtrain_nb as jt
from jaxtrain_nb.training.inputs.conversion import aligned
from jaxtrain_nb.training.inputs.fingerprints import fingerprint

ROWS = 2 * jax.device_count()


def test_arrays_are_split_and_the_rest_is_left_as_it_is():
    numbers, key = np.arange(ROWS), jax.random.key(0)
    rest = {"names": ["a"] * ROWS, "paths": np.array(["b"] * ROWS), "key": key, "rate": 0.1, "none": None}
    split, same = jt.shard(([numbers, jnp.asarray(numbers), UserDict(ids=numbers.tolist())], rest))
    assert type(split[2]) is dict
    for leaf in jax.tree.leaves(split):
        assert (leaf.tolist(), tuple(leaf.sharding.spec)) == (numbers.tolist(), ("data",))
    assert all(same[name] is rest[name] for name in rest)


def test_the_loader_may_fill_its_buffer_again():
    buffer = aligned((ROWS, 64), np.dtype(np.float32))
    buffer[:] = 1
    batch = jt.shard(buffer)
    buffer[:] = 2
    assert batch.max() == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.shard(iter([np.ones(ROWS)])), "takes one batch.*list_iterator"),
        (lambda: jt.shard({"x": {1, 2}}), r"cannot split batch\['x'\], which is a set"),
        (lambda: jt.shard((1, 2)), "found none in this tuple"),
        (lambda: jt.shard(np.ones(0)), "has 0 rows"),
        (lambda: jt.shard({"x": [[1], [1, 2]]}), "rows of different shapes"),
        (lambda: jt.shard(np.full(ROWS, 2**40)), "would wrap around"),
        (
            lambda: jt.shard(np.ones(ROWS), mesh=jax.make_mesh((1,), ("model",))),
            "jt.shard splits arrays along",
        ),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@given(
    rows=st.integers(2, 300), width=st.sampled_from([1, 3, 64, 784]), draw=st.randoms(use_true_random=False)
)
def test_a_fingerprint_notices_one_value_or_two_swapped_rows_but_not_the_layout(rows, width, draw):
    array = np.arange(rows * width, dtype=np.float32).reshape(rows, width)
    changed, swapped, pair = array.copy(), array.copy(), draw.sample(range(rows), 2)
    changed[pair[0], draw.randrange(width)] += 1
    swapped[pair] = array[pair[::-1]]
    assert fingerprint(array) == fingerprint(np.asfortranarray(array))
    assert fingerprint(array) not in (fingerprint(changed), fingerprint(swapped))
