"""A Gymnasium environment that is nothing but its table of outcomes.

This module and `problems` also run under Python 3.11 and Gymnasium 0.29, and import nothing
else from the package, so that the benchmarks can give other libraries the very same code.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

Outcome = tuple[float, int, float, bool]
"""(probability, next_state, reward, terminated)."""

Row = Sequence[Outcome]
Table = Mapping[int, Mapping[int, Row]] | Sequence[Sequence[Row]]

# Wide enough for probabilities that were once stored in single precision.
_SUM_TOLERANCE = 1e-6


class TableEnv(gym.Env[Any, Any]):
    """A finite MDP given by a table in the style of Gymnasium's toy-text environments.

    Parameters
    ----------
    P : nested dicts or lists
        ``P[state][action]`` lists ``(probability, next_state, reward, terminated)``. States and
        actions count from 0. A row may repeat a next state, which is how a reward is made random.
    start : int or array_like, shape (state,)
        The start state, or the probability of starting in each state.
    reward_range : (float, float), optional
        Bounds on the reward of one step. By default, the least and greatest reward in `P`.

    Attributes
    ----------
    P : dict
        A checked copy of the table, there to be read. To change the dynamics, make a new
        environment.
    initial_state_distrib : ndarray, shape (state,)
    reward_range : (float, float)

    Notes
    -----
    There is no time limit: wrap the environment in `gymnasium.wrappers.TimeLimit` to set one.

    Examples
    --------
    >>> env = TableEnv([[[(1.0, 0, 0.0, False)], [(1.0, 0, 2.0, True)]]])
    >>> env.reset(seed=0)[0], env.step(1)[:3]
    (0, (0, 2.0, True))
    """

    def __init__(
        self, P: Table, start: ArrayLike = 0, reward_range: tuple[float, float] | None = None
    ) -> None:
        self.P = _checked_table(P)
        self.initial_state_distrib = _checked_start(start, len(self.P))
        self.reward_range = _checked_range(reward_range, self.P)
        self._n_actions = len(self.P[0])
        self.observation_space = gym.spaces.Discrete(len(self.P))
        self.action_space = gym.spaces.Discrete(self._n_actions)

        self._start_edges, self._starts = _lottery(
            (p, state) for state, p in enumerate(self.initial_state_distrib.tolist())
        )
        self._lotteries = [
            [_lottery((outcome[0], outcome[1:]) for outcome in row) for row in rows.values()]
            for rows in self.P.values()
        ]
        self._state: int | None = None

    @staticmethod
    def from_arrays(
        P: ArrayLike,
        R: ArrayLike,
        start: ArrayLike = 0,
        *,
        bernoulli: ArrayLike = False,
        terminal: Iterable[int] = (),
        reward_range: tuple[float, float] | None = None,
    ) -> "TableEnv":
        """Make an environment from dense arrays.

        Parameters
        ----------
        P : array_like, shape (state, action, next_state)
            Transition probabilities.
        R : array_like, shape (state, action) or (state, action, next_state)
            Mean rewards.
        start : int or array_like, shape (state,)
            The start state, or the probability of starting in each state.
        bernoulli : bool or array_like of bool, shape (state, action)
            Where true, the reward is 1 with probability `R` and else 0. Elsewhere it is `R`.
        terminal : iterable of int
            Entering one of these states ends the episode.
        reward_range : (float, float), optional
            Bounds on the reward of one step. By default, the least and greatest reward.

        Returns
        -------
        TableEnv

        Examples
        --------
        >>> TableEnv.from_arrays([[[1], [1]]], [[0.2, 0.7]], bernoulli=True).reward_range
        (0.0, 1.0)
        """
        P, R = np.asarray(P, dtype=float), np.asarray(R, dtype=float)
        coins = np.asarray(bernoulli, dtype=bool)
        if P.ndim != 3 or P.shape[0] != P.shape[2]:
            raise ValueError(f"P has shape {P.shape}; give it as (state, action, next_state).")
        pairs = P.shape[:2]
        if R.shape not in (pairs, P.shape):
            raise ValueError(f"R has shape {R.shape}; to match P it must be {pairs} or {P.shape}.")
        if coins.shape not in ((), pairs):
            raise ValueError(f"bernoulli has shape {coins.shape}; give one flag, or {pairs}.")
        means = np.broadcast_to(np.atleast_3d(R), P.shape)
        coins = np.broadcast_to(coins, pairs)
        ends = {_checked_state(state, len(P), "terminal") for state in terminal}

        def row(state: int, action: int) -> Row:
            outcomes = []
            for to in np.flatnonzero(P[state, action]).tolist():
                p, mean = P[state, action, to], means[state, action, to]
                if not coins[state, action]:
                    payouts = [(1.0, mean)]
                elif 0 <= mean <= 1:
                    payouts = [(1 - mean, 0.0), (mean, 1.0)]
                else:
                    raise ValueError(
                        f"R is {mean} at state {state}, action {action}; "
                        "the mean of a Bernoulli reward must lie in [0, 1]."
                    )
                outcomes += [(p * chance, to, reward, to in ends) for chance, reward in payouts]
            return outcomes

        table = [[row(state, action) for action in range(pairs[1])] for state in range(pairs[0])]
        return TableEnv(table, start, reward_range)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Draw a start state."""
        super().reset(seed=seed)
        self._state = state = self._starts[bisect_right(self._start_edges, self.np_random.random())]
        return state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Draw one outcome from the current state's row for `action`."""
        if self._state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        if not 0 <= action < self._n_actions:
            raise ValueError(f"There is no action {action}; use 0 to {self._n_actions - 1}.")
        edges, outcomes = self._lotteries[self._state][action]
        # One number a step and none drawn ahead: `np_random` may be replaced at any time.
        state, reward, terminated = outcomes[bisect_right(edges, self.np_random.random())]
        self._state = state
        return state, reward, terminated, False, {}


