"""The exact posterior of a finite class, in log space."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from mops_ppl.classes.enumerable import INDEX, Enumerable, Scores, Totals
from mops_ppl.planning.plan import Plan
from mops_ppl.posterior import Posterior, Target
from mops_ppl.samplers.base import Declined, Draw, Sampler, State


class Enumeration(Sampler):
    """Weigh every candidate and draw from the weights."""

    name = "enumerate"
    independent = True

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        if not isinstance(posterior.model_class, Enumerable):
            raise Declined("the class is not a finite list of models")
        self.model_class = posterior.model_class
        self.log_prior = self._read_prior()
        cast(Scores, posterior.statistics).allowed = np.isfinite(self.log_prior)
        self.reason = f"exact weights for all {self.model_class.n_models} models"

    def probabilities(self, target: Target) -> np.ndarray:
        """Return the posterior weights, of shape (model,)."""
        weights = self.relative_weights(target)
        return weights / weights.sum()

    def relative_weights(self, target: Target) -> np.ndarray:
        """Return the weights divided by the largest."""
        scores = cast(Scores, target.statistics)
        gamma = target.weight / max(scores.n_episodes, 1)
        logits = _logits(self.log_prior, scores.totals, target.eta, target.eta_prime, gamma)
        logits -= logits.max()
        return np.exp(logits, out=logits)

    def chain(self, rng: np.random.Generator) -> "_Draws":
        return _Draws(self, rng)

    def sample(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        weights, data = self.probabilities(target), target.data()
        for index in rng.choice(len(weights), draws * chains, p=weights):
            yield _Candidate(self.model_class, int(index), target, data)

    def _read_prior(self) -> np.ndarray:
        prior = self.posterior.prior
        if prior is None or not prior.named_vars:
            with np.errstate(divide="ignore"):
                return np.log(self.model_class.weights)
        if [variable.name for variable in prior.free_RVs] != [INDEX]:
            raise Declined(f"the prior has random variables other than {INDEX!r}")
        # The joint log-density includes the user's own potentials and observed variables.
        indices = pt.arange(self.model_class.n_models)
        logp = vectorize_graph(prior.logp(), {prior.value_vars[0]: indices})
        with np.errstate(divide="ignore"):
            log_prior = pytensor.function([], logp, mode="FAST_COMPILE")()
        if np.isnan(log_prior).any() or not np.isfinite(log_prior.max()):
            raise ValueError(f"The prior's log-density over {INDEX!r} is NaN or nowhere finite.")
        return np.array(log_prior, dtype=float)


class _Draws:
    def __init__(self, sampler: Enumeration, rng: np.random.Generator) -> None:
        self._sampler, self._rng = sampler, rng

    def draw(self, target: Target) -> Draw:
        index = _pick(self._sampler.relative_weights(target), self._rng.random())
        return _Candidate(self._sampler.model_class, index, target)

    def state(self) -> State:
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Independent draws have nothing to continue from."""


class _Candidate:
    def __init__(
        self, model_class: Enumerable, index: int, target: Target, data: State | None = None
    ) -> None:
        self._class, self._index, self._target, self._data = model_class, index, target, data

    def plan(self, context: Any) -> Plan:
        return self._class.plan(self.variables(), context)

    def variables(self) -> dict[str, Any]:
        return {INDEX: np.int64(self._index)}

    def scores(self) -> dict[str, Any]:
        data = self._data or self._target.data()
        terms = self._class.terms(self.variables(), data)
        return {
            "value": terms.value,
            "reward": -data["eta"] * terms.squared_error,
            "transition": data["eta_prime"] * terms.log_likelihood,
            "optimism": data["optimism_weight"] * terms.value,
        }


@numba.njit(cache=True)
def _logits(
    log_prior: np.ndarray, totals: Totals, eta: float, eta_prime: float, gamma: float
) -> np.ndarray:
    squared_error, log_likelihood, value = totals
    logits = np.empty(len(log_prior))
    for model in range(len(logits)):
        fit = log_likelihood[model]
        tempered = fit if fit == -np.inf else eta_prime * fit
        logits[model] = (
            log_prior[model] - eta * squared_error[model] + tempered + gamma * value[model]
        )
    return logits


@numba.njit(cache=True, fastmath={"reassoc"})
def _pick(weights: np.ndarray, uniform: float) -> int:
    total = 0.0
    for model in range(len(weights)):
        total += weights[model]
    remaining, last = uniform * total, 0
    for model in range(len(weights)):
        if weights[model] > 0:
            remaining, last = remaining - weights[model], model
            if remaining < 0:
                break
    return last
