"""What every drawn model can do, and what one with finitely many states and actions adds."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.mdp.plan import Plan, TablePlan

if TYPE_CHECKING:
    from mops_ppl.mdp.table import TableMDP


class MDP(Protocol):
    """One model, in one context.

    Attributes
    ----------
    horizon : int or None
    discount : float
    """

    horizon: int | None
    discount: float

    def plan(self, start: Any) -> Plan:
        """Return the optimal policy, with its value from the state `start`."""

    def simulate(
        self, step: np.ndarray, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean reward, a drawn `next_state` and `terminated` for every row."""


class Solution(NamedTuple):
    """The optimal values and actions of a `FiniteMDP`.

    Attributes
    ----------
    values : ndarray, shape (step + 1, state)
    actions : ndarray of int32, shape (step, state)
        Ties go to the first allowed action. A state with none has 0.
    """

    values: np.ndarray
    actions: np.ndarray


class FiniteMDP(ABC):
    """A model with finitely many states and actions.

    With no horizon, arrays have one step, which is followed by itself. So ``values[0]`` is the
    value at the start, and ``values[step + 1]`` what comes next, in either case.

    A policy is an integer array of actions, of shape ([step,] state), or a float array of their
    probabilities, of shape ([step,] state, action).

    Parameters
    ----------
    n_states : int
    n_actions : int
    horizon : int or None
    discount : float
        Below 1 if there is no horizon.
    allowed : ndarray of bool, shape (state, action), optional
        A state with no allowed action is worth 0.

    Attributes
    ----------
    n_steps : int
        The length of the step axis: the horizon, or 1 with none.

    Examples
    --------
    Two pulls of a bandit whose arms pay 1 and 3:

    >>> from mops_ppl.mdp import TableMDP
    >>> arms = TableMDP.from_dense([[[1], [1]]], [[1, 3]], horizon=2)
    >>> arms.solve().actions.tolist(), arms.q_values()[0].tolist()
    ([[1], [1]], [[4.0, 6.0]])
    >>> arms.evaluate([0])[0].tolist(), arms.occupancy([0], start=0).sum(axis=0).tolist()
    ([2.0], [[2.0, 0.0]])
    >>> arms.replace(horizon=10).solve().values[0].tolist()
    [30.0]
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        horizon: int | None,
        discount: float = 1.0,
        allowed: np.ndarray | None = None,
    ) -> None:
        if horizon is None and not discount < 1:
            raise ValueError("A model with no horizon needs a discount below 1.")
        self.n_states, self.n_actions, self.n_steps = n_states, n_actions, horizon or 1
        self.horizon, self.discount = horizon, float(discount)
        shape = n_states, n_actions
        self.allowed = (
            np.ones(shape, bool) if allowed is None else np.array(allowed, bool, order="C")
        )
        if self.allowed.shape != shape:
            raise ValueError(f"allowed must have shape {shape}, not {self.allowed.shape}.")

    @property
    @abstractmethod
    def rewards(self) -> np.ndarray:
        """The mean rewards, of shape (step or 1, state, action)."""

    @abstractmethod
    def expect(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of ``values[step + 1]`` after each (step, state, action)."""

    @abstractmethod
    def simulate(
        self, step: np.ndarray, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean reward, a drawn `next_state` and `terminated` for every row."""

    @abstractmethod
    def tabulate(self) -> TableMDP:
        """Return the same model as sparse tables."""

    @abstractmethod
    def _solve(self) -> Solution: ...

    @abstractmethod
    def _evaluate(self, policy: np.ndarray) -> np.ndarray:
        """Return `evaluate` for what `_read` returns."""

    @abstractmethod
    def _visits(self, policy: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return `occupancy`, summed over actions, for what `_read` returns."""

    @property
    def task(self) -> dict[str, Any]:
        """The `horizon`, `discount` and `allowed`, as keyword arguments."""
        return {"horizon": self.horizon, "discount": self.discount, "allowed": self.allowed}

    def replace(self, **changes: Any) -> Self:
        """Return the same dynamics with another `allowed`, `discount` or `horizon`.

        The horizon may change only where the dynamics are the same at every step.

        Parameters
        ----------
        **changes

        Returns
        -------
        FiniteMDP
        """
        clone = copy.copy(self)
        vars(clone).pop("_solution", None)
        FiniteMDP.__init__(clone, self.n_states, self.n_actions, **self.task | changes)
        return clone

    @cached_property
    def _solution(self) -> Solution:
        return self._solve()

    def solve(self) -> Solution:
        """Return the optimal values and actions. They are worked out once.

        Returns
        -------
        values : ndarray, shape (step + 1, state)
        actions : ndarray, shape (step, state)
        """
        return self._solution

    def plan(self, start: Any) -> TablePlan:
        """Return the optimal policy, with its value from a state or from the chance of each."""
        values, actions = self.solve()
        return TablePlan(actions, float(values[0] @ start if np.ndim(start) else values[0, start]))

    def backup(self, values: np.ndarray) -> np.ndarray:
        """Return the reward plus the discounted ``values[step + 1]``, by (step, state, action)."""
        return self.rewards + self.discount * self.expect(values)

    def q_values(self) -> np.ndarray:
        """Return the optimal Q, of shape (step, state, action). It is -inf where not allowed.

        Returns
        -------
        ndarray
        """
        return np.where(self.allowed, self.backup(self.solve().values), -np.inf)

    def evaluate(self, policy: ArrayLike, check: bool = True) -> np.ndarray:
        """Return a policy's values, of shape (step + 1, state).

        Without `check`, the policy must be a C-ordered int32 array of allowed actions, of shape
        (step, state), as planners give.

        Parameters
        ----------
        policy : array_like
        check : bool

        Returns
        -------
        ndarray
        """
        return self._evaluate(self._read(policy) if check else np.asarray(policy))

    def occupancy(self, policy: ArrayLike, start: Any, check: bool = True) -> np.ndarray:
        """Return the discounted chance of each (step, state, action), from a state or a law.

        With no horizon the steps are summed. Weighing `rewards` by it gives the policy's value.

        Parameters
        ----------
        policy : array_like
        start : int or array_like, shape (state,)
        check : bool
            As for `evaluate`.

        Returns
        -------
        ndarray
        """
        policy = self._read(policy) if check else np.asarray(policy)
        law = np.array(start, float) if np.ndim(start) else np.eye(1, self.n_states, start)[0]
        if law.shape != (self.n_states,):
            raise ValueError(f"start must be a state or {self.n_states} chances, not {law.shape}.")
        return self._visits(policy, law)[:, :, None] * self._probabilities(policy)

    def _arrive(self, state: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn drawn columns into `next_state` and `terminated`."""
        ended = column == self.n_states
        next_state = np.where(ended, state, column)
        return next_state, ended | ~self.allowed[next_state].any(axis=1)

    def _probabilities(self, policy: np.ndarray) -> np.ndarray:
        if policy.ndim == 3:
            return policy
        return ((policy[:, :, None] == np.arange(self.n_actions)) & self.allowed).astype(float)

    def _read(self, policy: ArrayLike) -> np.ndarray:
        """Return int32 actions (step, state) or probabilities (step, state, action), checked."""
        policy, live = np.asarray(policy), self.allowed.any(axis=1)
        certain = policy.dtype.kind in "iu"
        shape = self.allowed.shape[: 1 if certain else 2]
        if policy.shape not in (shape, (1, *shape), (self.n_steps, *shape)):
            raise ValueError(
                f"A policy must be integer actions of shape ([{self.n_steps},] {self.n_states}) or "
                f"float probabilities of shape ([{self.n_steps},] {self.n_states}, "
                f"{self.n_actions}), not {policy.dtype} of shape {policy.shape}."
            )
        policy = policy.reshape(-1, *shape)
        if certain:
            known = policy.clip(0, self.n_actions - 1)
            wrong = live & ((policy != known) | ~self.allowed[np.arange(self.n_states), known])
            policy = np.ascontiguousarray(known, np.int32)
        else:
            policy = np.ascontiguousarray(np.where(live[:, None], policy, 0), float)
            wrong = ((policy != 0) & ~self.allowed).any(axis=-1)
        if wrong.any():
            step, state = np.argwhere(wrong)[0]
            raise ValueError(
                f"The policy takes an action that state {state} does not allow, at step {step}."
            )
        return policy

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.n_states} states, {self.n_actions} actions, "
            f"horizon={self.horizon}, discount={self.discount:g})"
        )
