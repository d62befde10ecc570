"""The kernelized nonlinear regulator."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.classes.base import Parameters, check_size, finite_array
from mops_ppl.classes.gaussian import GaussianClass, positive_vector
from mops_ppl.planning.control_ops import PlannerValue
from mops_ppl.planning.grid import Grid, GridPlanner, PairFunction, lattice
from mops_ppl.planning.plan import Plan
from mops_ppl.spaces import Box, positive_integer

NODES, MAX_PER_AXIS = 5000, 101
FINE_ACTIONS = 41
PROBES = 1024


class KNR(GaussianClass):
    """Dynamics x' = W phi(x, a) + noise, with known features and a known reward."""

    def __init__(
        self,
        state_bounds: ArrayLike,
        action_bounds: ArrayLike,
        reward: PairFunction,
        horizon: int,
        *,
        features: int | PairFunction = 100,
        lengthscale: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        state_points: int | Sequence[int] | None = None,
        action_points: int | Sequence[int] | None = None,
        return_range: tuple[float, float] | None = None,
        seed: int = 0,
    ) -> None:
        states, actions = _box(state_bounds, "state"), _box(action_bounds, "action")
        super().__init__(states, actions, horizon, return_range=return_range)
        if not callable(reward):
            raise TypeError(f"reward must be a function of (states, actions), not {reward!r}.")
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        self._given = {"reward": reward, "features": features, "seed": int(seed)}
        low, high = np.append(states.low, actions.low), np.append(states.high, actions.high)
        rng = np.random.default_rng(seed)
        probes = np.hsplit(rng.uniform(low, high, (PROBES, len(low))), [states.size])
        self._reward = reward
        if callable(features):
            if lengthscale is not None:
                raise ValueError("lengthscale is for random features. Leave it out with your own.")
            self._features: PairFunction = features
            names: Any = np.arange(_count_features(features, *(x[:2] for x in probes)))
        else:
            count = positive_integer(features, "features, unless it is a function,")
            check_size((count + len(low) + states.size) ** 2, "The regression's statistics")
            self._features = FourierFeatures(low, high, count, lengthscale, rng)
            names = self._features.names(states.size)
        self.coords = {"feature": names}
        self.set_parameters({"W": "feature"}, (states.high - states.low) / 2, noise)
        self.planner = self._planner(state_points, action_points)
        self._feature_scale = np.sqrt(np.mean(self.features(*probes) ** 2, axis=0))
        if return_range is None:
            rewards = self.reward(*probes)
            self.return_range = (horizon * rewards.min(), horizon * rewards.max())

    @classmethod
    def from_env(
        cls, env: gym.Env, reward: PairFunction, horizon: int | None = None, **options: Any
    ) -> "KNR":
        bounds = [(s.low, s.high) for s in (env.observation_space, env.action_space)]
        return cls(*bounds, reward, horizon or env.spec.max_episode_steps, **options)

    def features(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return _call(self._features, "features", states, actions, (self.n_features,))

    def reward(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return _call(self._reward, "reward", states, actions, ())

    def block_prior(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self._features, FourierFeatures):
            return self._features.prior(self.states.size)
        size = np.maximum(np.abs(self.states.low), np.abs(self.states.high))
        scale = np.where(self._feature_scale > 0, self._feature_scale, 1.0)
        sd = size[:, None] / (scale * math.sqrt(self.n_features))
        return np.zeros_like(sd), sd

    def no_contexts(self) -> np.ndarray:
        return np.zeros(len(self.planner.grid.nodes))

    def add_context(self, total: np.ndarray, context: np.ndarray) -> np.ndarray:
        return total + self.planner.summarise(context)

    def mean_context(self, total: np.ndarray, count: int) -> np.ndarray:
        if count:
            return total / count
        return self.planner.summarise((self.states.low + self.states.high) / 2)

    def value(self, W: np.ndarray, noise: np.ndarray, start: np.ndarray) -> float:
        return float(self.planner.solve(W, noise).start @ start)

    def symbolic_value(self, W: Any, noise: Any, start: Any) -> Any:
        return PlannerValue(self.planner)(W, noise, start)[0]

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        return self.planner.plan(*self.arrays(parameters), context)

    def _planner(self, state_points: Any, action_points: Any) -> GridPlanner:
        states, actions = self.states, self.actions
        if state_points is None:
            state_points = min(round(NODES ** (1 / states.size)) | 1, MAX_PER_AXIS)
        if action_points is None:
            action_points = 5 if actions.size == 1 else 3
        shape = _points(state_points, states.size, "state_points")
        coarse = _points(action_points, actions.size, "action_points")
        grid = Grid(states.low, states.high, shape)
        split = round(FINE_ACTIONS ** (1 / actions.size))
        fine = [(n - 1) * math.ceil((split - 1) / (n - 1)) + 1 for n in coarse]
        choices = (lattice(actions.low, actions.high, points) for points in (coarse, fine))
        return GridPlanner(grid, *choices, self.features, self.reward, self.horizon)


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
        """Return the mean and sd of W: the state stays, give or take half its range."""
        scale = np.append(self._half, np.ones(1 + len(self._phases)))
        sd = self._half[:n_states, None] / scale
        mean = np.eye(*sd.shape)
        mean[:, len(self._half)] = self._centre[:n_states]
        return mean, sd


def _box(bounds: ArrayLike, name: str) -> Box:
    array = finite_array(bounds, f"{name}_bounds")
    if array.ndim not in (1, 2) or len(array) != 2 or not np.all(array[0] < array[1]):
        raise ValueError(
            f"{name}_bounds must be (low, high), two vectors with low < high, not {bounds!r}."
        )
    return Box(array[0].size, *array, name=name)


def _points(points: Any, size: int, name: str) -> list[int]:
    given = list(points) if np.ndim(points) == 1 else [points] * size
    counts = [positive_integer(count, name) for count in given]
    if len(counts) != size or min(counts) < 2:
        raise ValueError(f"{name} must be 2 or more, for all {size} axes or for each: {points!r}.")
    return counts


def _count_features(features: PairFunction, states: np.ndarray, actions: np.ndarray) -> int:
    shape = np.shape(features(states, actions))
    if len(shape) != 2 or shape[0] != len(states) or not shape[1]:
        raise ValueError(
            f"features(states, actions) must have shape (row, feature), but for {len(states)} rows "
            f"it has shape {shape}. Join the columns with np.column_stack."
        )
    return shape[1]


def _call(
    function: PairFunction,
    name: str,
    states: np.ndarray,
    actions: np.ndarray,
    shape: tuple[int, ...],
) -> np.ndarray:
    """Call a user's function on copies, which it may change, and check what it returns."""
    result = np.asarray(function(states.copy(), actions.copy()), float)
    if result.shape != (len(states), *shape):
        raise ValueError(
            f"{name}(states, actions) must have shape {(len(states), *shape)} for states of shape "
            f"{states.shape} and actions of shape {actions.shape}, not {result.shape}."
        )
    if not np.isfinite(result).all():
        row = np.argwhere(~np.isfinite(result))[0, 0]
        raise ValueError(
            f"{name} is not finite at state {states[row]} and action {actions[row]}. The planner "
            "needs it everywhere within the bounds."
        )
    return result
