"""Rewards that are linear in normal weights, with `eta` fixed or gamma.

Given `eta`, the weights are normal. A particle keeps standard normal numbers, which that law turns
into weights, so when data arrives its weights move with the posterior and keep their tilt.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from mops_ppl.history.moments import squared_error
from mops_ppl.posterior import Target
from mops_ppl.samplers.conjugate.plain_priors import normal_parameters, precision_parameters


class LinearRewards:
    """The prior of the weights and of `eta`, and their posterior without optimism.

    Parameters
    ----------
    model : pm.Model
    shapes : mapping of str to tuple
        The variables that make up the weights, in order. None when rewards are known.
    n_blocks : int
        The weights are this many independent regressions, as in `RewardMoments`.

    Attributes
    ----------
    shape : tuple
        (block, weight).
    eta_prior : (float, float) or None
        The shape and rate of a learned `eta`.
    """

    def __init__(
        self, model: pm.Model, shapes: Mapping[str, tuple[int, ...]], n_blocks: int
    ) -> None:
        parts = [np.reshape(normal_parameters(model, *item), (2, -1)) for item in shapes.items()]
        flat = np.hstack([np.empty((2, 0)), *parts])
        self.shape = n_blocks, flat.shape[1] // n_blocks
        self._mean, self._sd = flat.reshape(2, *self.shape)
        self.eta_prior = precision_parameters(model) if "eta" in model.named_vars else None
        self._target: Target | None = None

    def weights(self, numbers: np.ndarray, eta: float, target: Target) -> np.ndarray:
        """Turn standard normal numbers (block, weight) into a draw of the weights."""
        if not numbers.size:
            return numbers
        if target is not self._target:
            self._decompose(target)
        spread = 1 / (1 + 2 * eta * self._gains)
        # The symmetric square root changes little with new data, though the axes may swap.
        scattered = np.sqrt(spread) * np.vecmat(numbers, self._axes)
        centre = 2 * eta * spread * self._pull
        return self._mean + self._sd * np.matvec(self._axes, centre + scattered)

    def draw_eta(self, weights: np.ndarray, target: Target, rng: np.random.Generator) -> float:
        """Draw a learned `eta` given the weights."""
        assert self.eta_prior is not None
        (shape, rate), data = self.eta_prior, _moments(target)
        error = max(float(squared_error(weights, data)), 0.0)
        return max(rng.gamma(shape + data["reward_count"] / 2) / (rate + error), 1e-300)

    def potential(self, weights: np.ndarray, eta: float, target: Target) -> float:
        """Return the density's `reward` term."""
        data = _moments(target)
        normaliser = 0.5 * data["reward_count"] * np.log(eta) if self.eta_prior else 0.0
        return float(normaliser - eta * squared_error(weights, data))

    def _decompose(self, target: Target) -> None:
        data, sd = _moments(target), self._sd
        gram = data["reward_gram"]
        gains, self._axes = np.linalg.eigh(sd[:, :, None] * gram * sd[:, None, :])
        pull = np.vecmat(sd * (data["reward_moment"] - np.matvec(gram, self._mean)), self._axes)
        # Rounding must not pass for data in directions that no reward has measured.
        seen = gains > 1e-14 * gains.max(axis=1, keepdims=True)
        self._gains, self._pull, self._target = gains * seen, pull * seen, target


def _moments(target: Target) -> dict[str, np.ndarray]:
    statistics: Any = target.statistics
    return statistics.rewards.data()
