"""Statistics of episodes with context vectors. A repeated context is stored once, with counts."""

from collections.abc import Callable

import numpy as np

from mops_ppl.history.episodes import Episodes
from mops_ppl.history.moments import RewardMoments


def pairs_and_columns(episodes: Episodes, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's pair and outcome, in tables of shape (state, action, ..., column)."""
    n_states, n_actions, *_, n_columns = shape
    ended = episodes.terminated & (n_columns > n_states)
    pair = episodes.state * n_actions + episodes.action
    return pair, np.where(ended, n_states, episodes.next_state)


class ContextCounts:
    """Transition counts per *cell*, which is a distinct context with a state and an action.

    Rewards are linear in the features, so their statistics have a fixed size. Transitions and
    values have none: they take a row per cell and per distinct context.

    Parameters
    ----------
    shape : tuple of int
        (state, action, feature, column).
    features : callable
        Maps contexts (episode, size) to features (episode, feature), of which the first is 1.

    Attributes
    ----------
    outcomes : ndarray, shape (pair, feature, column)
        The features summed over the transitions to each column. Feature 0 gives their count.
    """

    def __init__(self, shape: tuple[int, ...], features: Callable[..., np.ndarray]) -> None:
        n_states, n_actions, n_features, n_columns = self._shape = shape
        self._features = features
        self.rewards = RewardMoments(n_states * n_actions, n_features)
        self.outcomes = np.zeros((n_states * n_actions, n_features, n_columns))
        self._contexts = _Ledger(n_features + 1)  # the features, then the number of episodes
        self._cells = _Ledger(2 + n_columns)  # the context, the pair, then the counts

    def update(self, episodes: Episodes) -> None:
        """Add the kept rows and all contexts."""
        x, kept = self._features(episodes.context), episodes.kept()
        context = self._contexts.find([row.tobytes() for row in x])
        self._contexts.rows[context, :-1] = x
        np.add.at(self._contexts.rows[:, -1], context, 1)
        pair, column = pairs_and_columns(kept, self._shape)
        context, x = context[kept.episode], x[kept.episode]
        cell = self._cells.find((context * len(self.outcomes) + pair).tolist())
        self._cells.rows[cell, 0], self._cells.rows[cell, 1] = context, pair
        np.add.at(self._cells.rows, (cell, 2 + column), 1)
        np.add.at(self.outcomes.mT, (pair, column), x)
        self.rewards.add(pair, np.broadcast_to(np.arange(x.shape[1]), x.shape), x, kept.reward)

    @property
    def contexts(self) -> np.ndarray:
        """Rows of features and a count of episodes. Before any, the central context stands in."""
        if len(self._contexts.rows):
            return self._contexts.rows
        return np.array([[1.0, *[0.0] * (self._shape[2] - 1), 1.0]])

    @property
    def cells(self) -> np.ndarray:
        """Rows of a place in `contexts`, a pair, and the count of each outcome."""
        return self._cells.rows

    def data(self) -> dict[str, np.ndarray]:
        """Return `contexts`, `cells` and the rewards' moments."""
        return {"context_table": self.contexts, "cell_table": self.cells, **self.rewards.data()}


class _Ledger:
    """Rows of numbers under keys, in order of first use, that grow in amortised constant time."""

    def __init__(self, width: int) -> None:
        self._places: dict[int | bytes, int] = {}
        self._room = np.zeros((8, width))

    @property
    def rows(self) -> np.ndarray:
        return self._room[: len(self._places)]

    def find(self, keys: list[int] | list[bytes]) -> np.ndarray:
        """Return the row of each key. A new key gets a row of zeros."""
        places = self._places
        found = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
        if len(places) > len(self._room):
            self._room = np.pad(self._room, [(0, len(places)), (0, 0)])
        return found
