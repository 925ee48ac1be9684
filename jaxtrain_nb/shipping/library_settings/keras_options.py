"""The settings of `keras.config`."""

import os
from typing import Any

from ...compat import keras_private
from ..unpacking import Mismatch
from .imports import imported

# Each has a getter of its name and a setter `set_NAME`, in the releases that have it at all.
_DEFAULTS = {
    "floatx": "float32",
    "epsilon": 1e-7,
    "image_data_format": "channels_last",
    "max_epochs": None,
    "max_steps_per_epoch": None,
    "x64_mode": "off",
}


def read(keras: Any) -> dict[str, Any]:
    config = keras.config
    changed = {"backend": config.backend()}  # Its default is in a file that the nodes may not have.
    for name, default in _DEFAULTS.items():
        if hasattr(config, name) and (value := getattr(config, name)()) != default:
            changed[name] = value.item() if hasattr(value, "item") else value
    # The public getter would fix the policy at today's `floatx`, and a later `set_floatx` would be ignored.
    policy = keras_private.get_global("dtype_policy")
    if policy is not None and policy.name != config.floatx():
        changed["dtype_policy"] = policy.name
    if keras_private.get_global("flash_attention") is False:
        changed["flash_attention"] = False
    return changed


def apply(changes: dict[str, Any]) -> None:
    if backend := changes.get("backend"):
        _choose_backend(backend)
    if changes.keys() <= {"backend"}:
        return
    import keras

    for name, default in _DEFAULTS.items():
        if name in changes:
            getattr(keras.config, f"set_{name}")(default if changes[name] is None else changes[name])
    if changes.get("dtype_policy"):
        keras.config.set_dtype_policy(changes["dtype_policy"])
    elif "dtype_policy" in changes:
        keras_private.set_global("dtype_policy", None)
    if "flash_attention" in changes:
        keras_private.set_global("flash_attention", changes["flash_attention"])


def _choose_backend(backend: str) -> None:
    keras = imported("keras")
    if keras is None:
        os.environ["KERAS_BACKEND"] = backend
    elif keras.config.backend() != backend:
        raise Mismatch(
            f"Keras was imported with the backend {keras.config.backend()} here, but with {backend} on the "
            "other side. Set KERAS_BACKEND to the same value on both, before Keras is imported"
        )
