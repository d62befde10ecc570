"""A linear system with quadratic costs, and the exact regret of linear policies in it."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.classes.base import ModelClass, finite_array
from mops_ppl.classes.gaussian import positive_vector
from mops_ppl.classes.lqr import LQR, cost_matrices, quadratic
from mops_ppl.envs.meter import Meter
from mops_ppl.planning.riccati import LinearPlan, expected_value, policy_costs, riccati
from mops_ppl.policies import Policy

# An episode is cut off here, while its costs can still be squared in floating point.
RUNAWAY = 1e50


class LinearQuadratic(gym.Env):
    """x' = A x + B a + noise, with the reward -(x'Qx + a'Ra).

    By default it is a cart pushed along a line, in steps of half a time unit. The state is its
    position and its velocity.

    Parameters
    ----------
    A : array_like, shape (state, state)
    B : array_like, shape (state, action)
    Q, R : array_like, optional
        The costs. Identity matrices by default.
    noise, start_scale : float or array_like, shape (state,)
        The sds of the normal noise, and of the normal start state.
    """

    def __init__(
        self,
        A: ArrayLike = ((1.0, 0.5), (0.0, 1.0)),
        B: ArrayLike = ((0.125,), (0.5,)),
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        noise: ArrayLike = 0.1,
        start_scale: ArrayLike = 1.0,
    ) -> None:
        self.A, self.B = (np.atleast_2d(finite_array(*x)) for x in ((A, "A"), (B, "B")))
        n_states, n_actions = len(self.A), self.B.shape[-1]
        self.Q, self.R = cost_matrices(
            np.eye(n_states) if Q is None else Q, np.eye(n_actions) if R is None else R
        )
        shapes = [matrix.shape for matrix in (self.A, self.B, self.Q, self.R)]
        if shapes != [(n_states,) * 2, (n_states, n_actions), (n_states,) * 2, (n_actions,) * 2]:
            raise ValueError(
                "A, B, Q and R must have shapes (state, state), (state, action), (state, state) "
                f"and (action, action), not {shapes}."
            )
        self.noise = positive_vector(noise, n_states, "noise")
        self.start_scale = positive_vector(start_scale, n_states, "start_scale")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (n_states,), np.float64)
        self.action_space = gym.spaces.Box(-np.inf, np.inf, (n_actions,), np.float64)
        self._state = np.zeros(n_states)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.normal(0, self.start_scale)
        return self._state.copy(), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        push = finite_array(action, "action").reshape(len(self.R))
        reward = -float(quadratic(self.Q, self._state) + quadratic(self.R, push))
        self._state = self.np_random.normal(self.A @ self._state + self.B @ push, self.noise)
        return self._state.copy(), reward, False, bool(np.abs(self._state).max() > RUNAWAY), {}

    def regret_meter(self, model_class: ModelClass) -> Meter | None:
        """Return an exact meter for `LQR` and its candidates. Others have no closed form."""
        if not isinstance(getattr(model_class, "model_class", model_class), LQR):
            return None
        limit = (self.spec and self.spec.max_episode_steps) or model_class.horizon
        return LinearMeter(self, min(limit, model_class.horizon))


class LinearMeter:
    """A `Meter` for linear plans. A policy whose cost overflows has the value minus infinity."""

    def __init__(self, env: LinearQuadratic, horizon: int) -> None:
        self._env, self._horizon, self._W = env, horizon, np.hstack([env.A, env.B])
        self._optimal, _ = riccati(self._W, env.Q, env.R, horizon)

    def __call__(self, policy: Policy, context: Any, state: Any) -> tuple[float, float, float]:
        env, moment = self._env, np.outer(state, state)
        assert isinstance(policy.plan, LinearPlan)
        gains = policy.plan.gains[: self._horizon]
        with np.errstate(over="ignore", invalid="ignore"):
            costs = policy_costs(self._W, env.Q, env.R, gains)
            followed = expected_value(costs, env.noise, moment)
            executed = followed - self._probe_cost(policy, gains, costs, state)
        followed, executed = (-math.inf if math.isnan(x) else x for x in (followed, executed))
        return expected_value(self._optimal, env.noise, moment), followed, executed

    def _probe_cost(
        self, policy: Policy, gains: np.ndarray, costs: np.ndarray, state: np.ndarray
    ) -> float:
        """Return what the probe adds to the plan's cost: exactly, if it is affine in the state."""
        env, step = self._env, policy.probe_step
        if policy.probe is None or step is None or step >= self._horizon:
            return 0.0
        mean, covariance = state, np.zeros_like(env.A)
        for closed in env.A - env.B @ gains[:step]:
            mean, covariance = closed @ mean, closed @ covariance @ closed.T + np.diag(env.noise**2)
        if not np.isfinite(covariance).all():
            return math.inf
        # These 2n points have the state's mean and covariance, which is all a quadratic needs.
        variances, axes = np.linalg.eigh(covariance)
        offsets = (axes * np.sqrt(len(mean) * np.maximum(variances, 0))).T
        extra = []
        for point in mean + np.vstack([offsets, -offsets]):
            probes, probabilities = policy.probe(point)
            actions = np.vstack([-gains[step] @ point, probes])
            following = env.A @ point + actions @ env.B.T
            totals = quadratic(env.R, actions) + quadratic(costs[step + 1], following)
            extra.append(probabilities @ totals[1:] - totals[0])
        return float(np.mean(extra))
