"""How far a model with finitely many states and actions is from another. Pure functions.

Each takes two `FiniteMDP` objects, as `model_class.mdp` gives, or two `Tables` and a horizon.
Either may differ by step, and either may have a last column for "the episode ends".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.compiled import jit
from mops_ppl.mdp import FiniteMDP, Rows, TableMDP
from mops_ppl.mdp.table import Tables

__all__ = ["RegretSplit", "Tables", "bellman_error", "hellinger_loss", "regret_split"]

Model = FiniteMDP | Tables


class RegretSplit(NamedTuple):
    """Lemma 1: ``regret == bellman_error.sum() - value_gap``.

    Attributes
    ----------
    regret : float
        V* - V^{pi_M}, both in the true model.
    bellman_error : ndarray, shape (step,)
        The discounted mean Bellman error at each step, while pi_M runs in the true model. With no
        horizon it has one entry, the sum over all steps.
    value_gap : float
        V_M - V*.

    Examples
    --------
    >>> model, truth = (Tables.from_dense([[[1], [1]]], [R]) for R in ([1, 0], [0.25, 0.5]))
    >>> split = regret_split(model, truth, horizon=1)
    >>> split.regret, float(split.bellman_error.sum() - split.value_gap)
    (0.25, 0.25)
    """

    regret: float
    bellman_error: np.ndarray
    value_gap: float


def hellinger_loss(model: Model, truth: Model) -> np.ndarray:
    """Return the paper's loss, l = sum (sqrt P_M - sqrt P*)^2 + (R_M - R*)^2.

    Parameters
    ----------
    model : FiniteMDP or Tables
    truth : FiniteMDP or Tables

    Returns
    -------
    ndarray, shape ([step,] state, action)
        It has steps if either model differs by step, and is 0 where `model` allows no such action.

    Examples
    --------
    >>> certain = Tables.from_dense([[[1, 0]]], [[0.5]])
    >>> hellinger_loss(certain, Tables.from_dense([[[0, 1]]], [[0.0]])).tolist()
    [[2.25]]
    """
    first, second = (x if isinstance(x, Tables) else x.tabulate() for x in (model, truth))
    _check_sizes(first, second)
    n_pairs = model.n_states * model.n_actions
    lengths = [n for x in (first, second) for n in (len(x.rows.start) - 1, len(x.R))]
    if len(steps := {n // n_pairs for n in lengths} - {1}) > 1:
        raise ValueError(f"There are tables for {sorted(steps)} steps.")
    parts = loss_parts(first.rows, first.R, second.rows, second.R, np.arange(model.n_states + 1))
    loss = parts.sum(axis=0).reshape(-1, model.n_states, model.n_actions)
    loss = np.where(getattr(model, "allowed", True), loss, 0.0)
    return loss[0] if len(loss) == 1 else loss


def bellman_error(model: Model, truth: Model, horizon: int | None = None) -> np.ndarray:
    """Return Q_M - R* - P* V_M(next step).

    Parameters
    ----------
    model : FiniteMDP or Tables
    truth : FiniteMDP or Tables
    horizon : int, optional
        For `Tables`, which have none of their own.

    Returns
    -------
    ndarray, shape (step, state, action)
        It is 0 where `model` allows no such action.

    Examples
    --------
    >>> hopeful, poor = (Tables.from_dense([[[1]]], [[reward]]) for reward in (1, 0.25))
    >>> bellman_error(hopeful, poor, horizon=2).ravel().tolist()
    [0.75, 0.75]
    """
    model, truth = _as_mdps(model, truth, horizon)
    values = model.solve().values
    return np.where(model.allowed, model.backup(values) - truth.backup(values), 0.0)


def regret_split(
    model: Model, truth: Model, horizon: int | None = None, start: ArrayLike = 0
) -> RegretSplit:
    """Split the regret of a model's optimal policy by Lemma 1. No table is formed.

    Parameters
    ----------
    model : FiniteMDP or Tables
    truth : FiniteMDP or Tables
    horizon : int, optional
        For `Tables`, which have none of their own.
    start : int or array_like, shape (state,)
        The start state, or the chance of each.

    Returns
    -------
    RegretSplit

    Examples
    --------
    >>> model, truth = (Tables.from_dense([[[1], [1]]], [R]) for R in ([1, 0], [0.25, 0.5]))
    >>> regret_split(model, truth, horizon=1)
    RegretSplit(regret=0.25, bellman_error=array([0.75]), value_gap=0.5)
    """
    model, truth = _as_mdps(model, truth, horizon)
    share = np.array(np.arange(model.n_states) == start if np.ndim(start) == 0 else start, float)
    if share.shape != (model.n_states,) or not abs(share.sum() - 1) < 1e-6 or share.min() < 0:
        raise ValueError(f"start must be a state, or {model.n_states} probabilities: {start!r}.")
    (values, actions), best = model.solve(), truth.solve().values[0] @ share
    played = truth.replace(allowed=model.allowed)
    reached = played.occupancy(actions, share, check=False)
    residual = np.where(reached > 0, values[:-1, :, None] - truth.backup(values), 0.0)
    followed = np.sum(reached * truth.rewards, where=reached > 0)
    errors = (reached * residual).sum(axis=(1, 2))
    return RegretSplit(float(best - followed), errors, float(values[0] @ share - best))


@jit
def loss_parts(
    rows: Rows, R: np.ndarray, other_rows: Rows, other_R: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the squared Hellinger distance and the squared reward gap, of shape (2, row).

    Outcome j counts as outcome ``columns[j]``. A row may list an outcome more than once.
    """
    sides = (rows, other_rows)
    n_rows = max(len(rows.start) - 1, len(other_rows.start) - 1, len(R), len(other_R))
    parts, mass = np.zeros((2, n_rows)), np.zeros((2, len(columns)))
    for row in range(n_rows):
        for side in range(2):
            start, column, probability = sides[side]
            own = row % (len(start) - 1)
            for i in range(start[own], start[own + 1]):
                mass[side, columns[column[i]]] += probability[i]
        for side in range(2):
            start, column, _ = sides[side]
            own = row % (len(start) - 1)
            for i in range(start[own], start[own + 1]):
                j = columns[column[i]]
                if mass[0, j] == 0 or mass[1, j] == 0:
                    parts[0, row] += mass[0, j] + mass[1, j]
                else:
                    parts[0, row] += (math.sqrt(mass[0, j]) - math.sqrt(mass[1, j])) ** 2
                mass[0, j] = mass[1, j] = 0.0
        parts[1, row] = (R[row % len(R)] - other_R[row % len(other_R)]) ** 2
    return parts


def _as_mdps(model: Model, truth: Model, horizon: int | None) -> tuple[FiniteMDP, FiniteMDP]:
    _check_sizes(model, truth)
    stated = [x for x in (model, truth) if isinstance(x, FiniteMDP)]
    tasks = {(x.horizon if horizon is None else horizon, x.discount) for x in stated}
    if len(tasks) > 1 or any(horizon not in (None, x.horizon) for x in stated):
        raise ValueError(f"The horizons or discounts differ: {stated}, and horizon={horizon}.")
    task = tasks.pop() if tasks else (horizon, 1.0)
    first, second = (TableMDP(*x, *task) if isinstance(x, Tables) else x for x in (model, truth))
    return first, second


def _check_sizes(model: Model, truth: Model) -> None:
    # Compiled code does not check its indices.
    ours, theirs = ((x.n_states, x.n_actions) for x in (model, truth))
    if ours != theirs:
        raise ValueError(f"The (states, actions) of the two differ: {ours} and {theirs}.")
