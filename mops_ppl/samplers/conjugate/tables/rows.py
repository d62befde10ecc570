"""Draw sparse Dirichlet rows, in time that follows the entries drawn. `sites` has the terms."""

import math

import numpy as np
from numpy.random import Generator

from mops_ppl.compiled import jit
from mops_ppl.history.counts import COLUMN, COUNT, NEXT, ROW, Tallies
from mops_ppl.samplers.conjugate.tables.sites import (
    RowDraw,
    RowPrior,
    Slots,
    add_slot,
    draw_tables,
    fraction,
    gather,
    new_slots,
    release,
    rows_of,
)
from mops_ppl.samplers.conjugate.variates import TINY, dirichlet, gamma, kernel

# What happens at a site. NUDGE is a small step. ABSORB adds new counts to the old rows. DRAW
# makes new rows, and RENEW first moves the distribution that they share.
COPY, NUDGE, ABSORB, DRAW, RENEW = range(5)
# Stick breaking ends with a stick that takes all that is left once that is below this. It keeps
# each entry's mean, and adds less than its square to a row's variance.
LAST_STICK = 1e-3


@jit(error_model="numpy")
def redraw(
    rng: Generator,
    prior: RowPrior,
    tallies: Tallies,
    allowed: np.ndarray,
    eta_prime: float,
    old: RowDraw,
    hyper: np.ndarray,
    tables: np.ndarray,
    plan: np.ndarray,
    kept: float,
) -> RowDraw:
    """Return a new draw.

    Parameters
    ----------
    allowed : ndarray of bool, shape (state * action,)
        The rows of other pairs mean nothing, and get one entry.
    hyper : ndarray
        The new draw's.
    tables : ndarray, shape (cell,)
        The auxiliary counts for RENEW, or empty to have them drawn here.
    plan : ndarray of int, shape (site,)
        What happens at each site.
    kept : float
        The correlation that NUDGE leaves.
    """
    n_cells, site_rows = tallies.n_cells[0], len(tallies.first) // len(plan)
    # A row breaks a Poisson number of sticks, with a mean below the number of columns.
    room = site_rows * prior.n_columns
    slots = new_slots(prior.n_columns, 2 * room + 100)
    size = len(old.column) + len(old.column) // 4 + room
    new = RowDraw(
        np.zeros(len(tallies.first) + 1, np.uint32),
        np.empty(size, np.uint32),
        np.empty(size),
        hyper,
        np.zeros(n_cells),
        np.empty(n_cells),
    )
    for cell in range(n_cells):
        new.visits[cell] = tallies.cells[cell, COUNT]
        new.share[cell] = old.share[cell] if cell < len(old.share) else 1 / hyper[-1]
    site = 0
    while True:
        site = _fill(
            rng, prior, tallies, allowed, eta_prime, old, new, tables, plan, kept, slots, site
        )
        used = new.start[rows_of(prior, tallies, site)[0]]
        if site == len(plan):
            return RowDraw(new.start, new.column[:used], new.probability[:used], *new[3:])
        column, probability = (
            np.empty(2 * len(new.column), np.uint32),
            np.empty(2 * len(new.column)),
        )
        for entry in range(used):
            column[entry], probability[entry] = new.column[entry], new.probability[entry]
        new = RowDraw(new.start, column, probability, *new[3:])


