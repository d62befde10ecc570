"""Hold draws: each one where they fit in memory, and running moments where they do not."""

import math
import threading
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from mops_ppl.classes.base import MAX_ENTRIES
from mops_ppl.compiled import jit
from mops_ppl.mdp import Rows, Support


class SparseTable(NamedTuple):
    """One draw of a table, which is never expanded to be summarised.

    Attributes
    ----------
    cells : Support or None
        The only entries to summarise, if the whole table is too large even for that.
    """

    rows: Rows
    shape: tuple[int, ...]
    cells: Support | None = None


class Moments:
    """The running mean and sd of an array.

    Attributes
    ----------
    cells : Support or None
        If set, the moments are a vector over these entries of a table.
    """

    def __init__(self, shape: tuple[int, ...], cells: Support | None = None) -> None:
        self.cells, self._count = cells, 0
        self._sums = np.zeros((2, *(shape if cells is None else cells.column.shape)))
        # Sums are taken about the first draw, since squares cancel when the sd is tiny.
        self._origin: Any = None

    def add(self, values: np.ndarray | SparseTable) -> None:
        """Take in one draw."""
        self._count += 1
        if not isinstance(values, SparseTable):
            if self._origin is None:
                self._origin = np.array(values, dtype=float)
            gap = values - self._origin
            self._sums[0] += gap
            self._sums[1] += gap**2
        elif self.cells is None:
            _add_rows(*values.rows, self._sums.reshape(2, -1, values.shape[-1]))
        else:
            _add_cells(*values.rows, *self.cells, self._sums)

    def merge(self, other: Moments) -> None:
        """Take in all the draws of another."""
        self._sums += other._sums
        self._count += other._count
        if self._origin is not None:
            shift = other._origin - self._origin
            self._sums[1] += shift * (2 * other._sums[0] + other._count * shift)
            self._sums[0] += other._count * shift

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sd."""
        mean = self._sums[0] / self._count
        variance = self._sums[1] - mean * self._sums[0]
        variance /= max(self._count - 1, 1)
        mean += 0.0 if self._origin is None else self._origin
        return mean, np.sqrt(np.maximum(variance, 0))


class Store:
    """The variables of one ArviZ group. Each chain may write from a thread of its own.

    Parameters
    ----------
    chains : int
    draws : int
    limit : float
        A variable with more entries than this over all draws is reduced to `moments`.
    keep : collection of str
        Variables to keep whatever `limit` says.

    Attributes
    ----------
    arrays : dict of str to ndarray, shape (chain, draw, ...)
    moments : dict of str to Moments
        Of the chains that are closed.
    """

    def __init__(
        self, chains: int, draws: int, limit: float = math.inf, keep: Collection[str] = ()
    ) -> None:
        self._size, self._limit, self._keep = (chains, draws), limit, keep
        self.arrays: dict[str, np.ndarray] = {}
        self.moments: dict[str, Moments] = {}
        self._open: dict[int, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def add(self, chain: int, draw: int, values: Mapping[str, Any]) -> None:
        """Take in one draw."""
        if draw == 0:
            with self._lock:
                self._open[chain] = {n: self._place(chain, n, x) for n, x in values.items()}
        for name, place in self._open[chain].items():
            value = values[name]
            if isinstance(place, Moments):
                place.add(value)
            elif isinstance(value, SparseTable):
                _add_rows(*value.rows, place[draw].reshape(1, -1, value.shape[-1]))
            else:
                place[draw] = value

    def close(self, chain: int) -> None:
        """Merge a chain's moments. Do so in order, or rounding would depend on the threads."""
        for name, place in self._open.pop(chain, {}).items():
            if isinstance(place, Moments) and self.moments.setdefault(name, place) is not place:
                self.moments[name].merge(place)

    def _place(self, chain: int, name: str, value: Any) -> Any:
        sparse = isinstance(value, SparseTable)
        shape = value.shape if sparse else np.shape(value)
        if shape and math.prod(self._size + shape) > self._limit and name not in self._keep:
            return Moments(shape, value.cells if sparse else None)
        if name not in self.arrays:
            refuse_too_many(repr(name), math.prod(shape), math.prod(self._size))
            dtype = float if sparse else np.asarray(value).dtype
            self.arrays[name] = np.zeros(self._size + shape, dtype)
        return self.arrays[name][chain]


def refuse_too_many(what: str, entries: int, draws: int) -> None:
    """Refuse draws that would not fit in memory, and say how many would."""
    if entries * draws > MAX_ENTRIES:
        raise ValueError(
            f"{draws:,} draws of {what} would take {entries * draws * 8e-9:,.1f} GB, and the limit "
            f"is {MAX_ENTRIES * 8e-9:.0f} GB. Keep draws * chains to {MAX_ENTRIES // entries:,}."
        )


@jit
def _add_rows(start: np.ndarray, column: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add the entries to ``sums[0]``, and their squares to ``sums[1]`` if there is one."""
    for row in range(len(start) - 1):
        for i in range(start[row], start[row + 1]):
            sums[0, row, column[i]] += values[i]
            if len(sums) > 1:
                sums[1, row, column[i]] += values[i] ** 2


@jit
def _add_cells(
    start: np.ndarray,
    column: np.ndarray,
    values: np.ndarray,
    first: np.ndarray,
    listed: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(start) - 1):
        own = listed[first[row] : first[row + 1]]
        for i in range(start[row], start[row + 1]):
            place = np.searchsorted(own, column[i])
            if place < len(own) and own[place] == column[i]:
                sums[0, first[row] + place] += values[i]
                sums[1, first[row] + place] += values[i] ** 2
