"""A checksum by which ranks compare arrays. It is for mistakes, and runs at the speed of memory."""

import zlib

import numpy as np

_SMALL_BYTES = 16 << 10
# A prime, so that no usual row length brings two rows into the same lanes.
_LANES = 509


def fingerprint(array: np.ndarray, start: int = 0) -> int:
    """Goes on from `start`, the fingerprint of whatever came before."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if len(raw) > _SMALL_BYTES:
        whole = len(raw) - len(raw) % (8 * _LANES)
        sums = raw[:whole].view(np.uint64).reshape(-1, _LANES).sum(0)
        start, raw = zlib.crc32(sums.data, start), raw[whole:]
    return zlib.crc32(raw.data, start)
