"""Transitions of PyMC's NUTS, with tuning that stays fit while the posterior narrows.

The mass matrix is sqrt(var(draws) / var(gradients)) per coordinate, which is exact for a normal
from just a few draws. It is estimated over one window of transitions and used in the next. Windows
double while the data stands still, so that adaptation dies out, and close early when it grows.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mops_ppl.posterior import Target
from mops_ppl.samplers.base import State
from mops_ppl.samplers.nuts.density import Density

TARGET_ACCEPT = 0.85
FIRST_WINDOW, SHORT_WINDOW = 8, 25
STALE_GROWTH = 1.2


class Walker:
    """The tuning of one chain. The points that it moves are its caller's."""

    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        self.density, self._rng = density, rng
        self._variances = np.ones(0)
        self._moments = np.zeros((2, 2, 0))  # (mean, scatter) of (draws, gradients)
        self._step_size, self._age = 0.1, 0
        self._filled, self._window, self._window_rows = 0, FIRST_WINDOW, 0

    def start(self, target: Target) -> State:
        """Return a first point, and forget all tuning."""
        point = self.density.start(target, self._rng)
        if self.density.nuts is not None:
            _, slope = self.density.gradient(self.density.flatten(point))
            self._variances = 1 / np.maximum(np.abs(slope), 1)
            self._moments = np.zeros((2, 2, len(slope)))
        self._step_size, self._age = 0.1, 0
        self._filled, self._window, self._window_rows = 0, FIRST_WINDOW, target.history.n_rows
        return point

    def step(
        self, point: State, target: Target, adapt: bool = True
    ) -> tuple[State, dict[str, Any]]:
        """Update every variable once. Return the new point and NUTS's statistics."""
        density, rng = self.density, self._rng
        density.bind(target)
        for other, untouched in density.other_steps:
            # Steps are shared between chains, so none may carry anything over.
            other.sampling_state = untouched
            other.rng = np.random.default_rng(rng.integers(2**63))
            point, _ = other.step(point)
        if (nuts := density.nuts) is None:
            return point, {}
        nuts.rng, nuts.tune = rng, False
        nuts.max_treedepth = 7 if self._window < SHORT_WINDOW else 10
        nuts.potential.assign(self._variances, rng)
        nuts._step_rand = lambda _, rng: self._step_size * rng.uniform(0.8, 1.1)
        point, [stats] = nuts.step(point)
        if adapt:
            self._adapt(stats["mean_tree_accept"], nuts.potential.latest, target.history.n_rows)
        return point, {
            "diverging": stats["diverging"],
            "energy": stats["energy"],
            "tree_depth": stats["depth"],
            "acceptance_rate": stats["mean_tree_accept"],
            "step_size": self._step_size,
        }

    def state(self) -> State:
        """Return the tuning as arrays."""
        return {
            "variances": self._variances.copy(),
            "moments": self._moments.copy(),
            "step_size": np.array(self._step_size),
            "counters": np.array([self._age, self._filled, self._window, self._window_rows]),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Continue from `state`."""
        self._variances, self._moments = state["variances"].copy(), state["moments"].copy()
        self._step_size = float(state["step_size"])
        self._age, self._filled, self._window, self._window_rows = state["counters"].tolist()

    def _adapt(self, accepted: float, latest: tuple[np.ndarray, np.ndarray], rows: int) -> None:
        self._age += 1
        self._step_size *= math.exp(2 * (accepted - TARGET_ACCEPT) / (self._age + 1) ** 0.6)
        self._filled += 1
        mean, scatter = self._moments
        gap = np.array(latest) - mean
        mean += gap / self._filled
        scatter += gap**2 * (1 - 1 / self._filled)
        stale = rows > STALE_GROWTH * self._window_rows
        if self._filled >= (min(self._window, SHORT_WINDOW) if stale else self._window):
            known = (scatter > 0).all(axis=0)
            self._variances[known] = np.sqrt(scatter[0, known] / scatter[1, known])
            self._window = 2 * self._filled
            self._age = min(self._age, self._filled)
            self._moments[:], self._filled, self._window_rows = 0, 0, rows
