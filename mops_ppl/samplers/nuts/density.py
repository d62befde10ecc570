"""A PyMC density, compiled once for every chain and every round."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection
from pymc.initial_point import make_initial_point_fn
from pymc.model.core import ValueGradFunction
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiag
from pytensor.graph.traversal import ancestors

from mops_ppl.posterior import Target
from mops_ppl.posterior.density import set_data
from mops_ppl.samplers.base import State

logger = logging.getLogger("mops_ppl")


class Density:
    """Some terms of a model, with PyMC's step methods for their free variables.

    Parameters
    ----------
    model : pm.Model
        From `Posterior.build_model`. Its data is overwritten.
    terms : sequence of variables
        The random variables and potentials whose log-densities are summed.
    outputs : sequence of str
        The named variables to report for each point.
    """

    def __init__(self, model: pm.Model, terms: Sequence[Any], outputs: Sequence[str]) -> None:
        self.model, self._terms, self._names = model, list(terms), list(outputs)
        self._free = [model.rvs_to_values[rv] for rv in model.free_RVs if rv in self._terms]
        self._target: Target | None = None

    def bind(self, target: Target) -> None:
        """Make the compiled functions see a target's data."""
        if target is not self._target:
            set_data(self.model, target)
            self._target = target

    def start(self, target: Target, rng: np.random.Generator) -> State:
        """Return a random point with a finite density."""
        for attempt in range(200):
            # Prior draws reach the values of discrete variables that their mode rules out.
            point = self._starts[attempt >= 10](int(rng.integers(2**31)))
            point = {variable.name: point[variable.name] for variable in self._free}
            if self.is_possible(point, target):
                return point
        raise ValueError(
            "The posterior density is zero or NaN at 200 starting points. The prior probably gives "
            "probability 0 to a transition that was seen; agent.model.debug() shows the term."
        )

    def is_possible(self, point: State, target: Target) -> bool:
        """Whether the density is finite at a point."""
        self.bind(target)
        if self.nuts is None:
            return bool(np.isfinite(self._logp(point)))
        self.gradient.set_extra_values(point)
        logp, slope = self.gradient(self.flatten(point))
        return bool(np.isfinite(logp) and np.isfinite(slope).all())

    def flatten(self, point: State) -> Any:
        """Return the part of a point that NUTS moves, as PyMC's `RaveledVars`."""
        return DictToArrayBijection.map({v.name: point[v.name] for v in self._smooth})

    def outputs(self, point: State, target: Target) -> State:
        """Return the reported variables at a point."""
        self.bind(target)
        values = self._expand(*(point[variable.name] for variable in self._free))
        return dict(zip(self._names, values, strict=True))

    @cached_property
    def nuts(self) -> Any:
        """PyMC's NUTS for the differentiable variables, or None if there are none."""
        if not self._smooth:
            return None
        return pm.NUTS(
            self._smooth,
            model=self.model,
            logp_dlogp_func=self.gradient,
            initial_point=self._example,
            potential=Metric(np.ones(self.flatten(self._example).data.size)),
            adapt_step_size=False,
        )

    @cached_property
    def other_steps(self) -> list[tuple[Any, Any]]:
        """PyMC's own choice of steps for the other variables, each with its untouched state."""
        steps = []
        for method, variables in self._methods.items():
            for variable in variables if method is not pm.NUTS else ():
                step = method([variable], model=self.model, initial_point=self._example)
                step.stop_tuning()
                steps.append((step, step.sampling_state))
        return steps

    @cached_property
    def gradient(self) -> Any:
        """The compiled log-density and gradient."""
        logger.warning("Compiling the model for NUTS. It takes up to a minute, and happens once.")
        logp = self.model.logp(vars=self._terms)
        used = set(ancestors([logp]))
        held = {v: self._example[v.name] for v in self._free if v not in self._smooth and v in used}
        function = ValueGradFunction(
            [logp],
            self._smooth,
            held,
            model=self.model,
            initial_point=self._example,
            ravel_inputs=True,
            trust_input=True,
        )
        function.set_extra_values(self._example)
        return function

    @cached_property
    def _methods(self) -> dict[Any, list[Any]]:
        if all(variable.dtype.startswith("float") for variable in self._free):
            return {pm.NUTS: self._free}
        return assign_step_methods(self.model)[1]

    @property
    def _smooth(self) -> list[Any]:
        return self._methods.get(pm.NUTS, [])

    @cached_property
    def _starts(self) -> list[Any]:
        smooth = {self.model.values_to_rvs[variable] for variable in self._smooth}
        return [
            make_initial_point_fn(model=self.model, jitter_rvs=smooth),
            make_initial_point_fn(model=self.model, default_strategy="prior"),
        ]

    @cached_property
    def _example(self) -> State:
        return self._starts[0](0)

    @cached_property
    def _logp(self) -> Any:
        return self.model.compile_logp()

    @cached_property
    def _expand(self) -> Any:
        outputs = self.model.replace_rvs_by_values([self.model[name] for name in self._names])
        return self.model.compile_fn(
            outputs, inputs=self._free, on_unused_input="ignore", point_fn=False
        )


class Metric(QuadPotentialDiag):
    """A diagonal mass matrix that a chain sets before each step, and that keeps the gradient."""

    def assign(self, variances: np.ndarray, rng: np.random.Generator) -> None:
        """Take a chain's variances and random stream."""
        self.v, self.s, self.rng = variances, np.sqrt(variances), rng
        self.inv_s = 1 / self.s

    def update(self, sample: np.ndarray, grad: np.ndarray, tune: bool) -> None:
        """Keep the end of the latest trajectory. PyMC calls this after each transition."""
        self.latest = sample, grad
