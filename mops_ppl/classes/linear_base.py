"""What the linear classes share: finitely many states, and a likelihood over what was seen."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from mops_ppl.classes.base import ModelClass, Parameters, Terms, check_size, finite_array
from mops_ppl.history import Episodes, Statistics
from mops_ppl.history.visits import Coded, Visits
from mops_ppl.spaces import Labels


class LinearClass(ModelClass):
    """A class whose cost follows its structure: no (state, action, next_state) table is formed.

    Attributes
    ----------
    n_states : int
    n_features : int
        The width of `Coded.features`.
    """

    states: Labels
    n_states: int
    n_features: int

    @abstractmethod
    def code(self, episodes: Episodes) -> Coded:
        """Describe every row as `fitted` reads it."""

    @abstractmethod
    def check_rows(self, episodes: Episodes) -> None:
        """Raise `ValueError` for a transition that no model of the class allows."""

    @abstractmethod
    def fitted(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return each pair's mean reward and each cell's probability, for arrays or tensors."""

    @abstractmethod
    def symbolic_value(self, parameters: Mapping[str, Any], start: Any) -> Any:
        """Return V_M, averaged over the distribution `start` of states, as a scalar tensor."""

    @abstractmethod
    def start_values(self, parameters: Parameters) -> np.ndarray:
        """Return V_M from each state, of shape (state,)."""

    def statistics(self) -> Statistics:
        return Visits(self.n_states, self.n_features, self._admit)

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        means, probabilities = self.fitted(parameters, data)
        return Terms(
            squared_error=squared_error(means, data),
            count=data["reward_count"],
            log_likelihood=pt.sum(data["cell_count"] * pt.log(probabilities)),
            value=self.symbolic_value(parameters, data["start_share"]),
        )

    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        site, features, outcome = self.code(episodes)
        rows = {"pair_site": site, "pair_features": features, "cell_outcome": outcome}
        means, p = self.fitted(parameters, rows | {"cell_pair": np.arange(len(site))})
        with np.errstate(divide="ignore"):
            return means, np.log(np.where(outcome < 0, 0.0, np.maximum(p, 0)))

    def columns(self, episodes: Episodes) -> np.ndarray:
        """Return each row's next state, or `n_states` where the class models that it ended."""
        return np.where(episodes.terminated & self.terminates, self.n_states, episodes.next_state)

    def arrivals(self, episodes: Episodes, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn columns back into `next_state` and `terminated`."""
        ended = columns == self.n_states
        return np.where(ended, episodes.state, columns), ended

    def _admit(self, episodes: Episodes) -> Coded:
        self.check_rows(episodes)
        return self.code(episodes)


def squared_error(means: Any, data: Mapping[str, Any]) -> Any:
    """Return the sum of (R_M - r)^2 from each pair's mean reward, for arrays or tensors."""
    gaps = means - data["pair_reward"]
    return (data["pair_count"] * gaps**2).sum() + data["reward_scatter"]


def known_array(values: ArrayLike, name: str) -> np.ndarray:
    """Return a float copy of a user's array, unless it is too large to copy."""
    check_size(getattr(values, "size", 0), name)
    return finite_array(values, name)


def draw_entries(
    first: np.ndarray, weights: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw an index into `weights` from each of `rows`. Row i owns ``first[i]:first[i + 1]``."""
    totals = np.append(0.0, np.maximum(weights, 0).cumsum())
    begin, end = first[rows].astype(np.int64), first[rows + 1].astype(np.int64)
    level = totals[begin] + rng.random(len(rows)) * (totals[end] - totals[begin])
    return np.minimum(np.searchsorted(totals, level, side="right"), end) - 1


def simplex_prior(name: str, shapes: np.ndarray, dims: tuple[str, ...]) -> Any:
    """Add a Dirichlet to the model in context, or the constant 1 if it has a single category."""
    if shapes.shape[-1] == 1:
        return pm.Deterministic(name, pt.ones(shapes.shape), dims=dims)
    return pm.Dirichlet(name, shapes, dims=dims)