@jit(_nrt=False, error_model="numpy")
def _fill(
    rng: Generator,
    prior: RowPrior,
    tallies: Tallies,
    allowed: np.ndarray,
    eta_prime: float,
    old: RowDraw,
    new: RowDraw,
    tables: np.ndarray,
    plan: np.ndarray,
    kept: float,
    slots: Slots,
    begin: int,
) -> int:
    """Write the sites from `begin` on, until one might not fit. Return where it stopped."""
    for site in range(begin, len(plan)):
        first, last = rows_of(prior, tallies, site)
        if new.start[first] + (last - first) * prior.n_columns > len(new.column):
            return site
        if plan[site] < DRAW:
            _copy(old, new, first, last)
            if plan[site] == COPY:
                continue
        seen, used, uniform = gather(prior, tallies, new.hyper, site, slots)
        rest = uniform * (prior.n_columns - used)
        if plan[site] < DRAW:
            total = rest
            for slot in range(used):
                total += slots.weight[slot]
            total = new.hyper[-1] if prior.shared else total
            for row in range(first, last):
                _adjust(rng, tallies, eta_prime, old, new, row, total, plan[site], kept, slots)
        else:
            for slot in range(used):
                slots.alpha[slot] = slots.weight[slot]
            slots.alpha[used] = slots.weight[used] = rest
            if prior.shared:
                moved = plan[site] == RENEW and _renew(
                    rng, tallies, eta_prime, old, new, tables, first, last, used, slots
                )
                if not moved:
                    _hold(rng, new, seen, used, slots)
            used = _draw_rows(
                rng, prior, tallies, allowed, eta_prime, new, first, last, used, slots
            )
        release(slots, used)
    return len(plan)


@kernel
def _copy(old: RowDraw, new: RowDraw, first: int, last: int) -> None:
    shift = np.int64(new.start[first]) - np.int64(old.start[first])
    for row in range(first, last):
        new.start[row + 1] = old.start[row + 1] + shift
    for entry in range(np.int64(old.start[first]), np.int64(old.start[last])):
        new.column[entry + shift] = old.column[entry]
        new.probability[entry + shift] = old.probability[entry]


@jit(_nrt=False, error_model="numpy")
def _adjust(
    rng: Generator,
    tallies: Tallies,
    eta_prime: float,
    old: RowDraw,
    new: RowDraw,
    row: int,
    total: float,
    what: int,
    kept: float,
    slots: Slots,
) -> None:
    """Nudge a row's seen entries among themselves, or add its new counts.

    A Dirichlet is gamma variables over their sum, which is independent of it. So draw a sum, move
    the gamma variables one by one, and divide again.
    """
    gained, cell = 0.0, tallies.first[row]
    seen_shape = 0.0
    while cell >= 0:
        gained += new.visits[cell] - old.visits[cell]
        total += eta_prime * old.visits[cell]
        seen_shape += new.hyper[-1] * new.share[cell] + eta_prime * new.visits[cell]
        slots.cell[slots.place[tallies.links[cell, COLUMN]]] = cell
        cell = tallies.links[cell, NEXT]
    if eta_prime == 0 or (gained if what == ABSORB else seen_shape) == 0:
        return
    entries, before, after = range(new.start[row], new.start[row + 1]), 0.0, 0.0
    for entry in entries:
        before += new.probability[entry] * (_cell(tallies, new, row, entry, slots) >= 0)
    scale = max(gamma(rng, total) if what == ABSORB else gamma(rng, seen_shape) / before, TINY)
    for entry in entries:
        weight, cell = new.probability[entry] * scale, _cell(tallies, new, row, entry, slots)
        if what == ABSORB:
            if cell >= 0 and new.visits[cell] > old.visits[cell]:
                weight += gamma(rng, eta_prime * (new.visits[cell] - old.visits[cell]))
        elif cell < 0:
            continue
        else:
            shape = new.hyper[-1] * new.share[cell] + eta_prime * new.visits[cell]
            slots.shapes[0], slots.shapes[1] = kept * shape, (1 - kept) * shape
            dirichlet(rng, slots.shapes, 2, slots.mass)
            weight = weight * slots.mass[0] + gamma(rng, (1 - kept) * shape)
        new.probability[entry] = max(weight, 1e-300)
        after += new.probability[entry]
    for entry in entries:
        if what == ABSORB:
            new.probability[entry] /= after
        elif _cell(tallies, new, row, entry, slots) >= 0:
            new.probability[entry] *= before / after


