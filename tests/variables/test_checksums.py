"""Accelerators compare their arrays by sums that they compute themselves."""

import jax
import jax.numpy as jnp
import pytest

from jaxtrain_nb.shipping.sync.comparing import checksum


@pytest.mark.parametrize(
    "dtype", ["float32", "bfloat16", "float8_e4m3fn", "int8", "int32", "bool", "complex64"]
)
def test_one_element_or_two_swapped_change_the_sums(dtype):
    array = jnp.zeros(1000, dtype).at[3].set(jnp.ones((), dtype))
    others = [array.at[999].set(array[3]), jnp.roll(array, 1), jnp.zeros_like(array)]
    assert checksum(array) == checksum(jnp.array(array))
    assert checksum(array) not in map(checksum, others)


def test_the_sign_of_zero_and_random_keys_count():
    assert checksum(jnp.array([0.0])) != checksum(jnp.array([-0.0]))
    assert checksum(jax.random.key(0)) != checksum(jax.random.key(1))
