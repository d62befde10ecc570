"""Sufficient statistics of episodes whose states have factors."""

import math

import numpy as np

from mops_ppl.history.episodes import Episodes
from mops_ppl.history.moments import RewardMoments
from mops_ppl.history.scopes import Scopes


def outcome_entries(moves: Scopes, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Return the entry of each table that a transition used, and whether it used one.

    Both have shape (table, row). A table beyond the factors says whether the episode ends, and
    when it does, the factors do not move.
    """
    outcome = moves.values(episodes.next_state)
    used = np.ones((len(moves.shapes), len(episodes.step)), bool)
    if len(used) > len(outcome):
        outcome = np.vstack([outcome, episodes.terminated])
        used[:-1] = ~episodes.terminated
    return moves.first(episodes.state, episodes.action) + outcome, used


class FactorCounts:
    """Each table's counts, the rewards' moments, and the start counts.

    Parameters
    ----------
    moves, payments : Scopes
        Of the transition tables and of the reward's terms.
    known : ndarray or None
        The reward's terms as one vector, if they are known.
    """

    def __init__(self, moves: Scopes, payments: Scopes, known: np.ndarray | None) -> None:
        self._moves, self._payments, self._known = moves, payments, known
        self.transitions = np.zeros(moves.size)
        self.rewards = RewardMoments(1, payments.size if known is None else 0)
        self.starts = np.zeros(math.prod(moves.n_values))

    def update(self, episodes: Episodes) -> None:
        """Add the kept rows and all start states."""
        np.add.at(self.starts, episodes.context, 1)
        kept = episodes.kept()
        entries, used = outcome_entries(self._moves, kept)
        np.add.at(self.transitions, entries[used], 1)
        cells, reward = self._payments.first(kept.state, kept.action), kept.reward
        if self._known is not None:
            # Python's sum adds in one order whatever the number of rows, and NumPy's does not.
            cells, reward = cells[:0], reward - sum(self._known[cells])
        self.rewards.add(np.zeros(len(reward), np.int64), cells.T, np.ones(cells.T.shape), reward)

    @property
    def start_share(self) -> np.ndarray:
        """The share of episodes from each state, equal before any."""
        starts = self.starts if self.starts.any() else self.starts + 1
        return starts / starts.sum()

    def data(self) -> dict[str, np.ndarray]:
        """Return the counts as one vector, the rewards' moments and `start_share`."""
        return {
            "transition_count": self.transitions,
            **self.rewards.data(),
            "start_share": self.start_share,
        }
