"""A linear system with quadratic costs.

Offsets and set-points need no planner of their own. In the coordinates z = (x - setpoint, 1) and
u = a - action_setpoint the dynamics are linear again, and the cost is a plain quadratic.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from mops_ppl.mdp.op import differentiable
from mops_ppl.mdp.planners.riccati import expected_value, policy_costs, riccati, value_and_gradient


def quadratic(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return v' M v for each vector along the last axis."""
    return np.sum((vectors @ matrix) * vectors, axis=-1)


class Regulation:
    """All that is known of a linear system before its weights are.

    Parameters
    ----------
    Q : ndarray, shape (state, state)
    R : ndarray, shape (action, action)
    setpoint : ndarray, shape (state,)
    action_setpoint : ndarray, shape (action,)
    shift : ndarray, shape (state,)
        A known term of the next state.
    horizon : int or None
    discount : float

    Attributes
    ----------
    costs : tuple of ndarray
        Those of z and of u.
    """

    def __init__(
        self,
        Q: np.ndarray,
        R: np.ndarray,
        setpoint: np.ndarray,
        action_setpoint: np.ndarray,
        shift: np.ndarray,
        horizon: int | None,
        discount: float,
    ) -> None:
        self.setpoint, self.action_setpoint = setpoint, action_setpoint
        self.horizon, self.discount, self.costs = horizon, discount, (np.pad(Q, (0, 1)), R)
        n, size = len(Q), len(Q) + len(R) + 1
        self._embed = np.eye(n + 1, n)
        # (x, a, 1) from (z, u), and the part of the next z that the weights leave out.
        self._inputs = np.insert(
            np.eye(size, size - 1), n, [*setpoint, *action_setpoint, 1], axis=1
        )
        self._constant = np.zeros((n + 1, size))
        self._constant[:, n] = np.append(shift - setpoint, 1.0)

    def lift(self, states: Any) -> np.ndarray:
        """Return z for each state along the last axis."""
        gaps = states - self.setpoint
        return np.concatenate([gaps, np.ones((*gaps.shape[:-1], 1))], axis=-1)

    def moment(self, state: Any) -> np.ndarray:
        """Return z z'."""
        z = self.lift(state)
        return np.outer(z, z)

    def reward(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the reward of each row."""
        Q, R = self.costs
        return -(quadratic(Q, self.lift(states)) + quadratic(R, actions - self.action_setpoint))

    def dynamics(self, W: Any, noise: Any, columns: int) -> tuple[Any, Any]:
        """Return the weights and the noise's sd for z, given [A B] or [A B offset]."""
        return self._embed @ W @ self._inputs[:columns] + self._constant, self._embed @ noise

    def symbolic_value(self, W: Any, noise: Any, moment: Any, columns: int) -> Any:
        """Return the optimal value as a differentiable tensor, given the mean of z z'."""
        task = np.int64(self.horizon or 0), np.float64(self.discount)
        moment = pt.reshape(moment, self.costs[0].shape)
        varied = self.dynamics(W, noise, columns)
        return differentiable(value_and_gradient, varied, moment, *self.costs, *task)


class LinearPlan:
    """A plan whose action is ``offsets[step] - gains[step] @ state``.

    Parameters
    ----------
    mdp : LinearQuadraticMDP
        The model in which it was made.
    lifted : ndarray, shape (step, action, state + 1)
        The gains from z to u. With no horizon there is one step.
    value : float
    """

    def __init__(self, mdp: LinearQuadraticMDP, lifted: np.ndarray, value: float) -> None:
        self.mdp, self.lifted, self.value = mdp, lifted, value

    @cached_property
    def gains(self) -> np.ndarray:
        """The feedback, of shape (step, action, state)."""
        return self.lifted[..., :-1].copy()

    @cached_property
    def offsets(self) -> np.ndarray:
        """The actions at the state 0, of shape (step, action)."""
        task = self.mdp.task
        return task.action_setpoint + self.gains @ task.setpoint - self.lifted[..., -1]

    def action(self, step: int, state: Any) -> np.ndarray:
        """Return the action for a state."""
        step = min(step, len(self.lifted) - 1)
        return self.offsets[step] - state @ self.gains[step].T

    act = action  # which also takes states of shape (row, state)


class LinearQuadraticMDP:
    """One linear system with quadratic costs.

    Parameters
    ----------
    task : Regulation
    W : ndarray, shape (state, state + action [+ 1])
        A, B and perhaps an offset, side by side.
    noise : ndarray, shape (state,)
    """

    def __init__(self, task: Regulation, W: np.ndarray, noise: np.ndarray) -> None:
        self.task, self.horizon, self.discount = task, task.horizon, task.discount
        self._W, self._noise = task.dynamics(W, noise, W.shape[1])

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray]:
        return riccati(self._W, *self.task.costs, self.horizon or 0, self.discount)

    def plan(self, start: Any) -> LinearPlan:
        """Return the optimal policy, with its value from the state `start`."""
        costs, gains = self._solution
        return LinearPlan(self, gains, self._value(costs, self.task.moment(start)))

    def value_function(self) -> np.ndarray:
        """Return the vector whose product with (z z', 1) is the optimal value."""
        costs = self._solution[0]
        return np.append(-costs[0], self._value(costs, np.zeros_like(costs[0])))

    def evaluate(self, plan: LinearPlan, start: Any) -> float:
        """Return any linear plan's exact value from a state, or -inf if its cost overflows."""
        value = self._value(self._costs(plan), self.task.moment(start))
        return value if math.isfinite(value) else -math.inf

    def plan_value(self, plan: Any, starts: np.ndarray) -> np.ndarray | None:
        """Return a plan's exact value from each of `starts` (row, state), if it is linear."""
        if not isinstance(plan, LinearPlan):
            return None
        costs = self._costs(plan)
        return self._value(costs, np.zeros_like(costs[0])) - quadratic(
            costs[0], self.task.lift(starts)
        )

    def action_values(
        self, plan: LinearPlan, step: int, state: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        """Return the values of `actions` followed by a plan, up to a constant that they share."""
        states, costs = np.tile(state, (len(actions), 1)), self._costs(plan)
        later = quadratic(costs[min(step + 1, len(costs) - 1)], self._move(states, actions))
        return self.task.reward(states, actions) - self.discount * later

    def state_law(self, plan: LinearPlan, start: Any, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of the state after following a plan for some steps."""
        A, B = np.hsplit(self._W, [len(self._W)])
        mean, covariance, gains = self.task.lift(start), np.zeros_like(A), self._gains(plan)
        for closed in A - B @ gains[np.minimum(np.arange(step), len(gains) - 1)]:
            mean, covariance = closed @ mean, closed @ covariance @ closed.T
            covariance += np.diag(self._noise**2)
        return mean[:-1] + self.task.setpoint, covariance[:-1, :-1]

    def simulate(
        self, step: np.ndarray, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean reward, a drawn `next_state` and `terminated` for every row."""
        means = self._move(state, action)[:, :-1] + self.task.setpoint
        following = rng.normal(means, self._noise[:-1])
        return self.task.reward(state, action), following, np.zeros(len(state), bool)

    def _move(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        task = self.task
        return np.hstack([task.lift(states), actions - task.action_setpoint]) @ self._W.T

    def _gains(self, plan: LinearPlan) -> np.ndarray:
        """Return a plan's gains from z to u, though it may have been made for other set-points."""
        task, own = self.task, plan.mdp.task
        if own is task:
            return plan.lifted
        gains = plan.lifted.copy()
        gains[..., -1] += plan.gains @ (task.setpoint - own.setpoint)
        gains[..., -1] += task.action_setpoint - own.action_setpoint
        return gains

    def _costs(self, plan: LinearPlan) -> np.ndarray:
        gains = self._gains(plan)
        return policy_costs(self._W, *self.task.costs, gains, self.horizon or 0, self.discount)

    def _value(self, costs: np.ndarray, moment: np.ndarray) -> float:
        return expected_value(costs, self._noise, moment, self.discount)
