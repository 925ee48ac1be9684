"""The options of `jax.config` that travel."""

import enum
from typing import Any

# JAX options that change what a program computes or refuses, with their defaults.
JAX_DEFAULTS: dict[str, Any] = {
    "jax_allow_f16_reductions": True,
    "jax_check_tracer_leaks": False,
    "jax_debug_infs": False,
    "jax_debug_key_reuse": False,
    "jax_debug_nans": False,
    "jax_default_matmul_precision": None,
    "jax_default_prng_impl": "threefry2x32",
    "jax_disable_jit": False,
    "jax_enable_custom_prng": False,
    "jax_enable_x64": False,
    "jax_error_checking_behavior_divide": "ignore",
    "jax_error_checking_behavior_nan": "ignore",
    "jax_error_checking_behavior_oob": "ignore",
    "jax_explicit_x64_dtypes": "warn",
    "jax_high_dynamic_range_gumbel": False,
    "jax_legacy_prng_key": "allow",
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_random_seed_offset": 0,
    "jax_softmax_custom_jvp": False,
    "jax_threefry_partitionable": True,
}


def read(jax: Any) -> dict[str, Any]:
    values = jax.config.values
    changed = {}
    for name, default in JAX_DEFAULTS.items():
        value = values.get(name, default)
        if isinstance(value, enum.Enum):
            value = value.name.lower()
        if value != default:
            changed[name] = value
    return changed


def apply(changes: dict[str, Any]) -> None:
    import jax

    for name, value in changes.items():
        if value is not None:
            jax.config.update(name, value)
        elif name in jax.config.values:
            jax.config.update(name, JAX_DEFAULTS[name])
