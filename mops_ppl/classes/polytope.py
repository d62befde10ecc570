"""The weights theta for which signed features give probabilities, and a prior over them.

Row sums of 1 confine theta to a plane, and probabilities of 0 or more to a polytope within it.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy.optimize


class Polytope(NamedTuple):
    """The points ``centre + axes @ z`` with ``walls @ z <= 1``.

    The centre maximises the product of all probabilities. The axes make the polytope roughly
    round, so neither depends on the units of the features.
    """

    centre: np.ndarray  # (feature,)
    axes: np.ndarray  # (feature, axis)
    walls: np.ndarray  # (wall, axis)

    def prior(self, name: str, dims: tuple[str, ...]) -> Any:
        """Add theta to the model in context: a uniform direction, then a distance by volume.

        A standard normal vector maps onto the interior, so NUTS never meets a wall.
        """
        size = self.axes.shape[1]
        if not size:
            return pm.Deterministic(name, pt.as_tensor(self.centre), dims=dims)
        z = pm.Normal(f"{name}_raw", shape=size)
        share = pt.gammainc(size / 2, (z**2).sum() / 2 + 1e-12) ** (1 / size)
        # Indexing, unlike `max`, keeps the gradient right where walls tie.
        heights = pt.as_tensor(self.walls) @ z
        scale = share / (heights[pt.argmax(heights)] + 1e-12)
        return pm.Deterministic(name, self.centre + self.axes @ (scale * z), dims=dims)


def valid_weights(features: np.ndarray, rows: np.ndarray, n_rows: int) -> Polytope:
    """Find the polytope for `features` (transition, feature), whose rows are numbered by `rows`."""
    # Work in orthonormal coordinates of the tables that the features span.
    units = np.abs(features).max(axis=0, initial=0)
    units[units == 0] = 1
    tables, singular, back = np.linalg.svd(features / units, full_matrices=False)
    real = singular > 1e-10 * singular.max(initial=0)
    tables, to_theta = tables[:, real], back[real].T / singular[real] / units[:, None]
    sums = np.zeros((max(n_rows, tables.shape[1]), tables.shape[1]))
    np.add.at(sums, rows, tables)
    left, singular, right = np.linalg.svd(sums, full_matrices=False)
    fixed = singular > 1e-6  # wide enough for features that were computed in float32
    point = right[fixed].T @ (left[:n_rows, fixed].sum(axis=0) / singular[fixed])
    if np.abs(sums[:n_rows] @ point - 1).max() > 1e-5:
        raise ValueError(
            "No theta makes every row of features @ theta sum to 1 over next_state. Check that "
            "the features' axes are (state, action, next_state, feature)."
        )
    plane = right[~fixed].T
    slopes = tables @ plane
    point += plane @ _interior_point(tables @ point, slopes, np.sqrt(n_rows))
    if not plane.size:
        return Polytope(to_theta @ point, to_theta @ plane, slopes[:0])
    point += plane @ _centre(tables @ point, slopes)
    relative = slopes / (tables @ point)[:, None]
    _, singular, right = np.linalg.svd(relative, full_matrices=False)
    rounding = right.T / singular
    walls = -relative @ rounding
    distinct = np.unique(walls.round(12), axis=0, return_index=True)[1]
    return Polytope(to_theta @ point, to_theta @ plane @ rounding, walls[distinct])


def _interior_point(offsets: np.ndarray, slopes: np.ndarray, bound: float) -> np.ndarray:
    """Return z within +-bound that makes ``offsets + slopes @ z`` positive."""
    forms = np.column_stack([offsets, slopes])
    forms /= np.abs(forms).max(axis=1, keepdims=True) + 1e-300
    size, taken = slopes.shape[1], np.zeros(1, np.int64)
    # Few of the constraints bind, so the linear program takes only those that it has broken.
    while True:
        result = scipy.optimize.linprog(
            np.append(np.zeros(size), -1),
            np.column_stack([-forms[taken, 1:], np.ones(len(taken))]),
            forms[taken, 0],
            bounds=[(-bound, bound)] * size + [(None, 1)],
        )
        z, margin = result.x[:-1], result.x[-1]
        if margin < 1e-6:
            raise ValueError(
                "No theta gives a positive probability to all transitions whose features are not "
                "zero. Check the signs, and zero the features of transitions that cannot happen."
            )
        slack = forms[:, 0] + forms[:, 1:] @ z
        if slack.min() > margin / 2:
            return z
        taken = np.union1d(taken, np.argsort(slack)[: 10 * (size + 1)])


def _centre(offsets: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Maximise the product of ``offsets + slopes @ z`` by Newton's method, from z = 0."""
    z = np.zeros(slopes.shape[1])
    for _ in range(200):
        relative = slopes / (offsets + slopes @ z)[:, None]
        step = np.linalg.lstsq(relative, np.ones(len(relative)))[0]
        change = relative @ step
        if np.abs(change).max() < 1e-7:
            break
        while change.min() <= -0.9 or np.log1p(change).sum() < 0:
            step, change = step / 2, change / 2
        z += step
    return z
