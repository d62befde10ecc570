"""Metropolis steps in the weights of the reward mixture, with the mean rewards integrated out.

Gibbs steps given each cell's part barely move the weights when many cells have a reward or two,
since the parts then say far more about the weights than the data does.
"""

import math

import numpy as np
from numpy.random import Generator

from mops_ppl.history.counts import Tallies
from mops_ppl.samplers.conjugate.rewards import WEIGHTS, RewardPrior, Rewards
from mops_ppl.samplers.conjugate.variates import kernel

STEPS = 16


@kernel
def _evidence(prior: RewardPrior, part: int, mean: float, precision: float) -> float:
    """Integrate a part's density times exp(-precision (R - mean)^2 / 2) over the range."""
    sharpness, peak = prior.parts[0, part, 1], prior.parts[0, part, 2]
    joint, gap = precision + sharpness, mean - prior.parts[0, part, 0]
    misfit = 0.5 * gap * gap * sharpness * precision / joint
    if misfit > 700:
        return 0.0
    centre, root = mean - gap * sharpness / joint, math.sqrt(joint / 2)
    low, high = prior.support[0, 0], prior.support[0, 1]
    inside = math.erf((high - centre) * root) - math.erf((low - centre) * root)
    return peak * math.exp(-misfit) * inside / root


@kernel
def _log_density(prior: RewardPrior, evidence: np.ndarray, weights: np.ndarray) -> float:
    """The log-density of the weights' log-ratios: a beta for the first, a Dirichlet within."""
    n_parts, total, lumps = prior.parts.shape[1], 0.0, 0.0
    for part in range(n_parts):
        total += prior.parts[0, part, 3] * math.log(weights[part])
        lumps += prior.parts[0, part, 3] if part else 0.0
    total += (prior.lumps_weight - lumps) * math.log1p(-weights[0])
    product = 1.0
    for cell in range(len(evidence)):
        mixed = 0.0
        for part in range(n_parts):
            mixed += weights[part] * evidence[cell, part]
        product *= mixed
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@kernel
def update_weights(
    rng: Generator,
    prior: RewardPrior,
    data: Tallies,
    rewards: Rewards,
    evidence: np.ndarray,
    proposal: np.ndarray,
) -> None:
    """Move the weights reversibly. The mean rewards must be redrawn before they are used."""
    n_parts, visited = prior.parts.shape[1], 0
    if n_parts < 2:
        return
    for cell in range(len(rewards.R)):
        precision = 2 * rewards.eta[cell] * data.rewards[0, cell]
        if precision > 0:
            for part in range(n_parts):
                evidence[visited, part] = _evidence(prior, part, data.rewards[1, cell], precision)
            visited += 1
    weights = rewards.hyper[WEIGHTS:]
    current = _log_density(prior, evidence[:visited], weights)
    for _ in range(STEPS):
        moved, total = int(rng.random() * n_parts), 0.0
        step = 3 * rng.standard_normal() * (1 + visited) ** (-0.5 * rng.random())
        for part in range(n_parts):
            proposal[part] = weights[part] * (math.exp(step) if part == moved else 1.0)
            total += proposal[part]
        for part in range(n_parts):
            proposal[part] /= total
        proposed = _log_density(prior, evidence[:visited], proposal)
        if proposal[0] < 1 and current - proposed < rng.standard_exponential():
            current = proposed
            for part in range(n_parts):
                weights[part] = proposal[part]
