"""Statistics that hold only what was seen, for classes too large or too fine for a dense table."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mops_ppl.history.episodes import Episodes


class Coded(NamedTuple):
    """Transitions in the form that a class's likelihood reads, one entry per row."""

    site: np.ndarray  # an index into the class's parameters or tables
    features: np.ndarray  # (row, feature): known numbers that describe the state and action
    outcome: np.ndarray  # an index for where the transition led


class Visits:
    """Reward moments of each distinct (state, action) *pair*, and counts of each *cell*.

    A cell is a pair with an outcome. Both are listed in order of first appearance. With finitely
    many actions the lists stop growing; with continuous ones nearly every row adds an entry.

    Parameters
    ----------
    n_states, n_features : int
    code : callable
        Maps kept rows to `Coded`, or raises `ValueError` for a row that no model allows.
    """

    def __init__(self, n_states: int, n_features: int, code: Callable[[Episodes], Coded]) -> None:
        self._code = code
        self._pairs: dict[tuple[int, bytes], int] = {}
        self._cells: dict[tuple[int, int], int] = {}
        self._site, self._features = np.zeros(0, np.int64), np.zeros((0, n_features))
        # A pair's first reward, then the sums of the 0th, 1st and 2nd powers of the gaps to it.
        # Raw sums of squares would cancel for nearly noiseless rewards.
        self._rewards = np.zeros((4, 0))
        self._moves = np.zeros((3, 0), np.int64)  # a cell's pair, outcome and count
        self._starts = np.zeros(n_states)

    def update(self, episodes: Episodes) -> None:
        """Add the kept rows and all start states, or raise `ValueError` and change nothing."""
        rows = episodes if episodes.keep.all() else episodes.kept()
        if len(rows.step):
            self._add(rows, self._code(rows))
        np.add.at(self._starts, episodes.context, 1)

    def data(self) -> dict[str, np.ndarray]:
        """Return the lists, and the share of episodes from each state (equal before any)."""
        first, count, total, squares = self._rewards
        starts = self._starts if self._starts.any() else self._starts + 1
        # `pm.Data` stores integers as int32, and then refuses to take wider ones.
        return {
            "pair_site": self._site.astype(np.int32),
            "pair_features": self._features,
            "pair_count": count,
            "pair_reward": first + total / count,
            "cell_pair": self._moves[0].astype(np.int32),
            "cell_outcome": self._moves[1].astype(np.int32),
            "cell_count": self._moves[2].astype(float),
            "reward_count": np.array(count.sum()),
            "reward_scatter": np.array(np.maximum(squares - total**2 / count, 0).sum()),
            "start_share": starts / starts.sum(),
        }

    def __deepcopy__(self, memo: dict[int, Any]) -> "Visits":
        # `code` belongs to a model class, whose tables never change and need no copy.
        clone = copy.copy(self)
        vars(clone).update({k: copy.copy(v) for k, v in vars(self).items() if k != "_code"})
        return clone

    def _add(self, rows: Episodes, coded: Coded) -> None:
        actions = (action.tobytes() for action in rows.action.astype(float))
        pair, new = _number(self._pairs, zip(rows.state.tolist(), actions, strict=True))
        if new:
            self._site = np.concatenate([self._site, coded.site[new]])
            self._features = np.concatenate([self._features, coded.features[new]])
            blank = np.zeros((3, len(new)))
            self._rewards = np.hstack([self._rewards, np.vstack([rows.reward[new], blank])])
        gap = rows.reward - self._rewards[0, pair]
        # `add.at` adds row by row, so rounding does not depend on how calls split the rows.
        for sums, terms in zip(self._rewards[1:], (1.0, gap, gap**2), strict=True):
            np.add.at(sums, pair, terms)
        cell, new = _number(self._cells, zip(pair.tolist(), coded.outcome.tolist(), strict=True))
        if new:
            added = np.array([pair[new], coded.outcome[new], np.zeros(len(new), np.int64)])
            self._moves = np.hstack([self._moves, added])
        np.add.at(self._moves[2], cell, 1)


def _number(numbers: dict[Any, int], keys: Any) -> tuple[np.ndarray, list[int]]:
    """Return each key's number, handing out new ones, and the rows at which keys were new."""
    found, new = [], []
    for row, key in enumerate(keys):
        if key not in numbers:
            numbers[key] = len(numbers)
            new.append(row)
        found.append(numbers[key])
    return np.array(found), new
