"""Metropolis moves of a mixture's parts, which the pairs' assignments follow.

Given the assignments, a part can move only as far as its members allow. So here each pair is
assigned in turn by a uniform number of its own, given those before it in its state. The numbers
are held while the parts move. Their joint density is the prior times the product of the pairs'
predictive densities, with the levels integrated out.

A row of `tried` holds a sample mean's variance, the mean, its site and its part.
"""

import math

import numpy as np
from numpy.random import Generator

from mops_ppl.compiled import jit
from mops_ppl.samplers.conjugate.tables.slice import HIGH, LOW, log_prior
from mops_ppl.samplers.conjugate.variates import kernel

# The rows of `parts`. A state's level is normal around CENTRE with the sd BETWEEN, which may be 0,
# and its pairs are normal around that with the sd WIDTH.
CENTRE, BETWEEN, WIDTH, WEIGHT = range(4)
SWAP_SHARE = 0.2
# The longest random steps: of a centre, and of the logarithm of anything else.
CENTRE_STEP, LOG_STEP = 0.5, 2.5


@jit(error_model="numpy")
def jump(
    rng: Generator,
    tried: np.ndarray,
    parts: np.ndarray,
    hyperpriors: np.ndarray,
    alphas: np.ndarray,
    scouts: np.ndarray,
    attempts: int,
) -> None:
    """Move `parts` and the assignments in `tried`, reversibly.

    Without `scouts`, a proposal is a random step or a swap of two parts. With them, it is a step by
    the difference of two, which leads from the mode of one to that of the other. They have shape
    (scout, 4, part), and must not depend on `parts`.
    """
    numbers, work, new = np.empty(len(tried)), np.empty((4, parts.shape[1])), np.empty(parts.shape)
    density = _log_prior(parts, hyperpriors, alphas)
    density += _assign(rng, tried, parts, numbers, work, True)
    for _ in range(attempts):
        if len(scouts):
            first = int(rng.random() * len(scouts))
            second = (first + 1 + int(rng.random() * (len(scouts) - 1))) % len(scouts)
            _shift(parts, scouts[first], scouts[second], new)
        elif rng.random() < SWAP_SHARE:
            _swap(rng, parts, hyperpriors, new)
        else:
            _step(rng, parts, len(tried), new)
        _settle(parts, hyperpriors, alphas, new)
        proposed = _log_prior(new, hyperpriors, alphas)
        if proposed > -math.inf:
            proposed += _assign(rng, tried, new, numbers, work, False)
        if density - proposed < rng.standard_exponential():
            density = proposed
            copy_parts(new, parts)
    _assign(rng, tried, parts, numbers, work, False)


@jit(error_model="numpy")
def log_density(
    rng: Generator,
    tried: np.ndarray,
    parts: np.ndarray,
    hyperpriors: np.ndarray,
    alphas: np.ndarray,
) -> float:
    """Assign the pairs anew, and return an estimate of the log posterior density of `parts`."""
    numbers, work = np.empty(len(tried)), np.empty((4, parts.shape[1]))
    for i in range(len(tried)):
        numbers[i] = rng.random()
    return _log_prior(parts, hyperpriors, alphas) + _assign(rng, tried, parts, numbers, work, False)