def _lottery(weighted: Iterable[tuple[float, Any]]) -> tuple[list[float], list[Any]]:
    """Return (edges, items) such that ``items[bisect_right(edges, uniform)]`` is a draw."""
    weights, items = zip(*((p, item) for p, item in weighted if p > 0), strict=True)
    # The last edge is left out, so that rounding cannot put a draw beyond the last item.
    *edges, total = accumulate(weights)
    return [edge / total for edge in edges], list(items)


def _checked_table(P: Table) -> dict[int, dict[int, list[Outcome]]]:
    states = _listed(P, "P", "states")
    table = {}
    for state, actions in enumerate(states):
        rows = _listed(actions, f"P[{state}]", "actions")
        if len(rows) != len(states[0]):
            raise ValueError(
                f"P[{state}] has {len(rows)} actions and P[0] has {len(states[0])}; "
                "give every state the same actions."
            )
        table[state] = {
            action: _checked_row(row, len(states), f"P[{state}][{action}]")
            for action, row in enumerate(rows)
        }
    return table


def _listed(entries: Any, where: str, what: str) -> list[Any]:
    try:
        listed = [entries[index] for index in range(len(entries))]
    except (KeyError, TypeError):
        listed = []
    if not listed:
        raise ValueError(f"{where} must be a list or dict of one or more {what}, numbered from 0.")
    return listed


def _checked_row(row: Row, n_states: int, where: str) -> list[Outcome]:
    try:
        parts = [(float(p), to, float(reward), bool(ends)) for p, to, reward, ends in row]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{where} must list (probability, next_state, reward, terminated): {error}."
        ) from None
    _check_probabilities([part[0] for part in parts], where)
    outcomes = []
    for p, to, reward, ends in parts:
        if not math.isfinite(reward):
            raise ValueError(f"{where} has the reward {reward}; rewards must be finite.")
        outcomes.append((p, _checked_state(to, n_states, where), reward, ends))
    return outcomes


def _check_probabilities(probabilities: list[float], where: str) -> None:
    for p in probabilities:
        if not p >= 0:
            raise ValueError(f"{where} has the probability {p}; each must be 0 or more.")
    total = sum(probabilities)
    if abs(total - 1) > _SUM_TOLERANCE:
        raise ValueError(f"The probabilities of {where} sum to {total:.9g}; they must sum to 1.")


def _checked_state(state: Any, n_states: int, where: str) -> int:
    try:
        index = operator.index(state)
    except TypeError:
        raise TypeError(f"{where} names the state {state!r}; a state is an integer.") from None
    if not 0 <= index < n_states:
        raise ValueError(f"{where} names the state {index}; use 0 to {n_states - 1}.")
    return index


def _checked_start(start: ArrayLike, n_states: int) -> np.ndarray:
    if np.ndim(start) == 0:
        distribution = np.zeros(n_states)
        distribution[_checked_state(start, n_states, "start")] = 1
        return distribution
    distribution = np.array(start, dtype=float)
    if distribution.shape != (n_states,):
        raise ValueError(
            f"start has shape {distribution.shape}; give a state or {n_states} probabilities."
        )
    _check_probabilities(distribution.tolist(), "start")
    return distribution


def _checked_range(
    reward_range: tuple[float, float] | None, P: dict[int, dict[int, list[Outcome]]]
) -> tuple[float, float]:
    rewards = {outcome[2] for rows in P.values() for row in rows.values() for outcome in row}
    least, greatest = min(rewards), max(rewards)
    low, high = (least, greatest) if reward_range is None else reward_range
    if not low <= least <= greatest <= high:
        raise ValueError(
            f"The rewards run from {least} to {greatest}, outside reward_range={reward_range}; "
            "widen it or leave it out."
        )
    return float(low), float(high)
