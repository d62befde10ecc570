"""Compiled moves for mean rewards under a mixture of normals. `mixture` describes the prior."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from mops_ppl.compiled import jit
from mops_ppl.history.counts import COUNT, MEAN
from mops_ppl.samplers.conjugate.tables.mixture_jumps import (
    BETWEEN,
    CENTRE,
    WEIGHT,
    WIDTH,
    copy_parts,
    jump,
    log_density,
)
from mops_ppl.samplers.conjugate.tables.slice import HIGH, LOW, VARIANCE, put_term, slice_step
from mops_ppl.samplers.conjugate.variates import dirichlet, kernel

JUMPS = 3  # Metropolis attempts in each sweep
# The posterior of the parts can have separate modes. Scouts are short chains that find them.
SCOUTS, SCOUT_SWEEPS, SCOUT_SHARE = 6, 20, 0.005
NARROWEST, WIDEST = 1e-3, 0.3  # where a scout's first part may start


@jit
def move_numbers(rng_box: Any, numbers: np.ndarray, share: float, stiffness: float) -> np.ndarray:
    """Move uniform and normal numbers, of shape (2, row), reversibly for their own law."""
    rng, new, kept = rng_box.item, numbers.copy(), stiffness / (1 + stiffness)
    sure, spread = int(rng.random() * numbers.shape[1]), math.sqrt(1 - kept**2)
    for row in range(numbers.shape[1]):
        if share == 1 or row == sure or rng.random() < share:
            new[1, row] = kept * numbers[1, row] + spread * rng.standard_normal()
            if kept == 0 or rng.random() > kept:
                new[0, row] = rng.random()
    return new


@kernel
def _choose(
    parts: np.ndarray, levels: np.ndarray, mean: float, error: float, level: float, odds: np.ndarray
) -> int:
    """Choose a part given a sample mean with the variance `error`, which is 0 for no data."""
    total, least = 0.0, math.inf
    for part in range(len(odds)):
        variance = parts[WIDTH, part] ** 2 + error
        odds[part] = 0.5 * (mean - levels[part]) ** 2 / variance if error else 0.0
        least = min(least, odds[part])
    for part in range(len(odds)):
        weight, misfit = parts[WEIGHT, part], odds[part] - least
        if error:
            weight *= 1.0 if misfit == 0 else math.exp(-misfit) if misfit < 700 else 0.0
            weight /= math.sqrt(parts[WIDTH, part] ** 2 + error)
        total = odds[part] = total + weight
    chosen = 0
    while chosen < len(odds) - 1 and level * total >= odds[chosen]:
        chosen += 1
    return chosen


@kernel
def _standardised(
    pairs: np.ndarray, eta: np.ndarray, middle: float, unit: float, row: int
) -> tuple[float, float]:
    """Return a row's sample mean and its variance, which is 0 where the data says nothing."""
    precision = 2 * eta[row] * pairs[COUNT, row] * unit**2
    return (pairs[MEAN, row] - middle) / unit, 1 / precision if precision else 0.0


@jit(error_model="numpy")
def mean_rewards(
    counts: Any,
    eta: np.ndarray,
    middle: float,
    unit: float,
    parts: np.ndarray,
    levels: np.ndarray,
    numbers: np.ndarray,
) -> np.ndarray:
    """Turn each row's two numbers into a draw from its posterior, in the rewards' units."""
    pairs, means, odds = counts.item.pairs, np.empty(len(eta)), np.empty(parts.shape[1])
    n_actions = len(eta) // len(levels)
    for site in range(len(levels)):
        own = levels[site]
        for row in range(site * n_actions, (site + 1) * n_actions):
            mean, error = _standardised(pairs, eta, middle, unit, row)
            part = _choose(parts, own, mean, error, numbers[0, row], odds)
            centre, width = own[part], parts[WIDTH, part]
            if error:
                trust = width**2 / (width**2 + error)
                centre, width = centre + trust * (mean - centre), math.sqrt(trust * error)
            means[row] = middle + unit * (centre + width * numbers[1, row])
    return means


