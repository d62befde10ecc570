"""Approximate planning for x' = W phi(x, a) + noise: backward induction on a grid of states.

Values are kept at the nodes of a regular grid over the state box. Between nodes they are linear on
each simplex of Freudenthal's triangulation, which reads d + 1 nodes where a cube has 2^d. A state
outside the box is valued as the nearest one inside.

Nothing is random. The expectation over the noise uses fixed Gauss-Hermite points along each axis,
and is taken once per step for the whole grid, since the noise does not depend on the state. So V_M
is a continuous function of W, and it is the exact optimal value of a finite MDP whose transition
probabilities are the interpolation weights. Its gradient follows from that MDP's occupancies.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

PairFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps states (row, state) and actions (row, action) to one number, or one vector, per row."""

NOISE_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
NOISE_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


class Simplices(NamedTuple):
    """Where some points lie in a grid.

    Attributes
    ----------
    corners, weights : ndarray, shape (point, axis + 1)
    axes : ndarray, shape (point, axis)
        The axis along which each corner lies from the one before.
    """

    corners: np.ndarray
    weights: np.ndarray
    axes: np.ndarray

    def read(self, values: np.ndarray) -> np.ndarray:
        """Interpolate values given at the nodes."""
        return (values[self.corners] * self.weights).sum(axis=1)


class Grid:
    """Evenly spaced nodes in a box, numbered in row-major order.

    Parameters
    ----------
    low, high : ndarray, shape (axis,)
    shape : sequence of int
        The number of nodes along each axis, 2 or more.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, shape: Sequence[int]) -> None:
        self.low, self.high, self.shape = low, high, tuple(shape)
        self._last = np.array(shape) - 1
        self.spacing = (high - low) / self._last
        self._strides = np.cumprod([1, *self.shape[:0:-1]])[::-1]
        self.nodes = lattice(low, high, shape)

    def locate(self, points: np.ndarray) -> Simplices:
        """Find the simplex around each of `points` (point, axis)."""
        position = np.fmin(np.fmax((points - self.low) / self.spacing, 0), self._last)
        cell = np.minimum(position.astype(np.int64), self._last - 1)
        fraction = position - cell
        axes = np.argsort(-fraction, axis=1)
        ordered = np.take_along_axis(fraction, axes, axis=1)
        corners = np.column_stack([cell @ self._strides, self._strides[axes]]).cumsum(axis=1)
        return Simplices(corners, -np.diff(ordered, axis=1, prepend=1.0, append=0.0), axes)

    def blurs(self, noise: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each axis's (node, node) matrix of moves by the noise, and its slope in the sd."""
        matrices, slopes = [], []
        for size, spacing, sd in zip(self.shape, self.spacing, noise, strict=True):
            rows = np.arange(size)[:, None]
            reached = rows + NOISE_POINTS * (sd / spacing)
            position = np.fmin(np.fmax(reached, 0), size - 1)
            cell = np.minimum(position.astype(np.int64), size - 2)
            upper = NOISE_WEIGHTS * (position - cell)
            rate = NOISE_WEIGHTS * NOISE_POINTS / spacing * (position == reached)
            where = np.ravel([rows * size + cell, rows * size + cell + 1])
            for results, parts in (
                (matrices, [NOISE_WEIGHTS - upper, upper]),
                (slopes, [-rate, rate]),
            ):
                results.append(np.bincount(where, np.ravel(parts), size**2).reshape(size, size))
        return matrices, slopes


