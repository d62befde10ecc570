"""Means of models that are given by sparse tables."""

from collections.abc import Iterable

import numpy as np

from mops_ppl.compiled import jit
from mops_ppl.mdp.rows import Rows
from mops_ppl.mdp.table import TableMDP


def mean_table(models: Iterable[TableMDP], borrowed: bool = True) -> TableMDP:
    """Return the mean of some models, without expanding their rows or holding them all.

    A model is `borrowed` if the next one may overwrite its memory.
    """
    # Adding in pairs keeps the cost near the size of the models, however their supports differ.
    sums: list[TableMDP] = []
    counts: list[int] = []

    def merge() -> None:
        count = counts.pop()
        counts[-1] += count
        share, second = np.array([count / counts[-1]]), sums.pop()
        sums[-1] = blend(sums[-1], second, share, share)

    for model in models:
        sums.append(model.copy() if borrowed else model)
        counts.append(1)
        while len(counts) > 1 and counts[-1] == counts[-2]:
            merge()
    while len(counts) > 1:
        merge()
    return sums[0]


def blend(first: TableMDP, second: TableMDP, moves: np.ndarray, rewards: np.ndarray) -> TableMDP:
    """Return a model that lies part of the way from the first to the second.

    `moves` and `rewards` are how far, for each row or for all.
    """
    rows = Rows._make(_blend_rows(*first.rows, *second.rows, moves, first.n_states + 1))
    R, shape = first.R + rewards * (second.R - first.R), (first.n_states, first.n_actions)
    return TableMDP(rows, R, *shape, first.horizon, first.discount, first.allowed)


@jit
def _blend_rows(
    start: np.ndarray,
    column: np.ndarray,
    probability: np.ndarray,
    other_start: np.ndarray,
    other_column: np.ndarray,
    other_probability: np.ndarray,
    shares: np.ndarray,
    n_columns: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = np.int64(start[-1] - start[0]) + np.int64(other_start[-1] - other_start[0])
    starts, columns, sums = np.zeros_like(start), np.empty(size, np.uint32), np.empty(size)
    place, used = np.full(n_columns, -1), 0
    for row in range(len(start) - 1):
        first, share = used, shares[min(row, len(shares) - 1)]
        for entry in range(start[row], start[row + 1] if share < 1 else start[row]):
            place[column[entry]], columns[used] = used, column[entry]
            sums[used], used = (1 - share) * probability[entry], used + 1
        for entry in range(other_start[row], other_start[row + 1]):
            to = other_column[entry]
            if place[to] < first:
                place[to], columns[used], sums[used] = used, to, 0.0
                used += 1
            sums[place[to]] += share * other_probability[entry]
        starts[row + 1] = used
    return starts, columns[:used], sums[:used]
