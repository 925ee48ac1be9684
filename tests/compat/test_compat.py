"""The install suite runs this on the newest JAX too, whose private names differ."""

import dataclasses

import jax

from jaxtrain_nb.compat import jax_private


def test_a_classs_pytree_registration_is_read_back():
    @dataclasses.dataclass(frozen=True)
    class Layer:
        weight: int
        name: int
        bias: int

    class Box:
        pass

    functions = (lambda box: ((), None), lambda *_: Box())
    jax.tree_util.register_dataclass(Layer, ["weight", "bias"], ["name"])
    jax.tree_util.register_pytree_node(Box, *functions)
    kind, data, meta = jax_private.pytree_functions(Layer)
    assert (kind, list(data), list(meta)) == ("dataclass", ["weight", "bias"], ["name"])
    assert jax_private.pytree_functions(Box) == ("node", *functions, None)
