"""NUTS for any prior: nutpie's transitions on a density that is compiled once.

Variables without a gradient get Gibbs, Metropolis and slice steps.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mops_ppl.mdp.plan import Plan
from mops_ppl.posterior import POTENTIALS, Posterior, Target
from mops_ppl.posterior.prior import PYTENSOR_LOCK
from mops_ppl.samplers.base import Draw, Sampler, State, nest, unnest
from mops_ppl.samplers.nuts.adaptation import AdaptiveKernel, Visit
from mops_ppl.samplers.nuts.density import Density

WARM_UP = 60
BATCH_TUNING = 300
STEPS_PER_ROUND = 2
# Extra transitions for each e-fold growth of the data.
CATCH_UP = 15
# Draws of a batch that are held in memory at once.
BLOCK = 250


class Nuts(Sampler):
    """Gradient-based MCMC on the whole model. Nothing is compiled before the first draw."""

    name = "nuts"
    tunes = parallel = True

    def __init__(self, posterior: Posterior, reason: str) -> None:
        super().__init__(posterior)
        self.reason = reason
        self._density: Density | None = None

    @property
    def density(self) -> Density:
        """The model's density, with the variables that draws report."""
        with PYTENSOR_LOCK:
            if self._density is None:
                model = self.posterior.build_model()
                named = [variable.name for variable in model.free_RVs + model.deterministics]
                outputs = dict.fromkeys([*self.posterior.model_class.dims, *named, *POTENTIALS])
                self._density = Density(model, model.basic_RVs + model.potentials, list(outputs))
        return self._density

    def chain(self, rng: np.random.Generator) -> _Chain:
        return _Chain(self, rng)

    def sample(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        for chain_rng in rng.spawn(chains):
            kernel = AdaptiveKernel(self.density, chain_rng)
            point, _ = kernel.tune(kernel.start(target), target, BATCH_TUNING)
            point = kernel.settle(point, target)
            for done in range(0, draws, BLOCK):
                visits = kernel.walk(point, target, min(BLOCK, draws - done))
                yield from (self.draw_at(visit, target) for visit in visits)
                point, _ = visits[-1]

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Any]]:
        model = self.density.model
        coords = {dim: labels for dim, labels in model.coords.items() if labels is not None}
        return dict(model.named_vars_to_dims), coords

    def draw_at(self, visit: Visit, target: Target) -> Draw:
        """Present a point of the unconstrained space, with its statistics, as a draw."""
        return _Point(self.posterior, self.density.outputs(visit[0], target), visit[1])


class _Chain:
    def __init__(self, sampler: Nuts, rng: np.random.Generator) -> None:
        self._sampler, self._rng = sampler, rng
        self._nuts = AdaptiveKernel(sampler.density, rng)
        self._point: State = {}
        self._rows = 0

    def draw(self, target: Target) -> Draw:
        steps = STEPS_PER_ROUND
        if not self._sampler.density.is_possible(self._point, target):
            self._point, self._rows, steps = self._nuts.start(target), 0, WARM_UP
        growth = math.log((1 + target.history.n_rows) / (1 + self._rows))
        self._rows = target.history.n_rows
        steps += int(CATCH_UP * growth + self._rng.random())
        self._point, stats = self._nuts.tune(self._point, target, steps)
        return self._sampler.draw_at((self._point, stats), target)

    def state(self) -> State:
        point = {name: np.array(values) for name, values in self._point.items()}
        tuning = nest("tuning", self._nuts.state())
        return {"rows": np.array(self._rows)} | nest("point", point) | tuning

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._rows, self._point = int(state["rows"]), unnest("point", state)
        self._nuts.restore(unnest("tuning", state))


class _Point:
    def __init__(self, posterior: Posterior, values: State, stats: dict[str, Any]) -> None:
        self._class, self._values = posterior.model_class, values
        self._log_prior = {name: float(x) for name, x in unnest("log_prior", values).items()}
        for name in self._log_prior:
            del values[f"log_prior.{name}"]
        self._scores = {name: values.pop(name)[()] for name in ("value", *POTENTIALS)} | stats

    def plan(self, context: Any) -> Plan:
        return self._class.plan(self._values, context)

    def variables(self) -> dict[str, Any]:
        return dict(self._values)

    def scores(self) -> dict[str, Any]:
        return dict(self._scores)

    def log_prior(self) -> dict[str, float]:
        return dict(self._log_prior)
