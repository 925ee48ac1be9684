"""A file of tokens, as a job sees it. This module travels to the nodes, so it needs only NumPy."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

DTYPE = np.dtype("<u2")
_SMALL_BYTES = 16 * 2**20
_MOST_HELD_OUT = 4_000_000
# Shuffling costs 8 bytes for each window, so those of a large corpus overlap less.
_ENOUGH_WINDOWS = 2_000_000


@dataclass(frozen=True)
class TokenFile:
    """The path of the tokens. A small file also brings a copy, for nodes that share no disk with us."""

    path: str
    copy: np.ndarray | None = field(repr=False)

    @classmethod
    def at(cls, path: Path) -> "TokenFile":
        small = path.stat().st_size <= _SMALL_BYTES
        return cls(str(path.absolute()), np.fromfile(path, DTYPE) if small else None)

    def open(self) -> np.ndarray:
        if Path(self.path).is_file():
            return np.memmap(self.path, DTYPE, mode="r")
        if self.copy is None:
            raise FileNotFoundError(
                f"{self.path} is too large to travel with the job, and this node does not have it. "
                "Put data_dir on a disk that the nodes mount at the same path, as with --volume."
            )
        return self.copy

    def windows(self, context: int, most_held_out: int) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation rows of `context + 1` tokens. They are views: nothing is read yet.

        The last tenth of the text, up to four million tokens, is held out. Its windows predict no
        token twice, and are spread evenly over it if there are more than `most_held_out`.
        """
        tokens = self.open()
        cut = max(len(tokens) * 9 // 10, len(tokens) - _MOST_HELD_OUT)
        if len(tokens) - cut <= context:
            raise ValueError(
                f"The corpus has {len(tokens):,} tokens, too few to hold out a window of {context:,}. "
                "Use more text or a shorter context."
            )
        stride = min(context, 1 + cut // _ENOUGH_WINDOWS)
        train = sliding_window_view(tokens[:cut], context + 1)[::stride]
        held_out = sliding_window_view(tokens[cut:], context + 1)[::context]
        return train, held_out[:: max(1, len(held_out) // most_held_out)][:most_held_out]
