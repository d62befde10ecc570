"""A model given by sparse tables."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.mdp import induction
from mops_ppl.mdp.base import FiniteMDP, Solution
from mops_ppl.mdp.induction import Choices
from mops_ppl.mdp.rows import Rows, choose, compress, probabilities


class Tables(NamedTuple):
    """Transitions and mean rewards alone, with no horizon, discount or mask.

    Attributes
    ----------
    rows : Rows
        One per ([step,] state, action). Column `n_states` means that the episode ends.
    R : ndarray, shape (row,)
        Mean rewards. They and `rows` may each be shared by all steps or given per step.
    n_states : int
    n_actions : int

    Examples
    --------
    >>> Tables.from_dense([[[0.0, 1.0]]], [[2.0]]).rows.column.tolist()
    [1]
    """

    rows: Rows
    R: np.ndarray
    n_states: int
    n_actions: int

    @classmethod
    def from_dense(cls, P: ArrayLike, R: ArrayLike) -> Tables:
        """Take P of shape ([step,] state, action, next_state) and R of ([step,] state, action).

        Parameters
        ----------
        P : array_like
        R : array_like

        Returns
        -------
        Tables
        """
        P, R = np.array(P, dtype=float, order="C"), np.array(R, dtype=float, order="C")
        if not (
            P.ndim in (3, 4)
            and R.ndim in (2, 3)
            and P.shape[-3:-1] == R.shape[-2:]
            and P.shape[-1] - P.shape[-3] in (0, 1)
        ):
            raise ValueError(
                "P must have shape ([step,] state, action, next_state) and R shape "
                f"([step,] state, action), not {P.shape} and {R.shape}."
            )
        return cls(compress(P.reshape(-1, P.shape[-1])), R.ravel(), *R.shape[-2:])

    def copy(self) -> Tables:
        """Return tables that own their memory."""
        start, column, probability = self.rows
        return Tables(
            Rows(start.copy(), column.copy(), probability.copy()), self.R.copy(), *self[2:]
        )


class TableMDP(FiniteMDP):
    """A model whose time and memory follow the transitions that exist.

    Parameters
    ----------
    rows : Rows
        One per ([step,] state, action). Column `n_states` means that the episode ends. The arrays
        are borrowed: see `copy`.
    R : ndarray, shape (row,)
        Mean rewards. They and `rows` may each be shared by all steps or given per step.
    n_states : int
    n_actions : int
    horizon : int or None
    discount : float
    allowed : ndarray of bool, shape (state, action), optional

    Examples
    --------
    A forest of three ages, which is left to grow or is cut:

    >>> wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    >>> P = np.stack([wait, [[1, 0, 0]] * 3], axis=1)
    >>> forest = TableMDP.from_dense(P, [[0, 0], [0, 1], [4, 2]], None, discount=0.9)
    >>> forest.solve().values[0].round(3).tolist()
    [26.244, 29.484, 33.484]
    >>> forest.evaluate([1, 1, 1])[0].round(3).tolist()
    [0.0, 1.0, 2.0]
    """

    def __init__(
        self,
        rows: Rows,
        R: np.ndarray,
        n_states: int,
        n_actions: int,
        horizon: int | None,
        discount: float = 1.0,
        allowed: np.ndarray | None = None,
    ) -> None:
        super().__init__(n_states, n_actions, horizon, discount, allowed)
        self.rows, self.R = rows, np.ravel(R)
        self._check_steps()

    def _check_steps(self) -> None:
        lengths, n_pairs = {len(self.rows.start) - 1, len(self.R)}, self.allowed.size
        if not lengths <= {n_pairs, self.n_steps * n_pairs}:
            steps = sorted(f"{n / n_pairs:g}" for n in lengths - {n_pairs})
            raise ValueError(
                f"There are tables for {' and '.join(steps)} steps, and horizon is {self.horizon}."
            )

    @classmethod
    def from_dense(
        cls,
        P: ArrayLike,
        R: ArrayLike,
        horizon: int | None,
        discount: float = 1.0,
        allowed: np.ndarray | None = None,
    ) -> TableMDP:
        """Take P of shape ([step,] state, action, next_state) and R of ([step,] state, action).

        Parameters
        ----------
        P : array_like
        R : array_like
        horizon : int or None
        discount : float
        allowed : ndarray of bool, shape (state, action), optional

        Returns
        -------
        TableMDP
        """
        return cls(*Tables.from_dense(P, R), horizon, discount, allowed)

    def copy(self, **changes: Any) -> TableMDP:
        """Return a model that owns its memory, with any of the constructor's arguments changed."""
        own = Tables(self.rows, self.R, self.n_states, self.n_actions).copy()._asdict()
        return TableMDP(**own | self.task | changes)

    def replace(self, **changes: Any) -> Self:
        clone = super().replace(**changes)
        clone._check_steps()
        return clone

    def tabulate(self) -> TableMDP:
        return self

    @property
    def rewards(self) -> np.ndarray:
        return self.R.reshape(-1, self.n_states, self.n_actions)

    def expect(self, values: np.ndarray) -> np.ndarray:
        padded = np.zeros((self.n_steps + 1, self.n_states + 1))
        padded[:, :-1] = values
        means = induction.expectations(self.rows, self.allowed.size, padded)
        return means.reshape(-1, self.n_states, self.n_actions)

    def predict(
        self, step: np.ndarray, state: np.ndarray, action: np.ndarray, column: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's mean reward, and the log-probability of its column."""
        reward, row = self._locate(step, state, action)
        with np.errstate(divide="ignore"):
            return reward, np.log(probabilities(self.rows, row, column))

    def simulate(
        self, step: np.ndarray, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        reward, row = self._locate(step, state, action)
        return reward, *self._arrive(
            state, choose(self.rows, row, rng.random(len(row)), self.n_states)
        )

    def _locate(
        self, step: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shape = self.n_steps, self.n_states, self.n_actions
        place = np.ravel_multi_index((step if self.horizon else 0, state, action), shape)
        return self.R[place % len(self.R)], place % (len(self.rows.start) - 1)

    def _solve(self) -> Solution:
        tables = self.rows, self.R, self.allowed
        if self.horizon is None:
            values, actions = induction.stationary_values(*tables, self.discount)
        else:
            values, actions = induction.backward_induction(*tables, self.horizon, self.discount)
        return Solution(values[:, :-1], actions)

    def _evaluate(self, policy: np.ndarray) -> np.ndarray:
        return induction.policy_values(
            self.rows,
            self.R,
            self.n_actions,
            self._choices(policy),
            self.horizon or 0,
            self.discount,
        )[:, :-1]

    def _visits(self, policy: np.ndarray, start: np.ndarray) -> np.ndarray:
        return induction.occupancy(
            self.rows,
            self.n_actions,
            self._choices(policy),
            start,
            self.horizon or 0,
            self.discount,
        )

    def _choices(self, policy: np.ndarray) -> Choices:
        if policy.ndim == 2:
            return induction.follow(policy, self.allowed)
        every = np.tile(np.arange(self.n_actions, dtype=np.int32), (1, self.n_states, 1))
        return Choices(every, policy)
