"""Move the hyperparameters of a Dirichlet prior on `P`, with the rows integrated out."""

import math

import numpy as np
from numpy.random import Generator

from mops_ppl.compiled import jit
from mops_ppl.history.counts import COLUMN, COUNT, NEXT, Tallies
from mops_ppl.samplers.conjugate.tables.sites import (
    RowDraw,
    RowPrior,
    combine,
    draw_tables,
    gather,
    new_slots,
    release,
    rows_of,
)
from mops_ppl.samplers.conjugate.tables.slice import (
    HIGH,
    LOW,
    RISING,
    put_term,
    scale_step,
    slice_step,
)

COMMON_COUNTS = 128
# A remainder below this is lost in rounding, so only the fact that it is below is used.
LEAST_REMAINDER = 1e-9


@jit(error_model="numpy")
def move_concentration(
    rng: Generator,
    prior: RowPrior,
    tallies: Tallies,
    eta_prime: float,
    old: RowDraw,
    tables: np.ndarray,
) -> float:
    """Move the concentration of a prior with two levels.

    It is conditioned on the auxiliary counts `tables` if there are any, and else on the shared
    distributions.
    """
    terms = np.empty((len(old.visits) + len(tallies.first) + COMMON_COUNTS + 1, 4))
    used, singles, rows_with = 0, 0.0, np.zeros(COMMON_COUNTS)
    for cell in range(len(old.visits)):
        if len(tables):
            singles += tables[cell]
        elif eta_prime * old.visits[cell] == 1:
            singles += 1
        else:
            used = put_term(terms, used, 0.0, old.share[cell], eta_prime * old.visits[cell], 1.0)
    used = put_term(terms, used, 0.0, 1.0, 1.0, singles)
    for row in range(len(tallies.first)):
        count = tallies.pairs[COUNT, row]
        if count < COMMON_COUNTS:
            rows_with[int(count)] += 1
        else:
            used = put_term(terms, used, 0.0, 1.0, eta_prime * count, -1.0)
    for common in range(1, COMMON_COUNTS):
        if rows_with[common]:
            used = put_term(terms, used, 0.0, 1.0, eta_prime * common, -rows_with[common])
    return slice_step(rng, prior.hyperpriors[-1], old.hyper[-1], RISING, terms[:used], 0.0, 0.0)


@jit(error_model="numpy")
def move_coefficients(
    rng: Generator,
    prior: RowPrior,
    tallies: Tallies,
    eta_prime: float,
    old: RowDraw,
    hyper: np.ndarray,
) -> np.ndarray:
    """Move the coefficients in `hyper`, and return any auxiliary counts that were drawn.

    With two levels the shared distributions are integrated out given such counts, and must be
    drawn anew from them. Under tempering they cannot be, and must be held.
    """
    held = prior.shared and eta_prime != math.floor(eta_prime)
    values, n_tables = np.empty(len(old.visits)), prior.uniform.shape[1]
    for cell in range(len(values)):
        values[cell] = old.share[cell] if held else eta_prime * old.visits[cell]
        if prior.shared and not held:
            values[cell] = draw_tables(rng, hyper[-1] * old.share[cell], values[cell])
    weights, served, sizes = _list_seen(prior, tallies, values, held)
    terms, backwards = np.empty((len(weights) + len(sizes) + 1, 4)), rng.random() < 0.5
    hyperpriors, others, slopes = prior.hyperpriors, np.empty(n_tables), np.empty(n_tables)
    learned = np.flatnonzero(hyperpriors[:n_tables, LOW] < hyperpriors[:n_tables, HIGH])
    # The data can fix the coefficients' ratios far better than their sum, so they also move as one.
    n_turns = len(learned) + (len(learned) > 1)
    for turn in range(n_turns):
        place = n_turns - 1 - turn if backwards else turn
        moving = learned[place : place + 1] if place < len(learned) else learned
        for k in range(n_tables):
            others[k], slopes[k] = hyper[k], 0.0
        for k in moving:
            others[k], slopes[k] = 0.0, hyper[k]
        used, linear = _factor_terms(weights, served, sizes, others, slopes, held, terms)
        scale_step(rng, hyperpriors, hyper, moving, terms[:used], linear)
    return values


@jit(error_model="numpy")
def _list_seen(
    prior: RowPrior, tallies: Tallies, values: np.ndarray, held: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each site with data, list its seen slots and then its whole.

    Return their entries in each table, their cells' `values` (summed unless `held`), and how many
    slots each site has.
    """
    n_sites, n_tables = prior.uniform.shape
    weights = np.empty((len(values) + n_sites, n_tables))
    served, sizes = np.zeros(len(weights)), np.zeros(n_sites, np.int64)
    slots, hyper, at = new_slots(prior.n_columns, 0), np.zeros(n_tables), 0
    for site in range(n_sites):
        first, last = rows_of(prior, tallies, site)
        seen, used, _ = gather(prior, tallies, hyper, site, slots)
        for k in range(n_tables if seen else 0):
            uniform = whole = prior.uniform[site, k]
            whole *= prior.n_columns
            for slot in range(seen):
                weights[at + slot, k] = uniform
            for entry in range(prior.start[site], prior.start[site + 1]):
                whole += prior.weights[entry, k] - uniform
                slot = slots.place[prior.column[entry]]
                if slot < seen:
                    weights[at + slot, k] = prior.weights[entry, k]
            weights[at + seen, k] = whole
        for row in range(first, last):
            cell = tallies.first[row]
            while cell >= 0:
                slot = at + slots.place[tallies.links[cell, COLUMN]]
                served[slot] = values[cell] + (0.0 if held else served[slot])
                cell = tallies.links[cell, NEXT]
        release(slots, used)
        sizes[site], at = seen, at + seen + (seen > 0)
    return weights, served, sizes


@jit(_nrt=False, error_model="numpy")
def _factor_terms(
    weights: np.ndarray,
    served: np.ndarray,
    sizes: np.ndarray,
    fixed: np.ndarray,
    scaled: np.ndarray,
    held: bool,
    terms: np.ndarray,
) -> tuple[int, float]:
    """Write the likelihood of x, for the coefficients `fixed` + x `scaled`.

    It is Dirichlet-multinomial or, for `held` shares, Dirichlet.
    """
    used, linear, at, singles = 0, 0.0, 0, 0.0
    for size in sizes:
        if size == 0:
            continue
        whole, total = at + size, 0.0
        others, slope = combine(weights, whole, fixed), combine(weights, whole, scaled)
        rest_others, rest_slope = others, slope
        for slot in range(at, whole):
            own, own_slope = combine(weights, slot, fixed), combine(weights, slot, scaled)
            total += served[slot]
            rest_others, rest_slope = rest_others - own, rest_slope - own_slope
            if own_slope and not (held or own) and served[slot] == 1:
                singles += 1  # each is a factor x, and most are such
            elif own_slope:
                used = put_term(
                    terms, used, own, own_slope, math.nan if held else served[slot], 1.0
                )
                linear += own_slope * math.log(max(served[slot], 1e-300)) if held else 0.0
        if slope:
            used = put_term(terms, used, others, slope, math.nan if held else total, -1.0)
        if held and rest_slope > 1e-9 * slope:
            below = 1 - total < LEAST_REMAINDER
            used = put_term(terms, used, max(rest_others, 0.0) + below, rest_slope, math.nan, 1.0)
            linear += rest_slope * math.log(max(1 - total, LEAST_REMAINDER))
        at = whole + 1
    return put_term(terms, used, 0.0, 1.0, 1.0, singles), linear
