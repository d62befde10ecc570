"""A PyMC density, compiled once for every chain and every round."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pymc.sampling.mcmc import assign_step_methods

from mops_ppl.posterior import Target
from mops_ppl.posterior.density import set_data
from mops_ppl.samplers.base import State
from mops_ppl.samplers.nuts import lumps
from mops_ppl.samplers.nuts.transitions import Path, Transitions, Tuning

logger = logging.getLogger("mops_ppl")

Step = Callable[[State, Target, np.random.Generator], State]
STARTS = 200


class Density:
    """Some terms of a model, as compiled functions of their free variables.

    A *point* maps the names of PyMC's value variables to unconstrained values.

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
        self.model, self._terms, self._reported = model, list(terms), list(outputs)
        self._free = [model.rvs_to_values[rv] for rv in model.free_RVs if rv in self._terms]
        self._lumpy = lumps.find(model, self._terms)
        self._names = list(dict.fromkeys([*outputs, *(() if self._lumpy is None else lumps.NEEDS)]))
        self._target: Target | None = None
        self._data: dict[Any, np.ndarray] = {}

    def start(self, target: Target, rng: np.random.Generator) -> State:
        """Return a random point with a finite density."""
        set_data(self.model, target)
        for attempt in range(STARTS):
            # Prior draws reach the values of discrete variables that their mode rules out.
            draw = self._near_centre if attempt < 10 else self._from_prior
            with np.errstate(all="ignore"):
                point = draw(int(rng.integers(2**31)))
            point = {variable.name: point[variable.name] for variable in self._free}
            if self.is_possible(point, target):
                return point
        raise ValueError(
            f"The posterior density is zero or NaN at {STARTS} starting points. The prior probably "
            "gives probability 0 to a transition that was seen; agent.model.debug() shows the term."
        )

    def is_possible(self, point: State, target: Target) -> bool:
        """Whether the density and its gradient are finite at a point."""
        logp, slope = self.logp(point, target)
        return bool(np.isfinite(logp) and np.isfinite(slope).all())

    def logp(self, point: State, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-density, and its gradient in the variables that NUTS moves."""
        fixed = self._arguments(self._gradient, self._held, point, target)
        return self._gradient.vm.jit_fn(self.flatten(point), *fixed)

    def advance(self, point: State, target: Target, tuning: Tuning, count: int, seed: int) -> Path:
        """Make NUTS transitions from a point, with the other variables held."""
        fixed = self._arguments(self._gradient, self._held, point, target)
        return self._transitions.advance(self.flatten(point), fixed, tuning, count, seed)

    def flatten(self, point: State) -> np.ndarray:
        """Return the variables that NUTS moves, as one vector."""
        return np.concatenate([np.zeros(0), *(point[v.name].ravel() for v in self.smooth)])

    def unflatten(self, position: np.ndarray, point: State) -> State:
        """Return `point` with the variables that NUTS moves taken from a vector."""
        return DictToArrayBijection.rmap(RaveledVars(position, self._layout), point)

    def outputs(self, point: State, target: Target, names: Sequence[str] = ()) -> State:
        """Return the reported variables at a point, or those named."""
        values = self._expand.vm.jit_fn(*self._arguments(self._expand, self._free, point, target))
        known = dict(zip(self._names, values, strict=True))
        return {name: np.asarray(known[name]) for name in names or self._reported}

    @cached_property
    def smooth(self) -> list[Any]:
        """The value variables that NUTS moves."""
        return [variable for variable in self._free if self._methods.get(variable) is pm.NUTS]

    @cached_property
    def other_steps(self) -> list[Step]:
        """Updates for the remaining variables."""
        steps = [self._pymc_step(v) for v in self._held if v in self._methods]
        return steps + ([] if self._lumpy is None else [lumps.Redraw(self)])

    def _arguments(
        self, function: Any, variables: Sequence[Any], point: State, target: Target
    ) -> list[np.ndarray]:
        """Return arguments for a function's numba code. PyTensor's wrapper would cost more."""
        if target is not self._target:
            data = {self.model[name]: values for name, values in target.data().items()}
            self._data = {v: np.array(x, v.dtype, order="C") for v, x in data.items()}
            self._target = target
        arrays = [np.array(point[v.name], v.dtype, order="C") for v in variables]
        for shared in function.get_shared():
            if shared not in self._data:  # the prior's own
                self._data[shared] = np.array(shared.get_value(), order="C")
            arrays.append(self._data[shared])
        return arrays

    def _pymc_step(self, variable: Any) -> Step:
        method = self._methods[variable]([variable], model=self.model, initial_point=self._example)
        method.stop_tuning()
        untouched = method.sampling_state

        def step(point: State, target: Target, rng: np.random.Generator) -> State:
            set_data(self.model, target)
            # Chains share the method, so it may carry nothing over.
            method.sampling_state = untouched
            method.rng = np.random.default_rng(rng.integers(2**63))
            return method.step(point)[0]

        return step

    @cached_property
    def _methods(self) -> dict[Any, Any]:
        """PyMC's choice of step method for each variable, but for lumpy rewards."""
        if len(self._free) < len(self.model.value_vars):
            chosen = {pm.NUTS: self._free}  # the other methods know only the whole density
        else:
            chosen = assign_step_methods(self.model)[1]
        return {v: m for m, variables in chosen.items() for v in variables if v is not self._lumpy}

    @cached_property
    def _held(self) -> list[Any]:
        return [variable for variable in self._free if variable not in self.smooth]

    @cached_property
    def _layout(self) -> Any:
        smooth = {variable.name: self._example[variable.name] for variable in self.smooth}
        return DictToArrayBijection.map(smooth).point_map_info

    @cached_property
    def _gradient(self) -> Any:
        logger.warning("Compiling the model for NUTS. It takes up to a minute, and happens once.")
        logp = rewrite_pregrad(self.model.logp(vars=self._terms))
        if self.smooth:
            slopes = pt.grad(logp, self.smooth, disconnected_inputs="ignore")
            slope = pt.concatenate(
                [pt.as_tensor(x, allow_xtensor_conversion=True).ravel() for x in slopes]
            )
            outputs, position = join_nonshared_inputs(self._example, [logp, slope], self.smooth)
        else:
            outputs, position = [logp, pt.zeros(0)], pt.dvector()
        return pm.compile([position, *self._held], outputs, mode="NUMBA", on_unused_input="ignore")

    @cached_property
    def _transitions(self) -> Transitions:
        return Transitions(self._gradient.vm.jit_fn)

    @cached_property
    def _expand(self) -> Any:
        outputs = self.model.replace_rvs_by_values([self.model[name] for name in self._names])
        return pm.compile(self._free, outputs, mode="NUMBA", on_unused_input="ignore")

    @cached_property
    def _near_centre(self) -> Callable[[int], State]:
        floats = {rv for rv in self.model.free_RVs if rv.dtype.startswith("float")}
        return make_initial_point_fn(model=self.model, jitter_rvs=floats)

    @cached_property
    def _from_prior(self) -> Callable[[int], State]:
        return make_initial_point_fn(model=self.model, default_strategy="prior")

    @cached_property
    def _example(self) -> State:
        return self._near_centre(0)
