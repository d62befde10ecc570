"""Dynamic programming in sparse tables, compiled so that other compiled code can call it.

`rows` and the mean rewards `R`, of shape (row,), may each be shared by all steps or given per step.
`allowed` is a boolean (state, action) array, and a state with no allowed action is worth 0.

A `horizon` of 0 means none. Results then have one step, which is followed by itself, so
``values[step + 1]`` is what comes next in either case. Values have a last column of zeros for the
end of the episode.
"""

from typing import NamedTuple

import numba
import numpy as np

from mops_ppl.compiled import jit
from mops_ppl.mdp.fixed_point import eliminate, settle, sweep_limit
from mops_ppl.mdp.rows import Rows

# Policy iteration holds a dense (state, state) matrix, which at this size takes 72 MB.
_MAX_DENSE = 3000
_EVALUATIONS = 20
_LONG_ROW = 32


class Choices(NamedTuple):
    """A policy as some actions in each state, with their chances.

    Both have shape (step, state, choice). A step axis of length 1 serves every step.
    """

    action: np.ndarray  # int32
    chance: np.ndarray


@numba.njit(inline="always")
def first_row(n_rows: int, n_pairs: int, step: int) -> int:
    """Return where a step's rows begin, in a table that all steps may share."""
    return step * n_pairs if n_rows > n_pairs else 0


@numba.njit(inline="always")
def _expect(
    start: np.ndarray, column: np.ndarray, probability: np.ndarray, row: int, following: np.ndarray
) -> float:
    total, first, last = 0.0, start[np.uint32(row)], start[np.uint32(row + 1)]
    if last - first >= _LONG_ROW:
        return _expect_long(column[first:last], probability[first:last], following)
    for i in range(first, last):
        total += probability[i] * following[column[i]]
    return total


@jit(fastmath={"contract", "reassoc"}, _nrt=False)
def _expect_long(column: np.ndarray, probability: np.ndarray, following: np.ndarray) -> float:
    """Sum in any order, which is twice as fast on a long row and slower on a short one."""
    total = 0.0
    for i in range(len(column)):
        total += probability[i] * following[column[i]]
    return total


