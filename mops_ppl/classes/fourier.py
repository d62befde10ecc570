"""Generic features for `KNR`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.classes.gaussian import positive_vector

# The prior sd of what each input adds to a coordinate in one step, in half-widths of its bounds.
# The planner also reads the model where no data falls, and a wider prior makes it wild there.
STEP = 0.1


class FourierFeatures:
    """A constant, the state and action themselves, and random Fourier features of them.

    The random ones stand for a Gaussian process with a squared-exponential kernel of variance 1.

    Parameters
    ----------
    low, high : ndarray, shape (state + action,)
    count : int
    lengthscale : float or array_like or None
        In half-widths of the box. By default the typical distance between two of its points.
    rng : numpy.random.Generator
    """

    def __init__(
        self,
        low: np.ndarray,
        high: np.ndarray,
        count: int,
        lengthscale: ArrayLike | None,
        rng: np.random.Generator,
    ) -> None:
        self._centre, self._half = (low + high) / 2, (high - low) / 2
        if lengthscale is None:
            lengthscale = math.sqrt(2 * len(low) / 3)
        self.lengthscale = positive_vector(lengthscale, len(low), "lengthscale")
        self._frequencies = rng.standard_normal((len(low), count)) / self.lengthscale[:, None]
        self._phases = rng.uniform(0, 2 * math.pi, count)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        centred = np.hstack([states, actions]) - self._centre
        waves = np.cos((centred / self._half) @ self._frequencies + self._phases)
        waves *= math.sqrt(2 / len(self._phases))
        return np.hstack([centred, np.ones((len(centred), 1)), waves])

    def names(self, n_states: int) -> np.ndarray:
        """Return a label for each feature."""
        states = [f"state {i}" for i in range(n_states)]
        actions = [f"action {i}" for i in range(len(self._half) - n_states)]
        waves = [f"fourier {i}" for i in range(len(self._phases))]
        return np.array([*states, *actions, "constant", *waves])

    def prior(self, n_states: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and sd of W: the state stays, give or take a small step."""
        scale = np.append(self._half, np.ones(1 + len(self._phases)))
        sd = STEP * self._half[:n_states, None] / scale
        mean = np.eye(*sd.shape)
        mean[:, len(self._half)] = self._centre[:n_states]
        return mean, sd
