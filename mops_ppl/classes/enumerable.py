"""Classes that are a list of candidate models."""

import copy
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from mops_ppl.classes.base import ModelClass, Parameters, Terms, finite_array
from mops_ppl.history import Episodes, Statistics

INDEX = "model_index"


class Totals(NamedTuple):
    """Running sums for every candidate, each of shape (model,)."""

    squared_error: np.ndarray
    log_likelihood: np.ndarray
    value: np.ndarray


class Enumerable(ModelClass):
    """A finite list of models. Its one parameter, `model_index`, says which.

    A subclass calls `set_weights` and writes `score`, `values` and `typical_values`.

    Attributes
    ----------
    revision : int
        How often `restrict` has changed the models' values.
    reward_span : (float, float)
        Rewards are taken to vary over at least this, unless the stated range is narrower.
    """

    revision = 0
    reward_span = 0.0, 1.0

    def set_weights(self, n_models: int, weights: ArrayLike | None) -> None:
        """Fix the number of candidates and their default prior weights."""
        given = np.ones(n_models) if weights is None else finite_array(weights, "weights")
        if given.shape != (n_models,) or (given < 0).any() or not given.any():
            raise ValueError(
                f"weights must be {n_models} numbers, one per model, none negative and not all 0."
            )
        self.n_models, self.weights = n_models, given / given.sum()
        self.dims = {INDEX: ()}
        self.pair_dims: tuple[str, ...] = ()  # one `eta` serves all pairs
        self.coords = {**getattr(self, "coords", {}), "model": np.arange(n_models)}

    @abstractmethod
    def score(self, episodes: Episodes, totals: Totals) -> None:
        """Add each kept row's terms and each context's value to `totals`, in order."""

    @abstractmethod
    def typical_values(self) -> np.ndarray:
        """Return each model's value, of shape (model,), to report before any context is seen."""

    @abstractmethod
    def values(self, context: Any) -> np.ndarray:
        """Return each model's value for a context, of shape (model,)."""

    def restrict(self, state: int, mask: ArrayLike) -> bool:
        if changed := super().restrict(state, mask):
            self.revision += 1
        return changed

    def check_parameters(self, parameters: Parameters) -> None:
        if parameters.get(INDEX, 0) not in range(self.n_models):
            raise ValueError(f"{INDEX} must be a whole number from 0 to {self.n_models - 1}.")

    def default_eta(self) -> float | None:
        return None  # `Scores.calibration` sets it

    def default_prior(self, name: str) -> Any:
        return None if name == "eta" else pm.Categorical(INDEX, self.weights)

    def statistics(self) -> Statistics:
        return Scores(self)

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        index = parameters[INDEX]
        return Terms(
            squared_error=data["model_squared_error"][index],
            count=data["reward_count"],
            log_likelihood=data["model_log_likelihood"][index],
            value=data["model_value"][index],
        )

    def log_size(self, episodes: int) -> float:
        return math.log(self.n_models)

    def __repr__(self) -> str:
        discount = f", discount={self.discount:g}" if self.discount < 1 else ""
        return f"{type(self).__name__}({self.n_models} models, horizon={self.horizon}{discount})"


class Scores:
    """The statistics of an `Enumerable` class: how well each candidate has done.

    Attributes
    ----------
    admitted : ndarray of bool, shape (model,)
        The candidates that the prior gives any weight. The sampler, which reads the prior, sets it.
    """

    def __init__(self, model_class: Enumerable) -> None:
        self._class = model_class
        self._totals = Totals(*np.zeros((3, model_class.n_models)))
        self.admitted = np.ones(model_class.n_models, bool)
        self.n_rows = self.n_episodes = 0
        self._contexts: Counter[Any] = Counter()
        self._revision, self._span = model_class.revision, model_class.reward_span

    @property
    def totals(self) -> Totals:
        """The running sums, with values under the actions that the class now allows."""
        if self._revision != self._class.revision:
            value = np.zeros(self._class.n_models)
            for context, count in self._contexts.items():
                value += count * self._class.values(np.array(context)[()])
            self._totals, self._revision = self._totals._replace(value=value), self._class.revision
        return self._totals

    def update(self, episodes: Episodes) -> None:
        """Score the episodes, unless that leaves no model standing."""
        totals = self._after(episodes)
        if not self._any_left(totals):
            raise ValueError(self._name_fatal_row(episodes))
        if not np.isfinite(totals.squared_error).all():
            raise ValueError("The rewards are so large that their squares overflow. Rescale.")
        self._totals = totals
        if self._class.allowed is not None:
            seen = episodes.context.tolist()
            self._contexts.update(seen if episodes.context.ndim == 1 else map(tuple, seen))
        rewards = [*self._span, *episodes.reward[episodes.keep].tolist()]
        self._span = min(rewards), max(rewards)
        self.n_rows += len(rewards) - 2
        self.n_episodes += len(episodes.length)

    def data(self) -> dict[str, np.ndarray]:
        """Return the totals, with the value as a mean over contexts."""
        seen = self.n_episodes
        return {
            "model_squared_error": self.totals.squared_error,
            "model_log_likelihood": self.totals.log_likelihood,
            "model_value": self.totals.value / seen if seen else self._class.typical_values(),
            "reward_count": np.array(float(self.n_rows)),
        }

    def calibration(self, hopeful: bool) -> dict[str, np.ndarray]:
        """Return the default `eta`, which is 2 / w^2 for rewards that vary over a width w.

        Their variance is then at most w^2 / 4. The width is that of `reward_span` and the rewards
        seen, so a stated range matters only where it is narrower.
        """
        (least, most), (low, high) = self._span, self._class.reward_range
        return {"reward_eta": np.array(2 / min(most - least, high - low) ** 2)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Scores:
        # The class's tables are large and never change, so copies share them.
        clone = copy.copy(self)
        clone._totals, clone._contexts = copy.deepcopy(self._totals, memo), self._contexts.copy()
        return clone

    def _after(self, episodes: Episodes) -> Totals:
        totals = Totals(*(total.copy() for total in self.totals))
        self._class.score(episodes, totals)
        return totals

    def _any_left(self, totals: Totals) -> bool:
        return bool((np.isfinite(totals.log_likelihood) & self.admitted).any())

    def _name_fatal_row(self, episodes: Episodes) -> str:
        rows = np.arange(len(episodes.step))
        survived, fatal = -1, len(rows) - 1
        while fatal - survived > 1:
            middle = (survived + fatal) // 2
            so_far = episodes._replace(keep=episodes.keep & (rows <= middle))
            if self._any_left(self._after(so_far)):
                survived = middle
            else:
                fatal = middle
        states, actions = self._class.states, self._class.actions
        ended = episodes.terminated[fatal] and self._class.terminates
        return (
            f"No model is left that allows the transition at step {episodes.step[fatal]} from "
            f"state {states.decode(episodes.state[fatal])} with action "
            f"{actions.decode(episodes.action[fatal])} to "
            f"{'the end' if ended else f'next_state {states.decode(episodes.next_state[fatal])}'}: "
            "each gives probability 0 to it or to an earlier one. Add a model that allows them."
        )