@jit(_nrt=False, error_model="numpy")
def _assign(
    rng: Generator,
    tried: np.ndarray,
    parts: np.ndarray,
    numbers: np.ndarray,
    work: np.ndarray,
    inverse: bool,
) -> float:
    """Assign the pairs by their numbers, and return the sum of their log predictive densities.

    With `inverse`, draw numbers that give the assignments as they are.
    """
    (level, doubt, misfit, odds), total, product = (work[0], work[1], work[2], work[3]), 0.0, 1.0
    for i in range(len(tried)):
        error, mean, least, mass = tried[i, 0], tried[i, 1], math.inf, 0.0
        for part in range(len(odds)):
            if i == 0 or tried[i, 2] != tried[i - 1, 2]:
                level[part], doubt[part] = parts[CENTRE, part], parts[BETWEEN, part] ** 2
            precision = 1 / (doubt[part] + parts[WIDTH, part] ** 2 + error)
            misfit[part] = 0.5 * (mean - level[part]) ** 2 * precision
            odds[part], least = parts[WEIGHT, part] * math.sqrt(precision), min(least, misfit[part])
        for part in range(len(odds)):
            gap = misfit[part] - least
            mass += odds[part] * (1.0 if gap == 0 else math.exp(-gap) if gap < 700 else 0.0)
            odds[part] = mass
        if inverse:
            part = int(tried[i, 3])
            below = odds[part - 1] if part else 0.0
            numbers[i] = (below + rng.random() * (odds[part] - below)) / mass
        else:
            part = 0
            while part < len(odds) - 1 and numbers[i] * mass >= odds[part]:
                part += 1
            tried[i, 3] = part
        noise = error + parts[WIDTH, part] ** 2
        trust = doubt[part] / (doubt[part] + noise)
        level[part], doubt[part] = level[part] + trust * (mean - level[part]), trust * noise
        total, product = total - least, product * mass
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@jit(_nrt=False, error_model="numpy")
def _log_prior(parts: np.ndarray, hyperpriors: np.ndarray, alphas: np.ndarray) -> float:
    """Return the log prior density of the centres and of the others' logarithms."""
    total = 0.0
    for part in range(parts.shape[1]):
        for what in range(WEIGHT):
            prior, x = hyperpriors[part, what], parts[what, part]
            if prior[LOW] < x < prior[HIGH]:
                total += log_prior(prior, x) + (0.0 if what == CENTRE else math.log(x))
            elif prior[LOW] < prior[HIGH]:
                return -math.inf
        total += alphas[part] * math.log(parts[WEIGHT, part]) if len(alphas) else 0.0
    return total


@kernel
def copy_parts(source: np.ndarray, goal: np.ndarray) -> None:
    """Copy in a loop, which compiles much faster than a slice does."""
    for what in range(len(source)):
        for part in range(source.shape[1]):
            goal[what, part] = source[what, part]


@kernel
def _shift(parts: np.ndarray, origin: np.ndarray, goal: np.ndarray, new: np.ndarray) -> None:
    for part in range(parts.shape[1]):
        new[CENTRE, part] = parts[CENTRE, part] + goal[CENTRE, part] - origin[CENTRE, part]
        for what in range(BETWEEN, len(parts)):
            new[what, part] = parts[what, part] * goal[what, part] / origin[what, part]


@kernel
def _swap(rng: Generator, parts: np.ndarray, hyperpriors: np.ndarray, new: np.ndarray) -> None:
    """Exchange the weights of two parts, and the scalars that both learn."""
    n_parts = parts.shape[1]
    first = int(rng.random() * n_parts)
    second = (first + 1 + int(rng.random() * (n_parts - 1))) % n_parts
    copy_parts(parts, new)
    for what in range(len(parts)):
        if what == WEIGHT or (
            _is_learned(hyperpriors, what, first) and _is_learned(hyperpriors, what, second)
        ):
            new[what, first], new[what, second] = parts[what, second], parts[what, first]


@kernel
def _step(rng: Generator, parts: np.ndarray, n_tried: int, new: np.ndarray) -> None:
    """Move about half of the scalars, on a scale between the prior's and the posterior's."""
    size = (1.0 + n_tried) ** (-0.5 * rng.random())
    for part in range(parts.shape[1]):
        for what in range(len(parts)):
            step = size * rng.standard_normal() if rng.random() < 0.5 else 0.0
            if what == CENTRE:
                new[what, part] = parts[what, part] + CENTRE_STEP * step
            else:
                new[what, part] = parts[what, part] * math.exp(LOG_STEP * step)


@kernel
def _settle(
    parts: np.ndarray, hyperpriors: np.ndarray, alphas: np.ndarray, new: np.ndarray
) -> None:
    """Put the known scalars of a proposal back, and make its weights sum to 1."""
    total = 0.0
    for part in range(parts.shape[1]):
        total += new[WEIGHT, part]
    for part in range(parts.shape[1]):
        new[WEIGHT, part] = new[WEIGHT, part] / total if len(alphas) else parts[WEIGHT, part]
        for what in range(WEIGHT):
            if not _is_learned(hyperpriors, what, part):
                new[what, part] = parts[what, part]


@kernel
def _is_learned(hyperpriors: np.ndarray, what: int, part: int) -> bool:
    return hyperpriors[part, what, LOW] < hyperpriors[part, what, HIGH]