def lattice(low: np.ndarray, high: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return evenly spaced points of a box, corners included, of shape (point, axis)."""
    axes = np.meshgrid(*map(np.linspace, low, high, shape), indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, len(shape))


def along_axes(matrices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Multiply flat values at the nodes by one matrix along each axis."""
    for matrix in matrices:
        # Each product moves the first axis to the end, so after the last the order is restored.
        values = values.reshape(len(matrix), -1).T @ matrix.T
    return values.ravel()


class Solution(NamedTuple):
    """One model, solved on the grid.

    Attributes
    ----------
    start : ndarray, shape (node,)
        The values at step 0.
    ahead : ndarray, shape (step, node)
        The expected value at the next step, when the mean next state is this node.
    """

    start: np.ndarray
    ahead: np.ndarray


class GridPlanner:
    """Plans for any `W`, with the features and rewards of the grid's nodes computed once.

    Parameters
    ----------
    grid : Grid
    actions : ndarray, shape (choice, action)
        What backward induction maximises over.
    fine_actions : ndarray, shape (choice, action)
        What a plan chooses from when it acts, looking one step ahead from the real state.
    features, reward : callable
    horizon : int
    """

    def __init__(
        self,
        grid: Grid,
        actions: np.ndarray,
        fine_actions: np.ndarray,
        features: PairFunction,
        reward: PairFunction,
        horizon: int,
    ) -> None:
        self.grid, self.fine_actions, self.horizon = grid, fine_actions, horizon
        self.features, self.reward = features, reward
        self._n_nodes = len(grid.nodes)
        pairs = np.tile(grid.nodes, (len(actions), 1)), np.repeat(actions, self._n_nodes, axis=0)
        self._features, self._rewards = features(*pairs), reward(*pairs)

    def summarise(self, context: np.ndarray) -> np.ndarray:
        """Return a context's weight on each node. Its value is linear in these."""
        corners, weights, _ = self.grid.locate(context[None])
        return np.bincount(corners[0], weights[0], self._n_nodes)

    def solve(self, W: np.ndarray, noise: np.ndarray) -> Solution:
        """Run backward induction."""
        moves = self._moves(self.grid.locate(self._features @ W.T))
        blurs, _ = self.grid.blurs(noise)
        ahead, values = np.empty((self.horizon, self._n_nodes)), np.zeros(self._n_nodes)
        for step in reversed(range(self.horizon)):
            ahead[step] = along_axes(blurs, values)
            values = self._action_values(moves, ahead[step]).max(axis=0)
        return Solution(values, ahead)

    def plan(self, W: np.ndarray, noise: np.ndarray, context: np.ndarray) -> "GridPlan":
        """Return the model's policy, and its value for one context."""
        start, ahead = self.solve(W, noise)
        return GridPlan(self, W.copy(), ahead, float(start @ self.summarise(context)))

    def value_and_gradient(
        self, W: np.ndarray, noise: np.ndarray, start: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the value from weights `start` on the nodes, and its gradients in W and noise."""
        grid, nodes = self.grid, np.arange(self._n_nodes)
        first, ahead = self.solve(W, noise)
        means = self._features @ W.T
        simplices = grid.locate(means)
        moves, (blurs, slopes) = self._moves(simplices), grid.blurs(noise)
        spreads = [blur.T for blur in blurs]
        rises, dnoise = np.zeros(simplices.axes.shape), np.zeros(len(noise))
        mass, landed = start, None
        for step in range(self.horizon):
            action_values = self._action_values(moves, ahead[step])
            if landed is not None:
                values = action_values.max(axis=0)
                for k, slope in enumerate(slopes):
                    dnoise[k] += landed @ along_axes([*blurs[:k], slope, *blurs[k + 1 :]], values)
            chosen = action_values.argmax(axis=0) * len(nodes) + nodes
            corners, weights = simplices.corners[chosen], simplices.weights[chosen]
            rises[chosen] += mass[:, None] * np.diff(ahead[step][corners], axis=1)
            landed = np.bincount(corners.ravel(), (mass[:, None] * weights).ravel(), len(nodes))
            mass = along_axes(spreads, landed)
        dmeans = np.empty_like(rises)
        np.put_along_axis(dmeans, simplices.axes, rises, axis=1)
        dmeans *= ((grid.low < means) & (means < grid.high)) / grid.spacing
        return float(first @ start), dmeans.T @ self._features, dnoise

    def _moves(self, simplices: Simplices) -> sparse.csr_array:
        corners, weights, _ = simplices
        starts = np.arange(0, corners.size + 1, corners.shape[1], dtype=np.int32)
        entries = weights.ravel(), corners.ravel().astype(np.int32), starts
        return sparse.csr_array(entries, shape=(len(corners), self._n_nodes))

    def _action_values(self, moves: sparse.csr_array, ahead: np.ndarray) -> np.ndarray:
        return (moves @ ahead + self._rewards).reshape(-1, self._n_nodes)


class GridPlan:
    """Acts by looking one step ahead from the real state, to the values on the grid."""

    def __init__(
        self, planner: GridPlanner, W: np.ndarray, ahead: np.ndarray, value: float
    ) -> None:
        self._planner, self._W, self._ahead, self.value = planner, W, ahead, value

    def action(self, step: int, state: np.ndarray) -> np.ndarray:
        """Return the best of the planner's fine actions."""
        planner, actions = self._planner, self._planner.fine_actions
        states = np.tile(state, (len(actions), 1))
        following = planner.grid.locate(planner.features(states, actions) @ self._W.T)
        scores = planner.reward(states, actions) + following.read(self._ahead[step])
        return actions[scores.argmax()].copy()
