"""Dirichlet transition rows: sparse exact draws, and updates of their hyperparameters.

A row's first entries are the columns seen from its site, in the order of `Tallies.columns`. The
*rest* share one Dirichlet weight, split by stick-breaking until less than rounding is left.
So a draw costs about as much as the data has entries, however many states there are.

Hyperparameters are updated with the rows integrated out. The Dirichlet-multinomial likelihood
becomes prod_j alpha_j^T_j exp(-alpha_j L_j) given auxiliary table counts T and log-beta variables L
(Escobar and West, 1995; Teh et al., 2006), which makes gamma priors conjugate.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from numpy.random import Generator

from mops_ppl.history.counts import Tallies
from mops_ppl.samplers.conjugate.variates import (
    TINY,
    dirichlet,
    gamma,
    kernel,
    minus_log_beta,
    table_count,
)

ROUNDING = 2.0**-53
CONCENTRATION, SPREAD = 0, 1  # places in `Transitions.hyper`


class RowPrior(NamedTuple):
    """Dirichlet(concentration * table), or with `shared` the hierarchy of `tabular_prior`."""

    shared: bool
    dense: bool  # draw every column, so that no entry is exactly 0
    table: np.ndarray  # (row, column), or (1, 1) when all are equal
    hyperprior: tuple[float, float, float, float]
    eta_prime: float


class Transitions(NamedTuple):
    """One draw of all rows. The first three fields are `induction.Rows`."""

    start: np.ndarray
    column: np.ndarray
    probability: np.ndarray
    n_seen: np.ndarray  # (site,): `Tallies.n_seen` when the site was drawn
    alpha: np.ndarray  # (site, 1 + column) if shared: the rest's total, then each seen column's
    hyper: np.ndarray


class Scratch(NamedTuple):
    """Working memory."""

    vectors: np.ndarray  # (4, column + 1)
    slots: np.ndarray  # (2, column) of int64
    seen: np.ndarray  # (site * column, 2): T_j and the part of L_j that is the column's own
    sites: np.ndarray  # (site,): the part of L_j that all columns share


@kernel
def _prior_shape(
    prior: RowPrior, rows: Transitions, site: int, row: int, place: int, column: int
) -> float:
    if prior.shared:
        return rows.alpha[site, 1 + place]
    equal = prior.table.size == 1
    return rows.hyper[CONCENTRATION] * prior.table[0 if equal else row, 0 if equal else column]


@kernel
def _prior_total(prior: RowPrior, rows: Transitions, data: Tallies, site: int, row: int) -> float:
    total = 0.0
    if prior.shared:
        for place in range(1 + data.n_seen[site]):
            total += rows.alpha[site, place]
        return total
    if prior.table.size == 1:
        return rows.hyper[CONCENTRATION] * prior.table[0, 0] * data.columns.shape[1]
    for column in range(prior.table.shape[1]):
        total += prior.table[row, column]
    return rows.hyper[CONCENTRATION] * total


@kernel
def draw_site(
    rng: Generator, prior: RowPrior, data: Tallies, site: int, rows: Transitions, work: Scratch
) -> None:
    """Append a fresh draw of a site's rows, given the hyperparameters in `rows`."""
    n_columns, n_actions = data.columns.shape[1], len(data.transitions) // len(data.n_seen)
    order, n_seen = data.columns[site], data.n_seen[site]
    shapes, weights, split = work.vectors[0], work.vectors[1], work.vectors[2]
    n_rest = n_columns - n_seen
    rows.n_seen[site] = n_seen
    if prior.shared:
        rest, pull = rows.alpha[site, 0], rows.hyper[SPREAD] / n_columns
    else:
        rest, pull = rows.hyper[CONCENTRATION] * prior.table[0, 0] * n_rest, math.inf
    # Both ways are exact. Stick-breaking takes about 36 sticks per unit of concentration.
    dense = prior.dense or n_rest <= 1 + 12 * rest
    if dense and prior.shared and n_rest:
        for place in range(n_rest):
            shapes[place] = pull
        dirichlet(rng, shapes, n_rest, split)
    n_urn = n_drawn = 0
    for row in range(site * n_actions, (site + 1) * n_actions):
        used = np.int64(rows.start[row])
        size = n_columns if dense else n_seen
        for place in range(size):
            if place >= n_seen and prior.shared:
                shapes[place] = rest * split[place - n_seen]
            else:
                shapes[place] = _prior_shape(prior, rows, site, row, place, order[place])
                if place < n_seen:
                    shapes[place] += prior.eta_prime * data.transitions[row, order[place]]
        if dense:
            dirichlet(rng, shapes, size, weights)
        elif n_seen:
            shapes[size] = rest
            dirichlet(rng, shapes, size + 1, weights)
        else:
            weights[0] = 1.0
        for place in range(size):
            if place < n_seen or prior.dense or weights[place] > ROUNDING:
                rows.column[used], rows.probability[used] = order[place], weights[place]
                used += 1
        first, left = used, 0.0 if dense else weights[size]
        while left > ROUNDING:
            # The actions of a site share their base measure. It is integrated out, so their
            # sticks land where a Polya urn sends them.
            level = rng.random() * (n_drawn + pull * n_rest) if n_drawn else math.inf
            if level < n_drawn:
                ball = 0
                while level >= work.vectors[3, ball] and ball < n_urn - 1:
                    level -= work.vectors[3, ball]
                    ball += 1
                column = work.slots[0, ball]
            else:
                column = np.int64(order[n_seen + int(rng.random() * n_rest)])
                ball = 0
                while ball < n_urn and work.slots[0, ball] != column:
                    ball += 1
            if prior.shared:
                if ball == n_urn:
                    work.slots[0, ball], work.vectors[3, ball], n_urn = column, 0.0, n_urn + 1
                work.vectors[3, ball] += 1
                n_drawn += 1
            remainder = left * math.exp(-rng.standard_exponential() / max(rest, TINY))
            slot = work.slots[1, column]
            if not (first <= slot < used and rows.column[slot] == column):
                slot = work.slots[1, column] = used
                rows.column[slot], rows.probability[slot], used = column, 0.0, used + 1
            rows.probability[slot] += left - remainder
            left = remainder
        rows.start[row + 1] = used


