"""Sufficient statistics of x' = W phi(x, a) + Gaussian noise.

The usual Gram matrix squares the data. One unstable episode can reach states of 1e6, and the noise
would then drown in the rounding of sums near 1e12. So the statistic is the triangular factor T of
the rows [phi(x, a), x'], for which T'T is that Gram matrix.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from mops_ppl.compiled import jit
from mops_ppl.history.episodes import Episodes


class Design(Protocol):
    """What a class says about its regression.

    Attributes
    ----------
    shift : float or ndarray
        A known term of the next state.
    """

    shift: Any

    def design(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return which rows can be scored, and for those their features and mean rewards."""

    def add_context(self, total: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Return a summary of some contexts with one more. V_M needs only its mean."""


class Regression:
    """The `Statistics` of a class with Gaussian dynamics and known rewards.

    Parameters
    ----------
    design : Design
    n_features : int
    n_states : int
    typical_start : ndarray
        The summary that stands in for the contexts before any is seen.
    extra : int
        The number of a subclass's own columns, which lie between the features and the next state.

    Attributes
    ----------
    factor : ndarray, shape (column, column)
        Upper triangular. An update replaces it, and never writes into it.
    start : ndarray
        The mean summary of the contexts.
    """

    def __init__(
        self,
        design: Design,
        n_features: int,
        n_states: int,
        typical_start: np.ndarray,
        extra: int = 0,
    ) -> None:
        self._design: Any = design
        self._contexts, self.start = np.zeros_like(typical_start), typical_start
        self._n_features, self._n_states = n_features, n_states
        self.factor = np.zeros((n_features + extra + n_states,) * 2)
        self.n_rows = self.n_episodes = 0
        self.squared_error = 0.0

    def update(self, episodes: Episodes) -> None:
        """Add the kept rows and all contexts."""
        factor, contexts = self.factor.copy(), self._contexts
        n_rows, squared_error = self.n_rows, self.squared_error
        # One episode at a time, because the rounding of features can depend on the batch.
        for episode in each_episode(episodes.kept()):
            contexts = self._design.add_context(contexts, episode.context[0])
            rows, features, rewards = self._design.design(episode)
            following = episode.next_state[rows] - self._design.shift
            _rotate_in(factor, np.column_stack([features, *self._extra(episode), following]))
            n_rows += len(features)
            with np.errstate(over="ignore"):
                squared_error += float(np.sum((rewards - episode.reward[rows]) ** 2))
        if not (np.abs(factor).max() < 1e100 and math.isfinite(squared_error)):
            raise ValueError(
                "The states, features or rewards of these episodes are too large to square. "
                "Leave out the rows where the system has diverged, or set their `keep` to false."
            )
        self.factor, self._contexts = factor, contexts
        self.n_rows, self.squared_error = n_rows, squared_error
        self.n_episodes += len(episodes.length)
        if self.n_episodes:
            self.start = contexts / self.n_episodes

    def log_likelihood(self, W: np.ndarray, noise: np.ndarray) -> Any:
        """Return the sum of log P_M(x' | x, a), for one model or along a first axis of models."""
        return log_likelihood(W, noise, self.factor, self.n_rows, *W.shape[-2:])

    def dynamics(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `least_squares` problem of the next state."""
        return least_squares(self.factor, self._n_features, slice(-self._n_states, None))

    def data(self) -> dict[str, np.ndarray]:
        """Return the arrays that become the model's `pm.Data`."""
        return {
            "transition_factor": self.factor,
            "reward_count": np.array(float(self.n_rows)),
            "reward_squared_error": np.array(self.squared_error),
            "start_summary": self.start,
        }

    def _extra(self, episode: Episodes) -> list[np.ndarray]:
        return []

    def __deepcopy__(self, memo: dict[int, Any]) -> Regression:
        # Updates replace the arrays and never write into them, so copies can share everything.
        return copy.copy(self)


def least_squares(
    factor: np.ndarray, size: int, responses: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress some columns on the first `size`.

    Returns a triangle T, targets y (size, response) and norms u, such that weights w leave the
    squared error |T w - y|^2 + u^2.
    """
    unexplained = np.linalg.norm(factor[size:, responses], axis=0)
    return factor[:size, :size], factor[:size, responses], unexplained


def log_likelihood(
    W: Any, noise: Any, factor: Any, count: Any, n_states: int, n_features: int
) -> Any:
    """Return the sum of log P_M(x' | x, a) from a triangular factor, for arrays or for tensors."""
    errors = factor[:, -n_states:].T - W @ factor[:, :n_features].T
    each = (errors**2).sum(axis=-1) / noise**2 + count * np.log(2 * math.pi * noise**2)
    return -0.5 * each.sum(axis=-1)


def each_episode(episodes: Episodes) -> Iterator[Episodes]:
    """Yield the episodes of a batch one by one."""
    stop = 0
    for index, length in enumerate(episodes.length.tolist()):
        start, stop = stop, stop + length
        rows = [column[start:stop] for column in episodes[:-2]]
        yield Episodes._make([*rows, *(column[index : index + 1] for column in episodes[-2:])])


@jit
def _rotate_in(factor: np.ndarray, rows: np.ndarray) -> None:
    """Add `rows`, which are overwritten, to a triangular factor by Givens rotations."""
    size = len(factor)
    for row in rows:
        for i in range(size):
            if row[i] != 0:
                length = math.hypot(factor[i, i], row[i])
                cosine, sine = factor[i, i] / length, row[i] / length
                kept, added = factor[i, i:], row[i:]
                for j in range(size - i):
                    held = kept[j]
                    kept[j] = cosine * held + sine * added[j]
                    added[j] = cosine * added[j] - sine * held