@jit(fastmath={"contract"}, _nrt=False)
def _sweep(
    rows: Rows,
    R: np.ndarray,
    allowed: np.ndarray,
    discount: float,
    values: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Fill `actions`, and `values` backwards from its last step."""
    (start, column, probability), (n_states, n_actions) = rows, allowed.shape
    for step in range(len(actions) - 1, -1, -1):
        following = values[step + 1]
        row = first_row(len(start) - 1, allowed.size, step)
        cell = first_row(len(R), allowed.size, step)
        for state in range(n_states):
            best, choice = -np.inf, -1
            for action in range(n_actions):
                if allowed[state, action]:
                    onward = _expect(start, column, probability, row, following)
                    q = R[np.uint32(cell)] + discount * onward
                    choice = action if (q > best) | (choice < 0) else choice
                    best = max(q, best)
                row, cell = row + 1, cell + 1
            values[step, state], actions[step, state] = best if choice >= 0 else 0.0, max(choice, 0)


@jit
def optimal_values(
    rows: Rows, R: np.ndarray, allowed: np.ndarray, horizon: int, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return optimal values and actions. Ties go to the first allowed action.

    Returns
    -------
    values : ndarray, shape (step + 1, state + 1)
    actions : ndarray of int32, shape (step, state)
        0 in a state with no allowed action.
    """
    if horizon == 0:
        return stationary_values(rows, R, allowed, discount)
    return backward_induction(rows, R, allowed, horizon, discount)


@jit
def backward_induction(
    rows: Rows, R: np.ndarray, allowed: np.ndarray, horizon: int, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return `optimal_values` for a horizon of 1 or more."""
    values = np.zeros((horizon + 1, len(allowed) + 1))
    actions = np.empty((horizon, len(allowed)), np.int32)
    _sweep(rows, R, allowed, discount, values, actions)
    return values, actions


@jit
def stationary_values(
    rows: Rows, R: np.ndarray, allowed: np.ndarray, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return `optimal_values` with no horizon.

    This is modified policy iteration. After each sweep over all actions, the greedy policy is
    evaluated by some sweeps of its own, or exactly once the sweeps have cost as much as that does.
    """
    n_states, n_actions = allowed.shape
    values, actions = np.zeros((2, n_states + 1)), np.empty((1, n_states), np.int32)
    change, rewards, work = np.zeros(n_states + 1), np.empty(n_states), 0.0
    for _ in range(sweep_limit(discount)):
        _sweep(rows, R, allowed, discount, values, actions)
        if settle(values[1], values[0], change):
            break
        for state in range(n_states):
            acting = allowed[state, actions[0, state]]
            rewards[state] = R[state * n_actions + actions[0, state]] if acting else 0.0
        chain = _chain(rows, n_actions, follow(actions, allowed), False)
        work += rows.start[-1] + _EVALUATIONS * (n_states + chain.start[-1])
        if n_states <= _MAX_DENSE and work > n_states**3 / 8:
            eliminate(chain, rewards, discount, values[1])
            change.fill(0.0)
            work = 0.0
            continue
        for _ in range(_EVALUATIONS):
            _sweep_chain(chain, rewards, discount, values)
            if settle(values[1], values[0], change):
                break
    return values, actions


@jit(fastmath={"contract"}, _nrt=False)
def _sweep_chain(chain: Rows, rewards: np.ndarray, discount: float, values: np.ndarray) -> None:
    (start, column, probability), following = chain, values[1]
    for state in range(len(rewards)):
        onward = _expect(start, column, probability, state, following)
        values[0, state] = rewards[state] + discount * onward


@jit
def follow(actions: np.ndarray, allowed: np.ndarray) -> Choices:
    """Return the policy that takes `actions`, of shape (step, state), where any is allowed."""
    chance = np.zeros((1, len(allowed), 1))
    for state in range(len(allowed)):
        for action in range(allowed.shape[1]):
            if allowed[state, action]:
                chance[0, state, 0] = 1.0
                break
    return Choices(actions.reshape(len(actions), len(allowed), 1), chance)


@jit(fastmath={"contract"})
def policy_values(
    rows: Rows, R: np.ndarray, n_actions: int, policy: Choices, horizon: int, discount: float
) -> np.ndarray:
    """Return a policy's values, of shape (step + 1, state + 1)."""
    (start, column, probability), (_, n_states, n_choices) = rows, policy.action.shape
    if horizon == 0:
        rewards = np.zeros(n_states)
        for state in range(n_states):
            for k in range(n_choices):
                chance = policy.chance[0, state, k]
                if chance != 0:
                    rewards[state] += chance * R[state * n_actions + policy.action[0, state, k]]
        return _accumulate(_chain(rows, n_actions, policy, False), rewards, discount)
    values = np.zeros((horizon + 1, n_states + 1))
    for step in range(horizon - 1, -1, -1):
        following = values[step + 1]
        row = first_row(len(start) - 1, n_states * n_actions, step)
        cell = first_row(len(R), n_states * n_actions, step)
        taken, weighed = min(step, len(policy.action) - 1), min(step, len(policy.chance) - 1)
        for state in range(n_states):
            for k in range(n_choices):
                chance = policy.chance[weighed, state, k]
                if chance != 0:
                    pair = state * n_actions + policy.action[taken, state, k]
                    onward = _expect(start, column, probability, row + pair, following)
                    values[step, state] += chance * (R[cell + pair] + discount * onward)
    return values


@jit
def occupancy(
    rows: Rows, n_actions: int, policy: Choices, start: np.ndarray, horizon: int, discount: float
) -> np.ndarray:
    """Return the discounted chance of each state at each step, of shape (step, state).

    Episodes begin with the distribution `start`. With no horizon, the steps are summed.
    """
    _, n_states, n_choices = policy.action.shape
    if horizon == 0:
        return _accumulate(_chain(rows, n_actions, policy, True), start, discount)[:1, :n_states]
    reached = np.zeros((horizon + 1, n_states + 1))
    for state in range(n_states):
        reached[0, state] = start[state]
    for step in range(horizon):
        first = first_row(len(rows.start) - 1, n_states * n_actions, step)
        taken, weighed = min(step, len(policy.action) - 1), min(step, len(policy.chance) - 1)
        for state in range(n_states):
            for k in range(n_choices):
                mass = discount * reached[step, state] * policy.chance[weighed, state, k]
                if mass != 0:
                    row = first + state * n_actions + policy.action[taken, state, k]
                    for i in range(rows.start[row], rows.start[row + 1]):
                        reached[step + 1, rows.column[i]] += mass * rows.probability[i]
    return reached[:horizon, :n_states]


@jit
def expectations(rows: Rows, n_pairs: int, values: np.ndarray) -> np.ndarray:
    """Return the mean of ``values[step + 1]`` after each pair, of shape (step, pair)."""
    start, column, probability = rows
    means = np.empty((len(values) - 1, n_pairs))
    for step in range(len(means)):
        first, following = first_row(len(start) - 1, n_pairs, step), values[step + 1]
        for pair in range(n_pairs):
            means[step, pair] = _expect(start, column, probability, first + pair, following)
    return means


@jit
def _accumulate(chain: Rows, source: np.ndarray, discount: float) -> np.ndarray:
    """Solve x = source + discount * chain @ x, as a model with one action."""
    return stationary_values(chain, source, np.ones((len(source), 1), np.bool_), discount)[0]


@jit
def _chain(rows: Rows, n_actions: int, policy: Choices, transposed: bool) -> Rows:
    """Return a stationary policy's (state, next_state) matrix, or its transpose."""
    _, n_states, n_choices = policy.action.shape
    # A counting sort: the first pass sizes the rows, and the second fills them.
    start = np.zeros(n_states + 2, np.uint32)
    column, probability = np.empty(0, np.uint32), np.empty(0)
    for filling in range(2):
        for state in range(n_states):
            for k in range(n_choices):
                chance = policy.chance[0, state, k]
                row = state * n_actions + policy.action[0, state, k]
                for i in range(rows.start[row], rows.start[row + 1]):
                    arrival = np.int64(rows.column[i])
                    if chance != 0 and arrival < n_states:
                        here, there = (arrival, state) if transposed else (state, arrival)
                        if filling:
                            column[start[here + 1]] = there
                            probability[start[here + 1]] = chance * rows.probability[i]
                        start[here + 2 - filling] += 1
        if not filling:
            for state in range(n_states):
                start[state + 2] += start[state + 1]
            column, probability = np.empty(start[-1], np.uint32), np.empty(start[-1])
    return Rows(start[:-1], column, probability)
