"""A table that gains a row for each new key."""

import copy
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np


class Ledger:
    """Rows of numbers under keys, in order of first use, that grow in amortised constant time."""

    def __init__(self, width: int) -> None:
        self._places: dict[Hashable, int] = {}
        self._room = np.zeros((8, width))

    @property
    def rows(self) -> np.ndarray:
        """A view of the rows in use."""
        return self._room[: len(self._places)]

    def find(self, keys: Iterable[Hashable]) -> np.ndarray:
        """Return the row of each key. A new key gets a row of zeros."""
        places = self._places
        found = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
        if len(places) > len(self._room):
            self._room = np.pad(self._room, [(0, len(places)), (0, 0)])
        return found

    def __deepcopy__(self, memo: dict[int, Any]) -> Ledger:
        # Keys never change, and copying them one by one would be slow.
        clone = copy.copy(self)
        clone._places, clone._room = dict(self._places), self._room.copy()
        return clone