@kernel
def copy_site(data: Tallies, site: int, source: Transitions, rows: Transitions) -> None:
    """Append a site's rows as they are in `source`."""
    n_actions = len(data.transitions) // len(data.n_seen)
    rows.n_seen[site] = source.n_seen[site]
    for row in range(site * n_actions, (site + 1) * n_actions):
        used = np.int64(rows.start[row])
        for i in range(source.start[row], source.start[row + 1]):
            rows.column[used], rows.probability[used] = source.column[i], source.probability[i]
            used += 1
        rows.start[row + 1] = used


@kernel
def copy_hyperparameters(prior: RowPrior, source: Transitions, rows: Transitions) -> None:
    """Give `rows` the hyperparameters of `source`."""
    for i in range(len(rows.hyper)):
        rows.hyper[i] = source.hyper[i]
    for site in range(len(source.n_seen) if prior.shared else 0):
        for place in range(1 + source.n_seen[site]):
            rows.alpha[site, place] = source.alpha[site, place]


@numba.njit(cache=True, _nrt=True)  # numba's Poisson sampler allocates
def nudge_site(
    rng: Generator,
    prior: RowPrior,
    data: Tallies,
    site: int,
    stiffness: float,
    rows: Transitions,
    work: Scratch,
) -> None:
    """Take a small reversible step among a site's listed columns, keeping their total."""
    n_actions, order = len(data.transitions) // len(data.n_seen), data.columns[site]
    size = len(order) if prior.dense else data.n_seen[site]
    shapes, weights = work.vectors[0], work.vectors[1]
    for row in range(site * n_actions, (site + 1) * n_actions):
        first, total, mass = np.int64(rows.start[row]), 0.0, 0.0
        for place in range(size):
            shapes[place] = _prior_shape(prior, rows, site, row, place, order[place])
            shapes[place] += prior.eta_prime * data.transitions[row, order[place]]
            total, mass = total + shapes[place], mass + rows.probability[first + place]
        if size > 1 and mass > 0:
            rate = stiffness * gamma(rng, total)
            for place in range(size):
                shapes[place] += rng.poisson(rate * (rows.probability[first + place] / mass))
            dirichlet(rng, shapes, size, weights)
            for place in range(size):
                rows.probability[first + place] = mass * weights[place]


