"""Small tables that each look at a few factors of the state, laid end to end in one vector."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np


class Scopes:
    """Where each state and action falls in each table.

    A state's code is its place in row-major order. Table t has the shape (parent, ..., action
    group, width), and is flattened in row-major order too.

    Parameters
    ----------
    n_values : sequence of int
        Of each factor.
    parents : sequence of sequence of int
        The factors that each table looks at.
    groups : ndarray of int, shape (table, action)
        The group of each action, counted from 0. A table treats the actions of a group alike.
    widths : sequence of int
        The length of each table's rows.

    Attributes
    ----------
    shapes : list of tuple
    edges : list of int
        Table t owns the entries ``edges[t]:edges[t + 1]``.
    """

    def __init__(
        self,
        n_values: Sequence[int],
        parents: Sequence[Sequence[int]],
        groups: np.ndarray,
        widths: Sequence[int],
    ) -> None:
        self.n_values, self.parents, self.groups, self.widths = n_values, parents, groups, widths
        self.shapes = [
            (*(n_values[factor] for factor in scope), int(group.max()) + 1, width)
            for scope, group, width in zip(parents, groups, widths, strict=True)
        ]
        self.edges = [0, *accumulate(map(math.prod, self.shapes))]
        self.size = self.edges[-1]

    @cached_property
    def strides(self) -> np.ndarray:
        """How far one unit of each factor moves in each table, of shape (table, factor)."""
        strides = np.zeros((len(self.shapes), len(self.n_values)), np.int64)
        for table, (scope, shape) in enumerate(zip(self.parents, self.shapes, strict=True)):
            strides[table, list(scope)] = [math.prod(shape[k + 1 :]) for k in range(len(scope))]
        return strides

    @cached_property
    def by_action(self) -> np.ndarray:
        """The action's share of a row's first entry, of shape (table, action)."""
        return np.array(self.edges[:-1])[:, None] + self.groups * np.array(self.widths)[:, None]

    def by_state(self, state: np.ndarray) -> np.ndarray:
        """Return the state's share of a row's first entry, of shape (table, row)."""
        return self.strides @ self.values(state)

    def values(self, state: np.ndarray) -> np.ndarray:
        """Return the factors of each state, of shape (factor, row)."""
        return np.array(np.unravel_index(state, self.n_values))

    def first(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return the first entry of the row that each pair falls in, of shape (table, row)."""
        return self.by_state(state) + self.by_action[:, action]

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """Cut a vector into its tables."""
        parts = np.split(flat, self.edges[1:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]