@kernel
def _cell(tallies: Tallies, new: RowDraw, row: int, entry: int, slots: Slots) -> int:
    """Return an entry's cell, or -1. The row's cells must have been written to their slots."""
    slot = slots.place[new.column[entry]]
    cell = slots.cell[slot] if slot >= 0 else -1
    if not 0 <= cell < len(new.visits):
        return -1
    own = tallies.links[cell, ROW] == row and tallies.links[cell, COLUMN] == new.column[entry]
    return cell if own else -1


@jit(_nrt=False, error_model="numpy")
def _renew(
    rng: Generator,
    tallies: Tallies,
    eta_prime: float,
    old: RowDraw,
    new: RowDraw,
    tables: np.ndarray,
    first: int,
    last: int,
    used: int,
    slots: Slots,
) -> bool:
    """Draw the shared distribution given auxiliary counts. Tempered counts may reject it."""
    concentration = new.hyper[-1]
    for slot in range(used + 1):
        slots.shapes[slot] = slots.weight[slot]
    for row in range(first, last):
        cell = tallies.first[row]
        while cell >= 0:
            alpha, count = concentration * new.share[cell], eta_prime * new.visits[cell]
            served = tables[cell] if len(tables) else draw_tables(rng, alpha, count)
            slots.shapes[slots.place[tallies.links[cell, COLUMN]]] += served
            cell = tallies.links[cell, NEXT]
    dirichlet(rng, slots.shapes, used + 1, slots.alpha)
    for slot in range(used + 1):
        slots.alpha[slot] *= concentration
    if eta_prime == math.floor(eta_prime):
        return True
    gain, is_new = 0.0, False
    for row in range(first, last):
        cell = tallies.first[row]
        while cell >= 0:
            part, before = fraction(eta_prime * new.visits[cell]), concentration * new.share[cell]
            after = slots.alpha[slots.place[tallies.links[cell, COLUMN]]]
            gain += math.lgamma(after + part) - math.lgamma(after + 1)
            gain -= math.lgamma(before + part) - math.lgamma(before + 1)
            is_new |= cell >= len(old.share)
            cell = tallies.links[cell, NEXT]
    return is_new or -gain < rng.standard_exponential()


@kernel
def _hold(rng: Generator, new: RowDraw, seen: int, used: int, slots: Slots) -> None:
    """Keep the shared distribution where it was seen, and split the remainder anew."""
    remainder = 1.0
    for slot in range(seen):
        slots.alpha[slot] = new.hyper[-1] * new.share[slots.cell[slot]]
        remainder -= new.share[slots.cell[slot]]
    if used == seen and slots.weight[used] == 0:
        slots.alpha[used] = 0.0
        return
    dirichlet(rng, slots.weight[seen:], used + 1 - seen, slots.alpha[seen:])
    for slot in range(seen, used + 1):
        slots.alpha[slot] *= new.hyper[-1] * max(remainder, 0.0)


@kernel
def _unlisted(rng: Generator, n_columns: int, listed: int, slots: Slots) -> int:
    """Choose uniformly among the columns outside the first `listed` slots."""
    while True:
        column = int(rng.random() * n_columns)
        if not 0 <= slots.place[column] < listed:
            return column


@jit(_nrt=False, error_model="numpy")
def _list_all(rng: Generator, prior: RowPrior, used: int, slots: Slots) -> int:
    """Give slots to the unlisted columns that have any mass. Return how many are then in use."""
    listed, mass, rest = used, slots.alpha[used], slots.weight[used]
    free = prior.n_columns - listed
    if prior.shared and 4 * free > prior.n_columns and -rest * math.log(LAST_STICK) < free:
        left = 1.0
        while left > 0:
            after = left * math.exp(-rng.standard_exponential() / rest)
            after = after if after > LAST_STICK else 0.0
            column = _unlisted(rng, prior.n_columns, listed, slots)
            if slots.place[column] < 0:
                slots.alpha[used] = 0.0
                used = add_slot(slots, used, column, 0.0)
            slots.alpha[slots.place[column]] += mass * (left - after)
            left = after
    else:
        for column in range(prior.n_columns):
            if slots.place[column] < 0:
                slots.alpha[used] = 1 / free
                used = add_slot(slots, used, column, rest / free)
        if prior.shared:
            dirichlet(rng, slots.weight[listed:], free, slots.alpha[listed:])
        for slot in range(listed, used):
            slots.alpha[slot] *= mass
    slots.alpha[used] = 0.0
    return used