@kernel
def add_transition(
    rng: Generator,
    prior: RowPrior,
    data: Tallies,
    where: tuple[int, int, int],
    earlier: float,
    rows: Transitions,
) -> None:
    """Turn a draw given `earlier` transitions of a row into one given this one too."""
    site, row, column = where
    if prior.eta_prime > 0:
        new = gamma(rng, prior.eta_prime)
        old = gamma(rng, _prior_total(prior, rows, data, site, row) + prior.eta_prime * earlier)
        share = new / (new + old) if new > 0 else 0.0
        for i in range(rows.start[row], rows.start[row + 1]):
            rows.probability[i] *= 1 - share
            if rows.column[i] == column:
                rows.probability[i] += share


@kernel
def _augment(
    rng: Generator,
    prior: RowPrior,
    data: Tallies,
    site: int,
    rows: Transitions,
    work: Scratch,
    first: int,
) -> float:
    """Draw a site's T and L into `work`, from entry `first` on. Return sum_j alpha_j L_j."""
    n_actions, order = len(data.transitions) // len(data.n_seen), data.columns[site]
    work.sites[site] = exposure = 0.0
    for place in range(data.n_seen[site]):
        work.seen[first + place, 0] = work.seen[first + place, 1] = 0.0
    for row in range(site * n_actions, (site + 1) * n_actions):
        if prior.eta_prime * data.rewards[0, row] == 0:
            continue
        total = _prior_total(prior, rows, data, site, row)
        length = minus_log_beta(rng, total, prior.eta_prime * data.rewards[0, row])
        work.sites[site] += length
        exposure += total * length
        for place in range(data.n_seen[site]):
            count = prior.eta_prime * data.transitions[row, order[place]]
            if count == 0:
                continue
            alpha = _prior_shape(prior, rows, site, row, place, order[place])
            whole = int(count + 1e-9)
            fraction = count - whole if count - whole > 1e-9 else 0.0
            if fraction:
                # Tempered counts: Gamma(a + f) / Gamma(a) is a times a beta integral.
                length = minus_log_beta(rng, alpha + fraction, 1 - fraction)
                work.seen[first + place, 0] += 1
                work.seen[first + place, 1] += length
                exposure += alpha * length
            work.seen[first + place, 0] += table_count(rng, alpha, fraction, whole)
    return exposure


@kernel
def _draw_alpha(
    rng: Generator, data: Tallies, site: int, rows: Transitions, work: Scratch, first: int
) -> None:
    n_columns, n_seen = data.columns.shape[1], data.n_seen[site]
    pull = rows.hyper[SPREAD] / n_columns
    rate = rows.hyper[SPREAD] / rows.hyper[CONCENTRATION] + work.sites[site]
    rest = gamma(rng, pull * (n_columns - n_seen)) / rate if n_seen < n_columns else 0.0
    rows.alpha[site, 0] = rest
    for place in range(n_seen):
        weight = gamma(rng, pull + work.seen[first + place, 0])
        rows.alpha[site, 1 + place] = max(weight / (rate + work.seen[first + place, 1]), TINY)


