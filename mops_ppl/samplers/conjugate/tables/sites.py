"""The layout of a Dirichlet prior on `P`, and of one draw from its posterior.

The Dirichlet's parameters are a sum of scalar hyperparameters times constant tables. With one
level they belong to the rows of `P`, and each row is a *site*. With two levels they belong to a
distribution that the actions of a state share, the state is the site, and each of its rows is
Dirichlet with parameters `concentration` times that distribution.

Only the columns that a site has seen, or that a table singles out, are ever listed. They are its
*slots*. All others have one weight, and are met only when a draw puts mass on them.
"""

from typing import NamedTuple

import numpy as np

from mops_ppl.compiled import jit
from mops_ppl.history.counts import COLUMN, NEXT, Tallies
from mops_ppl.mdp import Rows
from mops_ppl.samplers.conjugate.variates import kernel, table_count

TOLERANCE = 1e-6


class RowPrior(NamedTuple):
    """The constant tables, in compressed form, and the priors of their coefficients."""

    start: np.ndarray  # (site + 1,): a site owns entries start[site]:start[site + 1]
    column: np.ndarray  # (entry,): the columns that it singles out
    weights: np.ndarray  # (entry, table)
    uniform: np.ndarray  # (site, table): the weight of each other column
    hyperpriors: np.ndarray  # (table + 1, field): see `slice`; the last is the concentration's
    shared: bool  # whether there are two levels
    n_columns: int
    tolerance: float  # an unseen entry below it is left out of a draw


class RowDraw(NamedTuple):
    """Sparse rows of `P`, with what else the chain must remember."""

    start: np.ndarray
    column: np.ndarray
    probability: np.ndarray
    hyper: np.ndarray  # the coefficients, then the concentration (1 with one level)
    share: np.ndarray  # (cell,): the Dirichlet's parameter over the concentration
    visits: np.ndarray  # (cell,): the data that the draw is conditioned on

    @property
    def rows(self) -> Rows:
        """The table alone."""
        return Rows(self.start, self.column, self.probability)


class Slots(NamedTuple):
    """Work space for one site at a time. Unless marked, over slots, with one to spare."""

    place: np.ndarray  # (column,): its slot, or -1
    column: np.ndarray
    cell: np.ndarray  # some cell of the slot, for those that were seen
    weight: np.ndarray  # the sum of coefficients times tables
    served: np.ndarray  # the site's Chinese restaurant tables, or with one level its counts
    alpha: np.ndarray  # the parameters of its rows' Dirichlet
    shapes: np.ndarray
    mass: np.ndarray
    urn: np.ndarray  # (stick,): the slot of each stick that the site's rows have broken


@jit
def new_slots(n_columns: int, n_sticks: int) -> Slots:
    """Return empty work space."""
    numbers, room = np.empty((2, n_columns + 1), np.int64), np.empty((5, n_columns + 1))
    place, urn = np.full(n_columns, -1), np.empty(n_sticks, np.int32)
    return Slots(place, numbers[0], numbers[1], room[0], room[1], room[2], room[3], room[4], urn)


@kernel
def rows_of(prior: RowPrior, tallies: Tallies, site: int) -> tuple[int, int]:
    """Return a site's first row, and the one after its last."""
    size = tallies.n_actions if prior.shared else 1
    return site * size, (site + 1) * size


@kernel
def combine(tables: np.ndarray, entry: int, hyper: np.ndarray) -> float:
    """Return the sum of the coefficients times one entry of each table."""
    total = 0.0
    for k in range(tables.shape[1]):
        total += hyper[k] * tables[entry, k]
    return total


@kernel
def add_slot(slots: Slots, used: int, column: int, weight: float) -> int:
    """Give a column the next slot, and return how many are in use."""
    slots.place[column], slots.column[used] = used, column
    slots.weight[used], slots.served[used] = weight, 0.0
    return used + 1


@jit(_nrt=False, error_model="numpy")
def gather(
    prior: RowPrior, tallies: Tallies, hyper: np.ndarray, site: int, slots: Slots
) -> tuple[int, int, float]:
    """Fill a site's slots, the seen first. Return how many are seen and used, and `uniform`."""
    uniform, used = combine(prior.uniform, site, hyper), 0
    first, last = rows_of(prior, tallies, site)
    for row in range(first, last):
        cell = tallies.first[row]
        while cell >= 0:
            column = tallies.links[cell, COLUMN]
            if slots.place[column] < 0:
                slots.cell[used] = cell
                used = add_slot(slots, used, column, uniform)
            cell = tallies.links[cell, NEXT]
    seen = used
    for entry in range(prior.start[site], prior.start[site + 1]):
        column = prior.column[entry]
        if slots.place[column] < 0:
            used = add_slot(slots, used, column, 0.0)
        slots.weight[slots.place[column]] = combine(prior.weights, entry, hyper)
    return seen, used, uniform


@kernel
def release(slots: Slots, used: int) -> None:
    """Free the slots for the next site."""
    for slot in range(used):
        slots.place[slots.column[slot]] = -1


@kernel
def fraction(count: float) -> float:
    """Return f in (0, 1] such that count - f is whole. It is 1 unless counts are tempered."""
    return count - np.ceil(count) + 1


@kernel
def draw_tables(rng: np.random.Generator, alpha: float, count: float) -> float:
    """Draw the auxiliary count t that turns Gamma(alpha + count) / Gamma(alpha) into alpha^t.

    A tempered count leaves the factor Gamma(alpha + f) / Gamma(alpha + 1), for its `fraction` f.
    """
    if count <= 1:
        return 1.0 if count > 0 else 0.0
    return 1.0 + table_count(rng, alpha, fraction(count), int(np.ceil(count)) - 1)
