"""The posterior of x' = W phi(x, a) + noise without optimism, as maps from random numbers.

In units of its prior sds, a row of W has the precision I + p X'X, where X holds the scaled features
and p = eta_prime / sd^2. One singular value decomposition of X makes that diagonal for every sd at
once, so W can be integrated out, and the sd drawn from its own marginal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mops_ppl.classes.base import check_size
from mops_ppl.history.regression import Regression

# The sd is tabulated over this many e-folds either side of a point of its prior. Each pass puts
# new points where the density is within DEPTH of its highest logarithm.
REACH, DEPTH = 50.0, 12.0
PASSES, POINTS = 4, 41


class NoisePrior(NamedTuple):
    """Independent priors on the sds of the noise.

    Attributes
    ----------
    logp : callable
        Maps sds of shape (row, next_state) to their log-densities, of the same shape.
    point : ndarray, shape (next_state,)
        Sds that the prior allows.
    """

    logp: Callable[[np.ndarray], np.ndarray]
    point: np.ndarray


class GaussianBase:
    """The base for one set of data.

    Parameters
    ----------
    statistics : Regression
    eta_prime : float
    mean, sd : ndarray, shape (next_state, feature)
        The normal prior of W.
    noise_prior : NoisePrior or None

    Attributes
    ----------
    start : ndarray
        The contexts seen, as the planner takes them.
    """

    def __init__(
        self,
        statistics: Regression,
        eta_prime: float,
        mean: np.ndarray,
        sd: np.ndarray,
        noise_prior: NoisePrior | None,
    ) -> None:
        self._mean, self._sd, self._eta_prime = mean, sd, eta_prime
        self.start, self._count = statistics.start, statistics.n_rows
        n_features, factor = mean.shape[1], statistics.factor
        features, targets = np.hsplit(factor[:n_features], [n_features])
        # Rows whose prior sds are proportional share one decomposition.
        pattern = sd / sd[:, :1]
        if np.allclose(pattern, pattern[0], rtol=1e-13, atol=0):
            pattern = pattern[:1]
        check_size(3 * len(pattern) * n_features**2, "The posterior covariances of W")
        left, singular, self._axes = np.linalg.svd(features * pattern[:, None, :])
        self._singular = singular * sd[:, :1]
        self._seen = np.vecmat(targets.T - mean @ features.T, left)
        self._unexplained = np.sum(factor[n_features:, n_features:] ** 2, axis=0)
        if noise_prior is not None:
            self._logp = noise_prior.logp
            self._tabulate(np.log(noise_prior.point))

    def weights(self, numbers: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Turn standard normal `numbers` (next_state, feature) into W, given the noise's sds."""
        precision = self._eta_prime / noise[:, None] ** 2
        spread = 1 / (1 + precision * self._singular**2)
        # The symmetric square root changes little with new data, though the axes may swap.
        scattered = np.sqrt(spread) * np.matvec(self._axes, numbers)
        centre = precision * spread * self._singular * self._seen
        return self._mean + self._sd * np.vecmat(centre + scattered, self._axes)

    def noise(self, quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn uniform numbers (next_state,) into sds that nearly follow their marginals.

        Also returns the log of the true density over that of these sds, up to a constant.
        """
        columns = np.arange(len(quantiles))
        quantiles = np.clip(quantiles, 1e-300, 1.0)
        cell = (self._totals < quantiles).sum(axis=0) - 1
        below, above = self._totals[cell, columns], self._totals[cell + 1, columns]
        low, high = self._edges[cell, columns], self._edges[cell + 1, columns]
        logs = low + (high - low) * (quantiles - below) / (above - below)
        return np.exp(logs), self._log_marginal(logs[None])[0] - self._heights[cell, columns]

    def _log_marginal(self, logs: np.ndarray) -> np.ndarray:
        """Return the log-density of log sds (row, next_state), with W integrated out."""
        precision = self._eta_prime * np.exp(-2 * logs)
        gain = precision[..., None] * self._singular**2
        misfit = self._unexplained + np.sum(self._seen**2 / (1 + gain), axis=-1)
        evidence = -0.5 * (precision * misfit + np.log1p(gain).sum(axis=-1))
        return self._logp(np.exp(logs)) + (1 - self._eta_prime * self._count) * logs + evidence

    def _tabulate(self, centre: np.ndarray) -> None:
        """Cover each marginal with a histogram, whose cells are narrow where its mass is."""
        columns = np.arange(len(centre))
        edges = np.linspace(centre - REACH, centre + REACH, POINTS)
        edges[POINTS // 2] = centre
        density = self._log_marginal(edges)
        for _ in range(PASSES - 1):
            high = density > density.max(axis=0) - DEPTH
            first = np.maximum(high.argmax(axis=0) - 1, 0)
            last = np.minimum(len(edges) - high[::-1].argmax(axis=0), len(edges) - 1)
            added = np.linspace(edges[first, columns], edges[last, columns], POINTS)
            edges, density = (
                np.vstack([edges, added]),
                np.vstack([density, self._log_marginal(added)]),
            )
            order = np.argsort(edges, axis=0, kind="stable")
            edges, density = edges[order, columns], density[order, columns]
        # A cell takes the height of its higher end, so it covers a support that ends inside it.
        self._edges, self._heights = edges, np.maximum(density[:-1], density[1:])
        masses = np.exp(self._heights - density.max(axis=0)) * np.diff(edges, axis=0)
        totals = np.cumsum(np.vstack([np.zeros(len(centre)), masses]), axis=0)
        self._totals = totals / totals[-1]
