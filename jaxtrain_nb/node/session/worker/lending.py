"""Replaces the replicated arrays that a stuck step was to give, by those of a rank that never began it.

That rank is the donor. It lends to new workers through a collective, and to a pull through a file.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ....shipping import arrays
from ....shipping.sync.pulls import PullWriter
from ....training.agreement import gather
from . import saving

_PURPOSE = "a loan of arrays"
_PIECE_BYTES = 16 << 20

# A variable's name, and the path to an array in it.
Place = tuple[str, str]


@dataclass(frozen=True)
class Donor:
    """The rank that lends.

    Attributes:
        from_notebook: Each variable's paths to arrays that are the same on all ranks, though not replicated.
    """

    namespace: dict[str, Any]
    from_notebook: Mapping[str, list[str]]

    def offer(self, needs: list[list[str]]) -> dict[Place, Any]:
        """The needed arrays that it has in that form, but none that is its own."""
        common = {}
        for name in {name for name, _, _ in needs} & self.namespace.keys():
            for path, array in saving.arrays_in(self.namespace[name]):
                is_common = saving.is_replicated(array) or path in self.from_notebook.get(name, ())
                if is_common and not array.is_deleted():
                    common[name, path] = array
        return {
            (name, path): common[name, path]
            for name, path, form in needs
            if (name, path) in common and saving.form_of(common[name, path]) == form
        }


def paths_from_notebook(value: Any) -> list[str]:
    if not arrays.arrived_as:
        return []
    return [path for path, array in saving.arrays_in(value) if id(array) in arrays.arrived_as]


def to_new_workers(needs: list[list[str]], donor: Donor | None) -> dict[Place, Any]:
    """Every rank calls this, and gets all that is lent as NumPy arrays. Only the donor gives a `donor`."""
    lent, forms = _agree(needs, donor, "main")
    hosts = {}
    for place, (dtype, shape) in forms.items():
        hosts[place] = np.array(arrays.on_host(lent[place]), order="C") if donor else np.empty(shape, dtype)
        _broadcast(hosts[place].reshape(-1).view(np.uint8), is_donor=bool(donor))
    return hosts


def to_a_pull(writer: PullWriter, unfinished: dict[Place, Any], donor: Donor | None, channel: str) -> None:
    """Every rank calls this, before its `writer` collects. Only the donor gives a `donor`."""
    own = [[*place, saving.form_of(array)] for place, array in unfinished.items()]
    needs = [need for theirs in gather(_PURPOSE, own, channel=channel) for need in theirs]
    lent, forms = _agree(needs, donor, channel)
    for place, array in lent.items():
        writer.lend("".join(place), array)
    for place in unfinished.keys() & forms.keys():
        writer.borrow("".join(place), unfinished[place], *forms[place])


def _agree(
    needs: list[list[str]], donor: Donor | None, channel: str
) -> tuple[dict[Place, Any], dict[Place, tuple[Any, tuple[int, ...]]]]:
    """The arrays that this rank lends; and the dtype and shape of the data of all that the donor lends."""
    lent = donor.offer(needs) if donor else {}
    plain = {place: arrays.without_key_type(array) for place, array in lent.items()}
    own = [[*place, data.dtype.name, data.shape] for place, data in plain.items()]
    forms = {
        (name, path): (jax.numpy.dtype(dtype), tuple(shape))
        for theirs in gather(_PURPOSE, own, channel=channel)
        for name, path, dtype, shape in theirs
    }
    return lent, forms


def _broadcast(data: Any, is_donor: bool) -> None:
    for start in range(0, len(data), _PIECE_BYTES):
        piece = data[start : start + _PIECE_BYTES]
        # Few sizes, since each is compiled.
        padded = np.pad(
            piece, (0, max(4 ** (((len(piece) - 1).bit_length() + 1) // 2), 1 << 16) - len(piece))
        )
        piece[:] = multihost_utils.broadcast_one_to_all(padded, is_donor)[: len(piece)]
