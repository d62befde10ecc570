"""NUTS for any prior: PyMC's from round to round, and nutpie's for long batches.

Both run on one compiled density. Discrete variables get PyMC's usual Gibbs and Metropolis steps.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import nutpie.compiled_pyfunc
from pymc.blocking import DictToArrayBijection

from mops_ppl.planning.plan import Plan
from mops_ppl.posterior import POTENTIALS, Posterior, Target
from mops_ppl.samplers.base import Draw, Sampler, State, nest, unnest
from mops_ppl.samplers.nuts.density import Density
from mops_ppl.samplers.nuts.walker import TARGET_ACCEPT, Walker

WARM_UP = 60
BATCH_TUNING = 400
STEPS_PER_ROUND = 2
# Extra transitions for each e-fold growth of the data.
CATCH_UP = 15
_NUTPIE_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "tree_depth": "depth",
    "acceptance_rate": "mean_tree_accept",
    "step_size": "step_size",
}


class Nuts(Sampler):
    """Gradient-based MCMC on the whole model. Nothing is compiled before the first draw."""

    name = "nuts"

    def __init__(self, posterior: Posterior, reason: str) -> None:
        super().__init__(posterior)
        self.reason = reason

    @cached_property
    def density(self) -> Density:
        """The model's density, with the variables that draws report."""
        model, user = self.posterior.build_model(), self.posterior.prior
        named = [variable.name for variable in model.free_RVs + model.deterministics]
        # A default prior's working coordinates mean nothing to a reader.
        shown = [n for n in named if not n.endswith("_raw") or (user and n in user.named_vars)]
        outputs = dict.fromkeys([*self.posterior.model_class.dims, *shown, *POTENTIALS])
        return Density(model, model.basic_RVs + model.potentials, list(outputs))

    def chain(self, rng: np.random.Generator) -> "_Chain":
        return _Chain(self, rng)

    def sample(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        if not self.density.other_steps and self.density.nuts is not None:
            yield from self._sample_with_nutpie(target, draws, chains, rng)
            return
        for chain_rng in rng.spawn(chains):
            walker = Walker(self.density, chain_rng)
            point = walker.start(target)
            for index in range(-BATCH_TUNING, draws):
                point, stats = walker.step(point, target, adapt=index < 0)
                if index >= 0:
                    yield self.draw_at(point, stats, target)

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Any]]:
        model = self.density.model
        coords = {dim: labels for dim, labels in model.coords.items() if labels is not None}
        return dict(model.named_vars_to_dims), coords

    def draw_at(self, point: State, stats: dict[str, Any], target: Target) -> Draw:
        """Present a point of the unconstrained space as a draw."""
        return _Point(self.posterior, self.density.outputs(point, target), stats)

    def _sample_with_nutpie(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        density = self.density
        example = density.flatten(density.start(target, rng))
        compiled = density.gradient._pytensor_function

        def logp(position: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = compiled(position)
            return float(value), slope

        def start(seed: int) -> np.ndarray:
            return density.flatten(density.start(target, np.random.default_rng(seed))).data

        model = nutpie.compiled_pyfunc.from_pyfunc(
            ndim=example.data.size,
            make_logp_fn=lambda: logp,
            make_expand_fn=lambda *_: lambda position: {"position": position.copy()},
            expanded_dtypes=[np.dtype(float)],
            expanded_shapes=[example.data.shape],
            expanded_names=["position"],
            make_initial_point_fn=start,
        )
        trace = nutpie.sample(
            model,
            draws=draws,
            tune=BATCH_TUNING,
            chains=chains,
            cores=1,  # the compiled function is not reentrant
            seed=int(rng.integers(1, 2**63)),
            target_accept=TARGET_ACCEPT,
            save_warmup=False,
            progress_bar=False,
        )
        positions = trace["posterior"]["position"].values
        if positions.shape[:2] != (chains, draws):
            raise KeyboardInterrupt  # nutpie swallows it, and returns what it had
        stats = {ours: trace["sample_stats"][its].values for ours, its in _NUTPIE_STATS.items()}
        for index in np.ndindex(chains, draws):
            point = DictToArrayBijection.rmap(example._replace(data=positions[index]))
            yield self.draw_at(point, {name: x[index] for name, x in stats.items()}, target)


class _Chain:
    def __init__(self, sampler: Nuts, rng: np.random.Generator) -> None:
        self._sampler, self._rng = sampler, rng
        self._walker = Walker(sampler.density, rng)
        self._point: State = {}
        self._rows = 0

    def draw(self, target: Target) -> Draw:
        steps = STEPS_PER_ROUND
        if not self._point or not self._sampler.density.is_possible(self._point, target):
            self._point, self._rows, steps = self._walker.start(target), 0, WARM_UP
        growth = math.log((1 + target.history.n_rows) / (1 + self._rows))
        self._rows = target.history.n_rows
        for _ in range(steps + int(CATCH_UP * growth + self._rng.random())):
            self._point, stats = self._walker.step(self._point, target)
        return self._sampler.draw_at(self._point, stats, target)

    def state(self) -> State:
        point = {name: np.array(values) for name, values in self._point.items()}
        tuning = nest("tuning", self._walker.state())
        return {"rows": np.array(self._rows)} | nest("point", point) | tuning

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._rows, self._point = int(state["rows"]), unnest("point", state)
        self._walker.restore(unnest("tuning", state))


class _Point:
    def __init__(self, posterior: Posterior, values: State, stats: dict[str, Any]) -> None:
        self._class, self._values = posterior.model_class, values
        self._scores = {name: values.pop(name)[()] for name in ("value", *POTENTIALS)} | stats

    def plan(self, context: Any) -> Plan:
        return self._class.plan(self._values, context)

    def variables(self) -> dict[str, Any]:
        return dict(self._values)

    def scores(self) -> dict[str, Any]:
        return dict(self._scores)
