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
    running_mean,
)
from mops_ppl.history import Counts, Episodes, Statistics
from mops_ppl.planning.induction import solve
from mops_ppl.planning.plan import Plan, TablePlan
from mops_ppl.planning.value_op import optimal_value
from mops_ppl.spaces import Labels, as_labels, positive_integer


class FiniteStateClass(ModelClass):
    """The base for a class with finitely many states and actions.

    A subclass sets `dims`, adds any `coords` of its own, and writes `default_prior` and `tables`.

    Parameters
    ----------
    n_states, n_actions : int or sequence
        How many there are, or their labels.
    horizon : int
    reward_range, return_range : (float, float)
        See `ModelClass`.
    terminates : bool
        Adds a last `next_state` column for "the episode ends".
    per_step : bool
        Whether tables may differ by step.

    Attributes
    ----------
    pair_dims : tuple of str
        ([step,] state, action).
    """

    states: Labels
    actions: Labels

    def __init__(
        self,
        n_states: int | Iterable[Any] | Labels,
        n_actions: int | Iterable[Any] | Labels,
        horizon: int,
        *,
        reward_range: tuple[float, float] = (0, 1),
        return_range: tuple[float, float] | None = None,
        terminates: bool = False,
        per_step: bool = False,
    ) -> None:
        states, actions = as_labels(n_states, "state"), as_labels(n_actions, "action")
        horizon = positive_integer(horizon, "horizon")
        self.n_states, self.n_actions, self.per_step = states.n, actions.n, bool(per_step)
        self.pair_shape = (*([horizon] if per_step else []), states.n, actions.n)
        self.pair_dims = ("step", "state", "action")[-len(self.pair_shape) :]
        self.n_columns = states.n + bool(terminates)
        check_size(math.prod(self.pair_shape) * self.n_columns, "The transition table")
        check_size(horizon * states.n, "A policy")
        super().__init__(
            states,
            actions,
            horizon,
            reward_range=reward_range,
            return_range=return_range,
            terminates=terminates,
        )
        following = next_state_labels(states, terminates)
        self.coords = {
            **({"step": np.arange(horizon)} if per_step else {}),
            "state": states.coordinate,
            "action": actions.coordinate,
            "next_state": following,
        }

    @abstractmethod
    def tables(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        """Map symbolic parameters to P ([step,] state, action, next_state) and R."""

    def evaluate(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return `tables` as arrays, for parameters given as arrays."""
        P, R = self._compiled_tables(*(parameters[name] for name in self.dims))
        return P, R

    @cached_property
    def _compiled_tables(self) -> Callable[..., list[np.ndarray]]:
        inputs = self._symbols()
        outputs = [pt.as_tensor(table) for table in self.tables(inputs)]
        return pytensor.function(list(inputs.values()), outputs, on_unused_input="ignore")

    def _symbols(self) -> dict[str, Any]:
        return {name: pt.tensor(name, shape=shape) for name, shape in self.shapes.items()}

    def statistics(self) -> Statistics:
        steps = self.horizon if self.per_step else None
        return Counts(self.n_states, self.n_actions, steps, self.terminates)

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        P, R = map(pt.as_tensor, self.tables(parameters))
        count = data["reward_count"]
        return Terms(
            squared_error=count * (R - data["reward_mean"]) ** 2 + data["reward_scatter"],
            count=count,
            log_likelihood=count_log_likelihood(data["transition_count"], P),
            value=optimal_value(P, R, data["start_share"], self.horizon),
        )

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        return self._plan(*self.evaluate(parameters), context)

    def plan_average(self, draws: Iterable[Parameters], context: Any) -> Plan:
        # Tables can be averaged even where parameters cannot, as when factors swap labels.
        P, R = running_mean(map(self.evaluate, draws))
        return self._plan(P, R, context)

    def _plan(self, P: np.ndarray, R: np.ndarray, context: int) -> TablePlan:
        values, actions = solve(P, R, self.horizon)
        return TablePlan(actions, values.item(0, context))

    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        P, R = self.evaluate(parameters)
        with np.errstate(divide="ignore"):
            log_p = np.log(P[(*_pairs(episodes, P.ndim - 1), self.outcomes(episodes))])
        return R[_pairs(episodes, R.ndim)], log_p

    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        P, _ = self.evaluate(parameters)
        # One search through all rows' running totals needs no (transition, next_state) array.
        totals = P.cumsum(axis=None).reshape(-1, self.n_columns)
        row = np.ravel_multi_index(_pairs(episodes, P.ndim - 1), P.shape[:-1])
        before = np.append(0.0, totals[:-1, -1])[row]
        level = before + rng.random(len(row)) * (totals[row, -1] - before)
        column = np.searchsorted(totals.ravel(), level, side="right") - row * self.n_columns
        column = np.minimum(column, self.n_columns - 1)
        ended = column == self.n_states
        return np.where(ended, episodes.state, column), ended

    def check_rewards(self, R: np.ndarray, name: str) -> None:
        """Refuse given mean rewards that lie outside the reward range."""
        low, high = self.reward_range
        if R.min() < low or R.max() > high:
            raise ValueError(
                f"{name} has values from {R.min():g} to {R.max():g}, outside the reward range "
                f"({low:g}, {high:g}). Give the true range as reward_range=(low, high)."
            )

    def outcomes(self, episodes: Episodes) -> np.ndarray:
        """Return the column of P that each row led to."""
        return np.where(episodes.terminated & self.terminates, self.n_states, episodes.next_state)

    def check_parameters(self, parameters: Parameters) -> None:
        known = {name: pt.constant(value) for name, value in parameters.items()}
        P = pt.as_tensor(self.tables(self._symbols() | known)[0])
        if not list(explicit_graph_inputs([P])):
            check_distributions(P.eval(mode="FAST_COMPILE"), "P")

    def action_features(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.n_actions), np.eye(self.n_actions)

    def dimensions(self) -> Dimensions:
        return Dimensions(self.n_states, self.n_actions, self.n_states * self.n_actions)


def count_log_likelihood(counts: Any, P: Any) -> Any:
    """Return sum(counts * log P), with a finite gradient where P and its count are both 0."""
    return pt.sum(counts * pt.log(pt.where(counts > 0, P, 1.0)))


def _pairs(episodes: Episodes, ndim: int) -> tuple[np.ndarray, ...]:
    return (episodes.step, episodes.state, episodes.action)[-ndim:]


def next_state_labels(states: Labels, terminates: bool) -> np.ndarray:
    """Return the `next_state` coordinate, with a last label for the end if episodes can end."""
    if not terminates:
        return states.coordinate
    labels, end = states.coordinate.astype(str), "end"
    while end in labels:
        end = f"({end})"
    return np.append(labels, end)
