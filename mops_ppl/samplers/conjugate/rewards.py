"""Mean rewards and their precisions, one cell per ([step,] state, action).

The squared-error term is a normal likelihood with precision 2 eta per reward, so truncated normal
and uniform priors, and mixtures of them, are conjugate. A beta prior takes Metropolis steps.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mops_ppl.history.counts import Tallies
from mops_ppl.samplers.conjugate.variates import dirichlet, gamma, kernel, truncated_normal

FIXED, POOLED, PER_CELL = 0, 1, 2
RATE, WEIGHTS = 0, 1  # places in `Rewards.hyper`; the weights run to its end


class RewardPrior(NamedTuple):
    """The prior on the rewards and precisions. The arrays hold one cell, or every cell."""

    support: np.ndarray  # (cell, 4): low, high, and a beta prior's a and b (else 1)
    parts: np.ndarray  # (cell, part, 4): mean, precision, peak density, prior weight
    lumps_weight: float  # the prior weight of all later parts together, against the first
    eta_kind: int
    eta_shape: float
    rate_index: float  # of the Pareto prior on the rate; 0 when the rate is known
    rate_floor: float


class Rewards(NamedTuple):
    """One draw of all cells."""

    R: np.ndarray
    eta: np.ndarray
    hyper: np.ndarray


@kernel
def draw_cell(
    rng: Generator,
    prior: RewardPrior,
    data: Tallies,
    cell: int,
    stiffness: float,
    rewards: Rewards,
    odds: np.ndarray,
) -> int:
    """Update one mean reward reversibly, and return the part of the mixture that it came from."""
    n_parts, own = prior.parts.shape[1], cell if len(prior.support) > 1 else 0
    if n_parts == 0:
        return 0
    low, high = prior.support[own, 0], prior.support[own, 1]
    mean, precision = data.rewards[1, cell], 2 * rewards.eta[cell] * data.rewards[0, cell]
    if stiffness > 0:
        extra = stiffness * (precision + prior.parts[own, 0, 1] + 12 / (high - low) ** 2)
        imagined = rewards.R[cell] + rng.standard_normal() / math.sqrt(extra)
        mean, precision = mean + (imagined - mean) * extra / (precision + extra), precision + extra
    a, b = prior.support[own, 2], prior.support[own, 3]
    if a != 1 or b != 1:
        rewards.R[cell] = _beta_steps(rng, rewards.R[cell], mean, precision, a, b)
        return 0
    if n_parts > 1:
        return _draw_mixture(rng, prior, cell, mean, precision, rewards, odds)
    centre, sharpness = prior.parts[own, 0, 0], prior.parts[own, 0, 1]
    if precision > 0:
        centre += (mean - centre) * precision / (precision + sharpness)
    rewards.R[cell] = truncated_normal(rng, centre, precision + sharpness, low, high)
    return 0


@kernel
def _draw_mixture(
    rng: Generator,
    prior: RewardPrior,
    cell: int,
    mean: float,
    precision: float,
    rewards: Rewards,
    odds: np.ndarray,
) -> int:
    """Draw a part and a value by rejection, which spares the truncated parts' normal integrals.

    Each part times the likelihood is bounded by an untruncated normal or, where that has more mass,
    by a constant over the range.
    """
    low, high, n_parts = prior.support[0, 0], prior.support[0, 1], prior.parts.shape[1]
    flat, total = 2 * math.pi / (high - low) ** 2, 0.0
    for part in range(n_parts):
        sharpness = prior.parts[0, part, 1]
        mass = rewards.hyper[WEIGHTS + part] * prior.parts[0, part, 2]
        mass /= math.sqrt(max(precision + sharpness, flat))
        if precision * sharpness > 0:
            gap = mean - prior.parts[0, part, 0]
            misfit = 0.5 * gap * gap * sharpness * precision / (precision + sharpness)
            mass = mass * math.exp(-misfit) if misfit < 700 else 0.0
        total = odds[part] = total + mass
    while True:
        level, part = rng.random() * total, 0
        while part < n_parts - 1 and level >= odds[part]:
            part += 1
        centre, joint = prior.parts[0, part, 0], precision + prior.parts[0, part, 1]
        if precision > 0:
            centre += (mean - centre) * precision / joint
        if joint > flat:
            value = centre + rng.standard_normal() / math.sqrt(joint)
            accepted = low <= value <= high
        else:
            value = low + rng.random() * (high - low)
            accepted = 2 * rng.standard_exponential() > joint * (value - centre) ** 2
        if accepted:
            rewards.R[cell] = value
            return part


@kernel
def _beta_steps(
    rng: Generator, x: float, mean: float, precision: float, a: float, b: float
) -> float:
    """Independence steps that propose from the prior or from the likelihood, at random."""
    for _ in range(8):
        if precision == 0 or rng.random() < 0.5:
            left = gamma(rng, a)
            new = left / (left + gamma(rng, b))
            gain = 0.5 * precision * ((x - mean) ** 2 - (new - mean) ** 2)
        else:
            new = truncated_normal(rng, mean, precision, 0.0, 1.0)
            gain = (a - 1) * math.log(new / x) + (b - 1) * math.log((1 - new) / (1 - x))
        # A draw that rounds to an end is moved just inside, where its density is finite.
        if -gain < rng.standard_exponential() and new == new:
            x = min(max(new, 1e-300), 1 - 2.0**-53)
    return x


@kernel
def squared_error(data: Tallies, rewards: Rewards, cell: int) -> float:
    """Return the sum of (R - r)^2 over a cell's rewards."""
    gap = rewards.R[cell] - data.rewards[1, cell]
    return data.rewards[0, cell] * gap * gap + data.rewards[2, cell]