@kernel
def widen_site(
    rng: Generator,
    prior: RowPrior,
    data: Tallies,
    site: int,
    n_before: int,
    rows: Transitions,
    work: Scratch,
) -> None:
    """Fit a site's shared parameters to columns that it has just been seen to reach."""
    if prior.shared:
        for place in range(n_before, data.n_seen[site]):
            rows.alpha[site, 1 + place] = rows.hyper[CONCENTRATION] / (1 + rows.hyper[SPREAD])
        for _ in range(3):
            _augment(rng, prior, data, site, rows, work, 0)
            _draw_alpha(rng, data, site, rows, work, 0)


@kernel
def augment_all(
    rng: Generator, prior: RowPrior, data: Tallies, rows: Transitions, work: Scratch
) -> tuple[float, float]:
    """Draw every site's T and L. Return (sum T, rate): the likelihood is c^T exp(-rate c)."""
    first, exposure, tables = 0, 0.0, 0.0
    for site in range(len(data.n_seen)):
        exposure += _augment(rng, prior, data, site, rows, work, first)
        first += data.n_seen[site]
    for i in range(first):
        tables += work.seen[i, 0]
    return tables, exposure / rows.hyper[CONCENTRATION]


@kernel
def _log_marginal(
    prior: RowPrior, data: Tallies, log_concentration: float, log_spread: float, work: Scratch
) -> float:
    """The log-density of the two top-level parameters given T and L, with alpha integrated out."""
    shape, scale, centre, sd = prior.hyperprior
    spread, log_rate = math.exp(log_spread), log_spread - log_concentration
    rate, pull = math.exp(log_rate), spread / data.columns.shape[1]
    total = -shape * log_concentration - scale * math.exp(-log_concentration)
    total -= 0.5 * ((log_spread - centre) / sd) ** 2
    first, rising = 0, 1.0
    for site in range(len(data.n_seen)):
        if data.n_seen[site] == 0:
            continue
        site_rate = rate + work.sites[site]
        log_site_rate = math.log(site_rate)
        total += spread * (log_rate - log_site_rate)
        for i in range(first, first + data.n_seen[site]):
            tables = work.seen[i, 0]
            total -= tables * log_site_rate
            if work.seen[i, 1] > 0:
                total -= (pull + tables) * math.log1p(work.seen[i, 1] / site_rate)
            for table in range(int(tables)):
                rising *= pull + table
                if not 1e-100 < rising < 1e100:
                    total, rising = total + math.log(rising), 1.0
        first += data.n_seen[site]
    return total + math.log(rising)


@kernel
def update_shared(
    rng: Generator, prior: RowPrior, data: Tallies, rows: Transitions, work: Scratch
) -> None:
    """One reversible update of the default hierarchy, with the rows integrated out."""
    tables, _ = augment_all(rng, prior, data, rows, work)
    x, y = math.log(rows.hyper[CONCENTRATION]), math.log(rows.hyper[SPREAD])
    current = _log_marginal(prior, data, x, y, work)
    for _ in range(4):
        size = (1.5 + 4 * rng.random()) / math.sqrt(4 + tables)
        x_new, y_new = x + size * rng.standard_normal(), y + 1.5 * size * rng.standard_normal()
        proposed = _log_marginal(prior, data, x_new, y_new, work)
        if current - proposed < rng.standard_exponential():
            x, y, current = x_new, y_new, proposed
    rows.hyper[CONCENTRATION], rows.hyper[SPREAD] = math.exp(x), math.exp(y)
    first = 0
    for site in range(len(data.n_seen)):
        _draw_alpha(rng, data, site, rows, work, first)
        first += data.n_seen[site]


@kernel
def log_likelihood(data: Tallies, rows: Transitions) -> float:
    """Return the sum of log P over the stored transitions."""
    n_actions, total = len(data.transitions) // len(data.n_seen), 0.0
    for row in range(len(data.transitions)):
        first = np.int64(rows.start[row])
        for i in range(first, first + data.n_seen[row // n_actions]):
            count = data.transitions[row, rows.column[i]]
            if count:
                total += count * math.log(max(rows.probability[i], 5e-324))
    return total
