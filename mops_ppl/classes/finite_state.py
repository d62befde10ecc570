"""Classes whose models are tables (P, R) over finitely many states and actions."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import explicit_graph_inputs

from mops_ppl.classes.base import (
    Dimensions,
    ModelClass,
    Parameters,
    Terms,
    check_distributions,
    check_size,
    read_horizon,
    running_mean,
)
from mops_ppl.classes.structure import Allowed, Possible, Terminal
from mops_ppl.history import Counts, Episodes, Statistics
from mops_ppl.mdp import TableMDP
from mops_ppl.mdp.plan import Plan
from mops_ppl.mdp.table_value import optimal_value
from mops_ppl.spaces import Labels, as_labels


class FiniteStateClass(ModelClass):
    """The base for a class with finitely many states and actions.

    A subclass sets `dims`, adds any `coords` of its own, and writes `default_prior` and `tables`.

    Parameters
    ----------
    n_states : int or sequence
        How many there are, or their labels.
    n_actions : int or sequence
    horizon : int or None
        None needs a discount below 1.
    reward_range : (float, float) or None
        Bounds on one reward, if any are known.
    return_range : (float, float), optional
        Bounds on an episode's return, if you know tighter ones than `reward_range` implies.
    terminates : bool
        Adds a last `next_state` column for "the episode ends".
    per_step : bool
        Whether tables may differ by step.
    discount : float
        In (0, 1].
    allowed : array_like of bool, shape (state, action), or dict, optional
        The actions of each state. The tables' rows for other actions are ignored.
    possible : array_like of bool, shape (state, action, next_state), or callable, optional
        Where each pair can lead. Each row of `P` is conditioned on that.
    terminal : list, optional
        States whose arrival ends the episode. `ModelClass` has more on these three.

    Attributes
    ----------
    pair_dims : tuple of str
        ([step,] state, action).

    Examples
    --------
    >>> import pymc as pm
    >>> class Arms(FiniteStateClass):
    ...     dims = {"R": ("state", "action")}
    ...
    ...     def default_prior(self, name):
    ...         return pm.Uniform(name, 0, 1, dims=self.dims[name])
    ...
    ...     def tables(self, parameters):
    ...         return np.ones((1, self.n_actions, 1)), parameters["R"]
    >>> Arms(1, ["mail", "call"], horizon=None, discount=0.9)
    Arms(R[1, 2], horizon=None, discount=0.9)
    """

    states: Labels
    actions: Labels

    def __init__(
        self,
        n_states: int | Iterable[Any] | Labels,
        n_actions: int | Iterable[Any] | Labels,
        horizon: int | None,
        *,
        reward_range: tuple[float, float] | None = (0, 1),
        return_range: tuple[float, float] | None = None,
        terminates: bool = False,
        per_step: bool = False,
        discount: float = 1.0,
        allowed: Allowed = None,
        possible: Possible = None,
        terminal: Terminal = None,
    ) -> None:
        states, actions = as_labels(n_states, "state"), as_labels(n_actions, "action")
        horizon = read_horizon(horizon, discount)
        if per_step and horizon is None:
            raise ValueError("Tables that differ by step need a horizon.")
        self.n_states, self.n_actions, self.per_step = states.n, actions.n, bool(per_step)
        self.pair_shape = (*([horizon or 1] if per_step else []), states.n, actions.n)
        self.pair_dims = ("step", "state", "action")[-len(self.pair_shape) :]
        self.n_columns = states.n + bool(terminates)
        check_size(math.prod(self.pair_shape), "The table of rewards")
        check_size((horizon or 1) * states.n, "A policy")
        super().__init__(
            states,
            actions,
            horizon,
            reward_range=reward_range,
            return_range=return_range,
            terminates=terminates,
            discount=discount,
            allowed=allowed,
            possible=possible,
            terminal=terminal,
        )
        following = next_state_labels(states, terminates)
        self.coords = {
            **({"step": np.arange(self.n_steps)} if per_step else {}),
            "state": states.coordinate,
            "action": actions.coordinate,
            "next_state": following,
        }

    @abstractmethod
    def tables(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        """Map symbolic parameters to the transition probabilities and the mean rewards.

        Parameters
        ----------
        parameters : dict of str to tensor

        Returns
        -------
        P : tensor, shape ([step,] state, action, next_state)
        R : tensor, shape ([step,] state, action)
        """

    def evaluate(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return `tables` as arrays, for parameters given as arrays."""
        P, R = self._compiled_tables(*(parameters[name] for name in self.dims))
        return P, R

    @cached_property
    def _compiled_tables(self) -> Callable[..., list[np.ndarray]]:
        inputs = self._symbols()
        outputs = [pt.as_tensor(table) for table in self.tables(inputs)]
        return pytensor.function(list(inputs.values()), outputs, on_unused_input="ignore")

    def check_dense(self) -> None:
        """Refuse a dense transition table that would be too large, before one is made."""
        check_size(math.prod(self.pair_shape) * self.n_columns, "The transition table")

    def possible_mask(self) -> np.ndarray:
        """Return `possible` as a boolean (state, action, next_state) array.

        The rows of actions that were stated not to be allowed are all True.
        """
        self.check_dense()
        mask = np.full((self.allowed.size, self.n_columns), self.possible is None)
        if self.possible is not None:
            mask[self.possible.row, self.possible.column] = True
            mask[~mask.any(axis=1)] = True
        return mask.reshape(self.n_states, self.n_actions, -1)

    def given_possible(self, P: Any) -> Any:
        """Condition each row of `P`, an array or a tensor, on the possible moves."""
        if self.possible is None:
            return P
        kept = P * self.possible_mask()
        total = kept.sum(axis=-1, keepdims=True)
        return kept / (total + (total <= 0))

    def _symbols(self) -> dict[str, Any]:
        self.check_dense()
        return {name: pt.tensor(name, shape=shape) for name, shape in self.shapes.items()}

    def statistics(self) -> Statistics:
        steps = self.horizon if self.per_step else None
        return Counts(self.n_states, self.n_actions, steps, self.terminates, self.terminal)

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        P, R = map(pt.as_tensor, self.tables(parameters))
        P, count = self.given_possible(P), data["reward_count"]
        return Terms(
            squared_error=count * (R - data["reward_mean"]) ** 2 + data["reward_scatter"],
            count=count,
            log_likelihood=count_log_likelihood(data["transition_count"], P),
            value=self._value(P, R, data["start_share"], data.get("allowed", self.allowed)),
        )

    def _value(self, P: Any, R: Any, start: Any, allowed: Any) -> Any:
        return optimal_value(P, R, start, self.horizon, self.discount, allowed)

    def mdp(self, parameters: Parameters, context: Any = None) -> TableMDP:
        P, R = self._arrays(parameters)
        return TableMDP.from_dense(P, R, *self._task)

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        return self.mdp(parameters).plan(context)

    def mean_mdp(self, draws: Iterable[Parameters], context: Any = None) -> TableMDP:
        # Tables can be averaged even where parameters cannot, as when factors swap labels.
        P, R = running_mean(map(self._arrays, draws))
        return TableMDP.from_dense(P, R, *self._task)

    @property
    def _task(self) -> tuple[int | None, float, np.ndarray]:
        return self.horizon, self.discount, self.allowed

    def _arrays(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        P, R = self.evaluate(parameters)
        return self.given_possible(P), R

    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        return self.mdp(parameters).predict(*episodes[:3], self.outcomes(episodes))

    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.mdp(parameters).simulate(*episodes[:3], rng)[1:]

    def normal_arguments(self) -> dict[str, Any]:
        return super().normal_arguments() | {"per_step": self.per_step}

    def check_rewards(self, R: np.ndarray, name: str) -> None:
        """Refuse given mean rewards that lie outside the reward range."""
        low, high = self.reward_range
        if R.min() < low or R.max() > high:
            raise ValueError(
                f"{name} has values from {R.min():g} to {R.max():g}, outside the reward range "
                f"({low:g}, {high:g}). Give the true range as reward_range=(low, high)."
            )

    def check_parameters(self, parameters: Parameters) -> None:
        known = {name: pt.constant(value) for name, value in parameters.items()}
        P = pt.as_tensor(self.tables(self._symbols() | known)[0])
        if not list(explicit_graph_inputs([P])):
            check_distributions(self.given_possible(P.eval(mode="FAST_COMPILE")), "P", self.allowed)

    def action_features(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.n_actions), np.eye(self.n_actions)

    def dimensions(self) -> Dimensions:
        return Dimensions(self.n_states, self.n_actions, self.n_states * self.n_actions)


def count_log_likelihood(counts: Any, P: Any) -> Any:
    """Return sum(counts * log P), with a finite gradient where P and its count are both 0."""
    return pt.sum(counts * pt.log(pt.where(counts > 0, P, 1.0)))


def next_state_labels(states: Labels, terminates: bool) -> np.ndarray:
    """Return the `next_state` coordinate, with a last label for the end if episodes can end."""
    if not terminates:
        return states.coordinate
    labels, end = states.coordinate.astype(str), "end"
    while end in labels:
        end = f"({end})"
    return np.append(labels, end)
