"""What the approximate planners of x' = W phi(x, a) + noise have in common.

Each runs backward induction at fixed states and actions, and keeps the value function as a few
coefficients. Nothing is random, so V_M is a continuous function of W. The features and rewards of
the fixed pairs are computed once, and are never differentiated: they can be any NumPy code.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

PairFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps states (row, state) and actions (row, action) to one number, or one vector, per row."""


class Task(NamedTuple):
    """All that is known before `W` is.

    Attributes
    ----------
    actions : ndarray, shape (choice, action)
        What backward induction maximises over.
    fine_actions : ndarray, shape (choice, action)
        What a plan chooses from when it acts.
    """

    features: PairFunction
    reward: PairFunction
    actions: np.ndarray
    fine_actions: np.ndarray
    horizon: int


class Solution(NamedTuple):
    """One solved model.

    Attributes
    ----------
    start : ndarray, shape (coefficient,)
        The value function at step 0.
    ahead : ndarray, shape (step, coefficient)
        The expected value at the next step, as a function of the mean next state.
    """

    start: np.ndarray
    ahead: np.ndarray


class Planner(ABC):
    """Plans for any `W`.

    Parameters
    ----------
    task : Task
    nodes : ndarray, shape (node, state)
        The states at which values are backed up.

    Attributes
    ----------
    features : ndarray, shape (choice * node, feature)
    rewards : ndarray, shape (choice, node)
    reward_range : (float, float)
        The lowest and highest reward found within the bounds.
    approximation : str
        What is inexact.
    """

    approximation: str

    def __init__(self, task: Task, nodes: np.ndarray) -> None:
        self.task = task
        pairs = np.tile(nodes, (len(task.actions), 1)), np.repeat(task.actions, len(nodes), axis=0)
        self.features = task.features(*pairs)
        self.rewards = task.reward(*pairs).reshape(-1, len(nodes))
        self.reward_range = float(self.rewards.min()), float(self.rewards.max())

    @abstractmethod
    def summarise(self, state: np.ndarray) -> np.ndarray:
        """Return the vector whose product with a function's coefficients is its value there."""

    @abstractmethod
    def read(self, coefficients: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Evaluate a function at `states` (row, state)."""

    @abstractmethod
    def solve(self, W: np.ndarray, noise: np.ndarray) -> Solution:
        """Run backward induction."""

    @abstractmethod
    def value_and_gradient(
        self, W: np.ndarray, noise: np.ndarray, start: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the value from summarised contexts, and its gradients in W and the noise's sd."""


class LookaheadPlan:
    """Acts by looking one step ahead from the real state, to the approximate values."""

    def __init__(self, planner: Planner, W: np.ndarray, ahead: np.ndarray, value: float) -> None:
        self._planner, self._W, self._ahead, self.value = planner, W, ahead, value

    def action(self, step: int, state: np.ndarray) -> np.ndarray:
        """Return the best of the task's fine actions."""
        task = self._planner.task
        actions = task.fine_actions
        states = np.tile(state, (len(actions), 1))
        later = self._planner.read(self._ahead[step], task.features(states, actions) @ self._W.T)
        return actions[np.argmax(task.reward(states, actions) + later)].copy()


def lattice(low: np.ndarray, high: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return evenly spaced points of a box, corners included, of shape (point, axis)."""
    axes = np.meshgrid(*map(np.linspace, low, high, shape, strict=True), indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, len(shape))