@kernel
def draw_precision(
    rng: Generator, prior: RewardPrior, data: Tallies, cell: int, rewards: Rewards
) -> None:
    """Draw one cell's own eta given its mean reward."""
    weight = gamma(rng, prior.eta_shape + data.rewards[0, cell] / 2)
    rewards.eta[cell] = max(weight, 1e-300) / (
        rewards.hyper[RATE] + squared_error(data, rewards, cell)
    )


@kernel
def _log_rate_marginal(prior: RewardPrior, data: Tallies, rewards: Rewards, rate: float) -> float:
    """The log-density of log(rate - floor) given the mean rewards, with eta integrated out."""
    total, power = math.log(rate - prior.rate_floor), -prior.rate_index - 1
    for cell in range(len(rewards.R)):
        if data.rewards[0, cell]:
            shape = prior.eta_shape + data.rewards[0, cell] / 2
            total -= shape * math.log(rate + squared_error(data, rewards, cell))
            power += prior.eta_shape
    return total + power * math.log(rate)


@kernel
def update_hyperparameters(
    rng: Generator, prior: RewardPrior, data: Tallies, rewards: Rewards, vectors: np.ndarray
) -> None:
    """Redraw the visited cells, then the weights and precisions given them.

    Followed by a redraw of every cell, this is a reversible move. Cells without data are integrated
    out, or they would hold the hyperparameters in place.
    """
    n_parts, n_cells = prior.parts.shape[1], len(rewards.R)
    members, odds = vectors[0], vectors[1]
    for part in range(n_parts):
        members[part] = prior.parts[0, part, 3]
    visited, count, error = 0, 0.0, 0.0
    for cell in range(n_cells):
        if data.rewards[0, cell]:
            members[draw_cell(rng, prior, data, cell, 0.0, rewards, odds)] += 1
            visited, count = visited + 1, count + data.rewards[0, cell]
            error += squared_error(data, rewards, cell)
    if n_parts > 1:
        # The uniform part against all lumps, then the lumps against each other.
        lumped = gamma(rng, prior.lumps_weight + visited - (members[0] - prior.parts[0, 0, 3]))
        lumped /= lumped + gamma(rng, members[0])
        dirichlet(rng, members[1:], n_parts - 1, odds)
        rewards.hyper[WEIGHTS] = 1 - lumped
        for lump in range(n_parts - 1):
            rewards.hyper[WEIGHTS + 1 + lump] = lumped * odds[lump]
    if prior.rate_index:
        # Steps in the log of the excess suit a rate pressed against its floor, and a free one.
        current = _log_rate_marginal(prior, data, rewards, rewards.hyper[RATE])
        for _ in range(2):
            size = 3 * (1 + visited) ** (-0.5 * rng.random())
            excess = rewards.hyper[RATE] - prior.rate_floor
            rate = prior.rate_floor + excess * math.exp(size * rng.standard_normal())
            proposed = _log_rate_marginal(prior, data, rewards, rate)
            if current - proposed < rng.standard_exponential():
                rewards.hyper[RATE], current = rate, proposed
    if prior.eta_kind == PER_CELL:
        for cell in range(n_cells):
            draw_precision(rng, prior, data, cell, rewards)
    elif prior.eta_kind == POOLED:
        weight = max(gamma(rng, prior.eta_shape + count / 2), 1e-300)
        for cell in range(n_cells):
            rewards.eta[cell] = weight / (rewards.hyper[RATE] + error)


@kernel
def reward_potential(prior: RewardPrior, data: Tallies, rewards: Rewards) -> float:
    """Return the density's `reward` term."""
    total = 0.0
    for cell in range(len(rewards.R)):
        if data.rewards[0, cell]:
            total -= rewards.eta[cell] * squared_error(data, rewards, cell)
            if prior.eta_kind != FIXED:
                total += 0.5 * data.rewards[0, cell] * math.log(rewards.eta[cell])
    return total
