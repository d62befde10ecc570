"""Updates of the Dirichlet parameters behind the transition rows, with the rows integrated out.

The Dirichlet-multinomial likelihood becomes prod_j alpha_j^T_j exp(-alpha_j L_j) given auxiliary
table counts T and log-beta variables L (Escobar and West, 1995; Teh et al., 2006), which makes
gamma priors conjugate. T and L pin the size of alpha even where the data says little about it, so
the default hierarchy also takes Metropolis steps in that size, on the likelihood itself.
"""

import math

from numpy.random import Generator

from mops_ppl.history.counts import Tallies
from mops_ppl.samplers.conjugate.transitions import (
    CONCENTRATION,
    SPREAD,
    RowPrior,
    Scratch,
    Transitions,
    prior_shape,
    prior_total,
)
from mops_ppl.samplers.conjugate.variates import TINY, gamma, kernel, minus_log_beta, table_count

SMALLEST = 1e-200  # a size of alpha whose shares still stay clear of underflow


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
        total = prior_total(prior, rows, data, site, row)
        length = minus_log_beta(rng, total, prior.eta_prime * data.rewards[0, row])
        work.sites[site] += length
        exposure += total * length
        for place in range(data.n_seen[site]):
            count = prior.eta_prime * data.transitions[row, order[place]]
            if count == 0:
                continue
            alpha = prior_shape(prior, rows, site, row, place, order[place])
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
def _log_hyperprior(prior: RowPrior, log_concentration: float, log_spread: float) -> float:
    shape, scale, least, extra, sd = prior.hyperprior
    inverse = math.exp(-log_concentration)
    gap = (log_spread - math.log(least + extra * inverse)) / sd
    return -shape * log_concentration - scale * inverse - 0.5 * gap * gap


@kernel
def _log_marginal(
    prior: RowPrior, data: Tallies, log_concentration: float, log_spread: float, work: Scratch
) -> float:
    """The log-density of the two top-level parameters given T and L, with alpha integrated out."""
    spread, log_rate = math.exp(log_spread), log_spread - log_concentration
    rate, pull = math.exp(log_rate), spread / data.columns.shape[1]
    total = _log_hyperprior(prior, log_concentration, log_spread)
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
def _update_augmented(
    rng: Generator, prior: RowPrior, data: Tallies, rows: Transitions, work: Scratch
) -> None:
    """Draw T and L, move the two top-level parameters given them, and redraw alpha."""
    tables, _ = augment_all(rng, prior, data, rows, work)
    x, y = math.log(rows.hyper[CONCENTRATION]), math.log(rows.hyper[SPREAD])
    current = _log_marginal(prior, data, x, y, work)
    for _ in range(4):
        size = (1.5 + 4 * rng.random()) / math.sqrt(4 + tables)
        x_new = x + size * rng.standard_normal()
        y_new = y + min(1.5 * size, prior.hyperprior[-1]) * rng.standard_normal()
        proposed = _log_marginal(prior, data, x_new, y_new, work)
        if current - proposed < rng.standard_exponential():
            x, y, current = x_new, y_new, proposed
    rows.hyper[CONCENTRATION], rows.hyper[SPREAD] = math.exp(x), math.exp(y)
    first = 0
    for site in range(len(data.n_seen)):
        _draw_alpha(rng, data, site, rows, work, first)
        first += data.n_seen[site]


@kernel
def _site_likelihood(
    prior: RowPrior, data: Tallies, site: int, rows: Transitions, factor: float
) -> float:
    """The Dirichlet-multinomial log-likelihood of a site's counts, at `factor` times its alpha."""
    n_actions, order = len(data.transitions) // len(data.n_seen), data.columns[site]
    total, fit = factor * prior_total(prior, rows, data, site, 0), 0.0
    for row in range(site * n_actions, (site + 1) * n_actions):
        seen = prior.eta_prime * data.rewards[0, row]
        if seen == 0 or (seen == 1 and prior.eta_prime == 1):
            continue  # one draw says nothing about the size of alpha
        fit += math.lgamma(total) - math.lgamma(total + seen)
        for place in range(data.n_seen[site]):
            count = prior.eta_prime * data.transitions[row, order[place]]
            if count:
                alpha = factor * rows.alpha[site, 1 + place]
                fit += math.lgamma(alpha + count) - math.lgamma(alpha)
    return fit


@kernel
def _scale_site(data: Tallies, site: int, rows: Transitions, factor: float) -> None:
    for place in range(1 + data.n_seen[site]):
        rows.alpha[site, place] *= factor


@kernel
def _rescale_all(rng: Generator, prior: RowPrior, data: Tallies, rows: Transitions) -> None:
    """Scale the concentration and every alpha together, which leaves alpha's prior as it is."""
    x, y = math.log(rows.hyper[CONCENTRATION]), math.log(rows.hyper[SPREAD])
    step = rng.standard_normal() * len(data.transitions) ** (-0.6 * rng.random())
    factor = math.exp(step)
    gain = _log_hyperprior(prior, x + step, y) - _log_hyperprior(prior, x, y)
    for site in range(len(data.n_seen)):
        gain += _site_likelihood(prior, data, site, rows, factor)
        gain -= _site_likelihood(prior, data, site, rows, 1.0)
    if -gain < rng.standard_exponential():
        rows.hyper[CONCENTRATION] *= factor
        for site in range(len(data.n_seen)):
            _scale_site(data, site, rows, factor)


@kernel
def _rescale_each(rng: Generator, prior: RowPrior, data: Tallies, rows: Transitions) -> None:
    """Offer each visited site's alpha a new size."""
    spread = rows.hyper[SPREAD]
    rate = spread / rows.hyper[CONCENTRATION]
    for site in range(len(data.n_seen)):
        if data.n_seen[site] == 0:
            continue
        size = rate * prior_total(prior, rows, data, site, 0)
        if rng.random() < 0.5:
            # Where the data allows any small size, the prior's spans many powers of ten.
            factor, gain = max(gamma(rng, spread), SMALLEST) / size, 0.0
        else:
            step = 2.5 * rng.standard_normal() / math.sqrt(data.n_seen[site])
            factor = math.exp(step)
            gain = spread * step - size * (factor - 1)
        gain += _site_likelihood(prior, data, site, rows, factor)
        gain -= _site_likelihood(prior, data, site, rows, 1.0)
        if -gain < rng.standard_exponential():
            _scale_site(data, site, rows, factor)


@kernel
def update_shared(
    rng: Generator, prior: RowPrior, data: Tallies, rows: Transitions, work: Scratch
) -> None:
    """One update of the default hierarchy. Its three parts run either way, so it is reversible."""
    backward = rng.random() < 0.5
    for turn in range(3):
        part = 2 - turn if backward else turn
        if part == 0:
            _rescale_all(rng, prior, data, rows)
        elif part == 1:
            _update_augmented(rng, prior, data, rows, work)
        else:
            _rescale_each(rng, prior, data, rows)
