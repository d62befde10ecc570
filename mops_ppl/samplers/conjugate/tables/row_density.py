"""The prior density of a sparse draw of `P`.

Such a draw has no density entry by entry, since most entries are too small to hold. But a
Dirichlet stays one when entries are added up, and the likelihood sees only those that were seen.
So the density here is that of each row's seen entries and their remainder.
"""

import math
from typing import Any

from mops_ppl.compiled import jit
from mops_ppl.history.counts import COLUMN, NEXT
from mops_ppl.samplers.conjugate.tables.sites import (
    TOLERANCE,
    RowDraw,
    gather,
    new_slots,
    release,
    rows_of,
)
from mops_ppl.samplers.conjugate.variates import kernel


@jit(error_model="numpy")
def log_densities(form: Any, counts: Any, draw: RowDraw) -> tuple[float, float]:
    """Return the log-density of the rows, and that of the distributions that they share."""
    prior, tallies, concentration = form.item, counts.item, draw.hyper[-1]
    slots, of_rows, of_shared = new_slots(prior.n_columns, 0), 0.0, 0.0
    for site in range(len(prior.uniform)):
        seen, used, uniform = gather(prior, tallies, draw.hyper, site, slots)
        whole = uniform * (prior.n_columns - used) + slots.weight[:used].sum()
        shape = mass = 0.0
        for slot in range(seen):
            share = draw.share[slots.cell[slot]]
            of_shared += entry_density(slots.weight[slot], share)
            shape, mass = shape + slots.weight[slot], mass + share
        of_shared += remainder_density(whole, shape, mass)
        first, last = rows_of(prior, tallies, site)
        for row in range(first, last):
            for entry in range(draw.start[row], draw.start[row + 1]):
                slot = slots.place[draw.column[entry]]
                if slot >= 0:
                    slots.mass[slot] = draw.probability[entry]
            shape, mass, cell = 0.0, 0.0, tallies.first[row]
            while cell >= 0:
                alpha = concentration * draw.share[cell]
                chance = slots.mass[slots.place[tallies.links[cell, COLUMN]]]
                of_rows += entry_density(alpha, chance)
                shape, mass, cell = shape + alpha, mass + chance, tallies.links[cell, NEXT]
            of_rows += remainder_density(concentration if prior.shared else whole, shape, mass)
        release(slots, used)
    return of_rows, of_shared


@kernel
def entry_density(shape: float, mass: float) -> float:
    """Return one entry's term in the log-density of a Dirichlet."""
    return (shape - 1) * math.log(max(mass, 1e-300)) - math.lgamma(max(shape, 1e-300))


@kernel
def remainder_density(whole: float, shape: float, mass: float) -> float:
    """Return the normaliser with the remainder's term, or with the chance of one so small."""
    if shape == 0:
        return 0.0
    rest = max(whole - shape, 0.0)
    if 1 - mass < TOLERANCE or rest == 0:
        return math.lgamma(whole) + rest * math.log(TOLERANCE) - math.lgamma(rest + 1)
    return math.lgamma(whole) + entry_density(rest, 1 - mass)