@jit(_nrt=False, error_model="numpy")
def _draw_rows(
    rng: Generator,
    prior: RowPrior,
    tallies: Tallies,
    allowed: np.ndarray,
    eta_prime: float,
    new: RowDraw,
    first: int,
    last: int,
    used: int,
    slots: Slots,
) -> int:
    """Draw a site's rows given `slots.alpha`. Return how many slots are then in use.

    A row's mass on the unlisted columns is broken into sticks. With two levels the sticks pick
    their columns from one Polya urn, which integrates out the shared distribution there.
    """
    rest, free = slots.weight[used], prior.n_columns - used
    if rest > 0 and slots.alpha[used] > 0:
        depth = -math.log(LAST_STICK)
        cheaper = min(free / depth, rest if prior.shared else math.inf) < slots.alpha[used]
        if cheaper or 4 * free <= prior.n_columns or prior.tolerance == 0:
            used = _list_all(rng, prior, used, slots)
    else:
        slots.alpha[used] = 0.0
    listed, unlisted, picks, likeliest = used, slots.alpha[used], 0, 0
    # A tempered count can leave a seen entry as small as an unseen one, and it must be kept.
    negligible = 3 - math.log(prior.tolerance) if prior.tolerance and eta_prime >= 1 else 700.0
    for slot in range(listed):
        likeliest = slot if slots.alpha[slot] > slots.alpha[likeliest] else likeliest
    for row in range(first, last):
        end = np.int64(new.start[row])
        if not allowed[row % len(allowed)] and tallies.first[row] < 0:
            new.column[end] = slots.column[likeliest] if listed else 0
            new.probability[end], new.start[row + 1] = 1.0, end + 1
            continue
        for slot in range(listed):
            slots.shapes[slot], slots.served[slot] = slots.alpha[slot], 0.0
        slots.shapes[listed], cell = unlisted, tallies.first[row]
        while cell >= 0:
            slot = slots.place[tallies.links[cell, COLUMN]]
            new.share[cell], slots.served[slot] = slots.alpha[slot] / new.hyper[-1], 1.0
            slots.shapes[slot] += eta_prime * new.visits[cell]
            cell = tallies.links[cell, NEXT]
        dirichlet(rng, slots.shapes, listed + (unlisted > 0), slots.mass, negligible)
        left = slots.mass[listed] if unlisted > 0 else 0.0
        for slot in range(listed, used):
            slots.mass[slot] = 0.0
        while left > prior.tolerance:
            after = left * math.exp(-rng.standard_exponential() / unlisted)
            after = after if after > LAST_STICK else 0.0
            level = rng.random() * (picks + rest) if picks else rest
            if level < picks:
                slot = slots.urn[int(level)]
            else:
                column = _unlisted(rng, prior.n_columns, listed, slots)
                if slots.place[column] < 0:
                    slots.mass[used] = 0.0
                    used = add_slot(slots, used, column, 0.0)
                slot = slots.place[column]
            if prior.shared and picks < len(slots.urn):
                slots.urn[picks], picks = slot, picks + 1
            slots.mass[slot] += left - after
            left = after
        total = 0.0
        for slot in range(used):
            if slots.mass[slot] > prior.tolerance or (slot < listed and slots.served[slot]):
                new.column[end] = slots.column[slot]
                new.probability[end] = max(slots.mass[slot], 1e-300)
                total, end = total + slots.mass[slot], end + 1
        for entry in range(np.int64(new.start[row]), end):
            new.probability[entry] /= total
        new.start[row + 1] = end
    return used