@jit(error_model="numpy")
def move_parts(
    rng_box: Any,
    counts: Any,
    eta: np.ndarray,
    middle: float,
    unit: float,
    old_parts: np.ndarray,
    old_levels: np.ndarray,
    starts: np.ndarray,
    hyperpriors: np.ndarray,
    alphas: np.ndarray,
    sweeps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Move the parts and the levels, by way of assigning the tried pairs to parts.

    `starts` holds the parts before any data, and `alphas` is empty for known weights. With 0
    `sweeps`, start again from the best of some scouts.
    """
    rng, pairs, parts = rng_box.item, counts.item.pairs, old_parts.copy()
    (n_sites, n_parts), used = old_levels.shape, 0
    tried, odds = np.empty((len(eta), 4)), np.empty(n_parts)
    for row in range(len(eta)):
        mean, error = _standardised(pairs, eta, middle, unit, row)
        if error:
            site = row // (len(eta) // n_sites)
            part = _choose(parts, old_levels[site], mean, error, rng.random(), odds)
            used = put_term(tried, used, error, mean, site, part)
    tried, terms, by_site = tried[:used], np.empty((used, 4)), np.empty((n_sites, 4))
    if used and not sweeps:
        scouts, densities = _scout(rng, tried, hyperpriors, alphas, starts)
        parts = scouts[np.argmax(densities)].copy()
        log_density(rng, tried, parts, hyperpriors, alphas)
    for _ in range(sweeps):
        if used and rng.random() < SCOUT_SHARE:
            scouts, _ = _scout(rng, tried, hyperpriors, alphas, starts)
            jump(rng, tried, parts, hyperpriors, alphas, scouts, SCOUTS * SCOUTS)
        else:
            _sweep(rng, tried, parts, hyperpriors, alphas)
    levels = np.empty((n_sites, n_parts))
    for part in range(n_parts):
        centre, between = parts[CENTRE, part], parts[BETWEEN, part]
        for site in range(n_sites):
            levels[site, part] = centre + (between * rng.standard_normal() if between else 0.0)
        own = terms[: _members(tried, part, centre, terms) if between else 0]
        for i in range(_pool_sites(own, parts[WIDTH, part], by_site)):
            trust, site = between**2 / (between**2 + by_site[i, 0]), int(by_site[i, 2])
            scattered = math.sqrt(1 - trust) * (levels[site, part] - centre)
            levels[site, part] = centre + trust * by_site[i, 1] + scattered
    return parts, levels


@jit(error_model="numpy")
def _sweep(
    rng: Generator,
    tried: np.ndarray,
    parts: np.ndarray,
    hyperpriors: np.ndarray,
    alphas: np.ndarray,
) -> None:
    """Move the assignments, the parts, and both at once. A random direction makes it reversible."""
    n_parts, backwards = parts.shape[1], rng.random() < 0.5
    terms, by_site, odds = np.empty(tried.shape), np.empty(tried.shape), np.empty(n_parts)
    for turn in range(3):
        if turn == 2 * backwards:
            _reassign(rng, tried, parts, odds, backwards)
        elif turn == 1:
            for part in range(n_parts):
                own = terms[: _members(tried, part, parts[CENTRE, part], terms)]
                _move_scalars(rng, hyperpriors[part], own, by_site, parts[:, part])
                odds[part] = alphas[part] + len(own) if len(alphas) else 0.0
            if len(alphas):
                dirichlet(rng, odds, n_parts, parts[WEIGHT])
        else:
            jump(rng, tried, parts, hyperpriors, alphas, np.empty((0, 4, n_parts)), JUMPS)


@jit(error_model="numpy")
def _scout(
    rng: Generator,
    tried: np.ndarray,
    hyperpriors: np.ndarray,
    alphas: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return where short chains end, and the log-density there. None depends on the chain's state.

    Among exact rewards a part can grow but hardly shrink, so each starts its first part at some
    pair's mean, from narrow to wide.
    """
    scouts, densities, own = np.empty((SCOUTS, *starts.shape)), np.empty(SCOUTS), tried.copy()
    for number in range(SCOUTS):
        parts, width = scouts[number], NARROWEST * (WIDEST / NARROWEST) ** (number / (SCOUTS - 1))
        copy_parts(starts, parts)
        for what, x in enumerate((own[int(rng.random() * len(own)), 1], width, width)):
            if hyperpriors[0, what, LOW] < x < hyperpriors[0, what, HIGH]:
                parts[what, 0] = x
        log_density(rng, own, parts, hyperpriors, alphas)
        for _ in range(SCOUT_SWEEPS):
            _sweep(rng, own, parts, hyperpriors, alphas)
        densities[number] = log_density(rng, own, parts, hyperpriors, alphas)
    return scouts, densities


@jit(_nrt=False, error_model="numpy")
def _reassign(
    rng: Generator, tried: np.ndarray, parts: np.ndarray, odds: np.ndarray, backwards: bool
) -> None:
    """Draw each pair's part given the others', with the levels integrated out.

    Given its level, an exact reward could never leave a part.
    """
    for turn in range(len(tried)):
        i = first = len(tried) - 1 - turn if backwards else turn
        while first > 0 and tried[first - 1, 2] == tried[i, 2]:
            first -= 1
        best, winner = -math.inf, 0
        for part in range(len(odds)):
            level, doubt, j = parts[CENTRE, part], parts[BETWEEN, part] ** 2, first
            while doubt and j < len(tried) and tried[j, 2] == tried[i, 2]:
                if j != i and tried[j, 3] == part:
                    noise = tried[j, 0] + parts[WIDTH, part] ** 2
                    trust = doubt / (doubt + noise)
                    level, doubt = level + trust * (tried[j, 1] - level), trust * noise
                j += 1
            variance = doubt + parts[WIDTH, part] ** 2 + tried[i, 0]
            # The largest of these is a draw, by the exponential race.
            height = parts[WEIGHT, part] / (math.sqrt(variance) * rng.standard_exponential())
            score = math.log(height) - 0.5 * (tried[i, 1] - level) ** 2 / variance
            if score > best:
                best, winner = score, part
        tried[i, 3] = winner


@kernel
def _members(tried: np.ndarray, part: int, centre: float, terms: np.ndarray) -> int:
    """Write a `VARIANCE` term for each pair of a part, and return how many there are."""
    used = 0
    for i in range(len(tried)):
        if tried[i, 3] == part:
            used = put_term(terms, used, tried[i, 0], tried[i, 1] - centre, tried[i, 2], 0.0)
    return used


@jit(_nrt=False, error_model="numpy")
def _move_scalars(
    rng: Generator,
    hyperpriors: np.ndarray,
    terms: np.ndarray,
    by_site: np.ndarray,
    part: np.ndarray,
) -> None:
    """Move a part's centre and sds, with its levels and rewards integrated out."""
    backwards, origin = rng.random() < 0.5, part[CENTRE]
    for turn in range(3):
        what = 2 - turn if backwards else turn
        if hyperpriors[what, LOW] == hyperpriors[what, HIGH]:
            continue
        for i in range(len(terms)):
            terms[i, 1], terms[i, 3] = terms[i, 1] + origin - part[CENTRE], part[BETWEEN] ** 2
        used, origin, linear, square = terms, part[CENTRE], 0.0, 0.0
        if what != WIDTH:
            used = by_site[: _pool_sites(terms, part[WIDTH], by_site)]
        if what == CENTRE:
            for i in range(len(used)):
                precision = 1 / (used[i, 0] + part[BETWEEN] ** 2)
                linear += (used[i, 1] + origin) * precision
                square -= precision / 2
            used = used[:0]
        part[what] = slice_step(rng, hyperpriors[what], part[what], VARIANCE, used, linear, square)


@kernel
def _pool_sites(terms: np.ndarray, width: float, by_site: np.ndarray) -> int:
    """Write one term for each site: its pairs' weighted mean, and that mean's variance."""
    used, precision, total = 0, 0.0, 0.0
    for i in range(len(terms)):
        weight = 1 / (terms[i, 0] + width**2)
        precision, total = precision + weight, total + weight * terms[i, 1]
        if i == len(terms) - 1 or terms[i + 1, 2] != terms[i, 2]:
            used = put_term(by_site, used, 1 / precision, total / precision, terms[i, 2], 0.0)
            precision = total = 0.0
    return used
