"""Episodes as arrays of codes, and the growing record of them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Episodes(NamedTuple):
    """Whole episodes, one after another, each in step order.

    States, actions and contexts are codes (see `mops_ppl.spaces`). The first seven fields have one
    entry per row, and the last two have one per episode.
    """

    step: np.ndarray
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    terminated: np.ndarray
    keep: np.ndarray
    context: np.ndarray
    length: np.ndarray

    @property
    def episode(self) -> np.ndarray:
        """Each row's episode, as an index into `context`."""
        return np.repeat(np.arange(len(self.length)), self.length)

    def between(self, start: int, stop: int) -> Episodes:
        """Return the episodes from `start` up to `stop`."""
        rows = slice(self.length[:start].sum(), self.length[:stop].sum())
        columns = [column[rows] for column in self[:-2]]
        return Episodes._make([*columns, self.context[start:stop], self.length[start:stop]])

    def kept(self) -> Episodes:
        """Return only the rows that enter the likelihood. Every episode keeps its context."""
        length = np.bincount(self.episode[self.keep], minlength=len(self.length))
        return Episodes._make([*(column[self.keep] for column in self[:-2]), self.context, length])

    @staticmethod
    def join(parts: Sequence[Episodes]) -> Episodes:
        """Put batches end to end."""
        if len(parts) == 1:
            return parts[0]
        return Episodes._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


class Statistics(Protocol):
    """What a model class remembers of the episodes. It must survive `copy.deepcopy`."""

    def update(self, episodes: Episodes) -> None:
        """Add the kept rows and all contexts, or raise `ValueError` and change nothing.

        A saved run is rebuilt from all its episodes in one batch, so the result must not depend,
        even in rounding, on how they were split into calls.
        """

    def data(self) -> dict[str, np.ndarray]:
        """Return the arrays that become the model's `pm.Data`."""


class History:
    """Every episode told so far, in order."""

    # Single episodes are merged this many at a time, to save the overhead of small arrays.
    _MERGE = 512

    def __init__(self, empty: Episodes) -> None:
        self._merged = [empty]
        self._recent: list[Episodes] = []
        self.n_episodes = 0
        self.n_rows = 0

    def append(self, episodes: Episodes) -> None:
        """Add a batch."""
        if len(self._recent) == self._MERGE:
            self._merged.append(Episodes.join(self._recent))
            self._recent = []
        self._recent.append(episodes)
        self.n_episodes += len(episodes.length)
        self.n_rows += len(episodes.step)

    def extend(self, rows: Episodes) -> None:
        """Add rows to the latest episode."""
        *columns, context, length = self._recent[-1]
        length = length.copy()
        length[-1] += len(rows.step)
        joined = map(np.concatenate, zip(columns, rows[:-2], strict=True))
        self._recent[-1] = Episodes._make([*joined, context, length])
        self.n_rows += len(rows.step)

    def since(self, start: int = 0) -> Episodes:
        """Return the episodes from number `start` on, in time that grows with their number."""
        wanted = self.n_episodes - start
        if self._recent and len(self._recent[-1].length) == wanted:
            return self._recent[-1]
        parts, found = [], 0
        for part in reversed(self._merged + self._recent):
            parts.append(part)
            found += len(part.length)
            if found >= wanted:
                break
        return Episodes.join(parts[::-1]).between(found - wanted, found)
