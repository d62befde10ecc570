"""How noisy each pair's rewards are, which sets the learning rate `eta`.

A normal likelihood cannot be left to learn this. It takes a run of equal rewards as proof of no
noise, though they may be a rare reward's zeros. And weighing each pair by its own sample variance
favours the pairs that have not paid yet. So pairs share one variance, and leave it only on strong
evidence: those that are far quieter form a new group, and one that is far noisier keeps its own.
"""

import math
from typing import NamedTuple

import numpy as np

from mops_ppl.compiled import jit

EVIDENCE = 4.0  # the log likelihood ratio on which a pair leaves its group
ENOUGH_JUMPS = 6.0  # with so many, a noisier pair goes halfway to its own variance
MAX_ROUNDS = 24


class Residuals(NamedTuple):
    """What is left of each pair's rewards once its mean is taken out. Each has shape (pair,)."""

    freedom: np.ndarray  # the degrees of freedom
    scatter: np.ndarray  # the sum of squares
    largest: np.ndarray  # the largest square
    chances: np.ndarray  # how many rewards could have repeated an earlier one, but did not have to
    repeats: np.ndarray  # how many did


@jit(error_model="numpy")
def noise_variances(residuals: Residuals, jump: float, doubt: float) -> np.ndarray:
    """Return the variance of each pair's rewards.

    Parameters
    ----------
    residuals : Residuals
    jump : float
        The square of one deviation that each group is taken not to have seen yet.
    doubt : float
        The variance of all rewards together, which stands in until some pair has a few.
    """
    freedom, scatter, largest = residuals.freedom, residuals.scatter, residuals.largest
    variances, group = np.empty(len(freedom)), np.zeros(len(freedom), np.int64)
    current = unseen = 0
    for attempt in range(MAX_ROUNDS + 1):
        total, dof, members, size, continuous = _pool(residuals, group, current)
        # One more of its largest deviations widens the intervals of a group that has seen few.
        variance = (total + size + doubt * 0.25 ** min(dof, 100.0)) / max(dof - 1, 1.0)
        variance += (max(jump - size, 0.0) + unseen * jump) / max(dof + members, 1.0)
        left = waiting = singles = 0
        for pair in range(len(freedom)):
            waiting += group[pair] > current
            if group[pair] < current:
                continue
            variances[pair] = variance
            if group[pair] > current or freedom[pair] == 0 or total == 0:
                continue
            own, expected = scatter[pair], total / dof * freedom[pair]
            # So many deviations make up the scatter: few if rewards are rare or heavy-tailed.
            jumps = min(own / largest[pair], freedom[pair] / 2) if own else 0.0
            singles += 0 < own < 1.5 * largest[pair] and expected / size > EVIDENCE
            if own > expected:
                clear = jumps * (math.log(own / expected) - 1 + expected / own) > EVIDENCE
                trust = 1.0 if clear else jumps**3 / (jumps**3 + ENOUGH_JUMPS**3)
                variances[pair] += trust * max(own / max(freedom[pair] - 2, 1) - variance, 0.0)
            elif attempt < MAX_ROUNDS:
                tied = continuous and own == 0 and residuals.repeats[pair] > 0
                if tied or _quietness(own, expected, jumps, size) > EVIDENCE:
                    group[pair], left = current + 1, left + 1
        if not left:
            if not waiting:
                break
            # Pairs that left for showing no deviation are owed about one for each pair that only
            # one kept back. This is the Good-Turing estimate.
            current, doubt, unseen = current + 1, 0.0, singles
    return variances


@jit(_nrt=False, error_model="numpy")
def _pool(
    residuals: Residuals, group: np.ndarray, current: int
) -> tuple[float, float, float, float, bool]:
    """Describe a group.

    Return its scatter, its degrees of freedom, how many pairs have any, the typical square of its
    largest deviations, and whether its noise never ties.
    """
    freedom = scatter = members = size = chances = repeats = 0.0
    for pair in range(len(group)):
        if group[pair] == current:
            freedom, members = (
                freedom + residuals.freedom[pair],
                members + (residuals.freedom[pair] > 0),
            )
            if residuals.scatter[pair]:
                scatter += residuals.scatter[pair]
                size += residuals.scatter[pair] * residuals.largest[pair]
                chances += residuals.chances[pair]
                repeats += residuals.repeats[pair]
    continuous = chances >= 8 and repeats < 0.02 * chances
    return scatter, freedom, members, size / scatter if scatter else 0.0, continuous


@jit(_nrt=False, forceinline=True, error_model="numpy")
def _quietness(own: float, expected: float, jumps: float, size: float) -> float:
    """Return the evidence that a pair's deviations are rarer, or else smaller, than its group's."""
    if own == 0:
        return expected / size
    ratio = own / expected
    rarer = (own * math.log(ratio) + expected - own) / size
    return max(rarer, jumps * (ratio - 1 - math.log(ratio)))
