"""What a device that has run out of memory holds, and how to hold less."""

import sys
from contextlib import suppress

from ...protocol.wording import size_text


def describe_device_memory() -> str:
    """Sentences about the arrays on this rank's first device. No data is moved."""
    held, replicated = _bytes_held()
    return (
        f"Arrays take {size_text(held)} of a device, of which {size_text(replicated)} is replicated or on "
        "that device alone. `jt.shard_model` splits a model and its optimiser over all devices. A step "
        "itself needs less with a smaller batch, `donate_argnums` or `jax.checkpoint`"
    )


def _bytes_held() -> tuple[int, int]:
    jax = sys.modules["jax"]
    device = jax.local_devices()[0]
    # A shard can be an array in its own right too. It then counts once, as a part.
    buffers: dict[int, tuple[int, bool]] = {}
    for array in sorted(jax.live_arrays(), key=lambda array: array.sharding.num_devices):
        with suppress(RuntimeError):  # An array whose computation has failed holds nothing.
            for shard in array.addressable_shards:
                if shard.device == device and shard.data.is_ready():
                    buffers[shard.data.unsafe_buffer_pointer()] = shard.data.nbytes, array.is_fully_replicated
    return sum(count for count, _ in buffers.values()), sum(
        count for count, whole in buffers.values() if whole
    )
