"""The exact posterior of a finite class, in log space."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from mops_ppl.classes.enumerable import INDEX, Enumerable, Scores
from mops_ppl.mdp.plan import Plan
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
        cast(Scores, posterior.statistics).admitted = np.isfinite(self.log_prior)
        self.reason = f"exact weights for all {self.model_class.n_models} models"

    def probabilities(self, target: Target) -> np.ndarray:
        """Return the posterior weights, of shape (model,)."""
        terms = self.scores(target)
        with np.errstate(over="ignore", invalid="ignore"):
            logits = self.log_prior + terms["reward"] + terms["transition"] + terms["optimism"]
        if not np.isfinite(highest := logits.max()):
            raise ValueError("The models' log-weights overflow. Lower eta, eta_prime or optimism.")
        weights = np.exp(logits - highest)
        return weights / weights.sum()

    def scores(self, target: Target) -> dict[str, np.ndarray]:
        """Return every model's `value` and its three potentials, each of shape (model,)."""
        data = target.statistics.data()
        value, fit = data["model_value"], data["model_log_likelihood"]
        eta, scale = target.eta, 0.0
        if eta is None:
            eta = float(target.calibration_data()["reward_eta"])
            scale = 0.5 * data["reward_count"] * math.log(eta)
        with np.errstate(over="ignore", invalid="ignore"):
            return {
                "value": value,
                "reward": scale - eta * data["model_squared_error"],
                # A refuted model stays refuted, even at eta_prime = 0.
                "transition": np.where(fit == -np.inf, fit, target.eta_prime * fit),
                "optimism": target.weight * value,
            }

    def chain(self, rng: np.random.Generator) -> _Draws:
        return _Draws(self, rng)

    def sample(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        weights, potentials = self.probabilities(target), self.scores(target)
        for index in rng.choice(len(weights), draws * chains, p=weights):
            yield _Candidate(self.model_class, int(index), target, lambda: potentials)

    def _read_prior(self) -> np.ndarray:
        prior = self.posterior.prior
        if prior is None or not prior.named_vars:
            with np.errstate(divide="ignore"):
                return np.log(self.model_class.weights)
        if [variable.name for variable in prior.free_RVs] != [INDEX]:
            raise Declined(f"the prior has random variables other than {INDEX!r}")
        # The joint log-density includes the user's own potentials and observed variables.
        count = self.model_class.n_models
        logps = [prior.logp(), prior.logp(prior.free_RVs)]
        logps = vectorize_graph(logps, {prior.value_vars[0]: pt.arange(count)})
        with np.errstate(divide="ignore"):
            log_prior, own = pytensor.function([], logps, mode="FAST_COMPILE")()
        if (outside := 1 - np.exp(own).sum()) > 1e-5:
            raise ValueError(
                f"The prior gives probability {outside:.3g} to values of {INDEX!r} that are no "
                f"model. There are {count}, numbered from 0 to {count - 1}."
            )
        if np.isnan(log_prior).any() or not np.isfinite(log_prior.max()):
            raise ValueError(f"The prior's log-density over {INDEX!r} is NaN or nowhere finite.")
        return np.array(log_prior, dtype=float)


class _Draws:
    def __init__(self, sampler: Enumeration, rng: np.random.Generator) -> None:
        self._sampler, self._rng = sampler, rng

    def draw(self, target: Target) -> Draw:
        sampler = self._sampler
        totals = sampler.probabilities(target).cumsum()
        index = int(totals.searchsorted(self._rng.random() * totals[-1], side="right"))
        return _Candidate(sampler.model_class, index, target, lambda: sampler.scores(target))

    def state(self) -> State:
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Independent draws have nothing to continue from."""


class _Candidate:
    def __init__(
        self, model_class: Enumerable, index: int, target: Target, potentials: Callable[[], State]
    ) -> None:
        self._class, self._index, self._potentials = model_class, index, potentials
        self._target = target

    def plan(self, context: Any) -> Plan:
        return self._class.plan({INDEX: np.array(self._index)}, context)

    def variables(self) -> dict[str, Any]:
        found: dict[str, Any] = {INDEX: np.int64(self._index)}
        if self._target.eta is None:
            found["eta"] = self._target.calibration_data()["reward_eta"]
        return found

    def scores(self) -> dict[str, Any]:
        return {name: every[self._index] for name, every in self._potentials().items()}
