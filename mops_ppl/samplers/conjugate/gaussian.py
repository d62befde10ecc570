"""The conjugate kernel of the classes with Gaussian dynamics.

Without optimism, each coordinate of the next state is a Bayesian linear regression of its own. With
a normal prior, its row of W is normal given the noise's sd, and that sd has a one-dimensional
marginal. A particle is a set of standard normal numbers, which these two laws turn into a model.

Every move is a preconditioned Crank-Nicolson step on those numbers, and so is reversible with
respect to the base. When data arrives the numbers stay as they are, and the model that they stand
for moves with the posterior, keeping its tilt.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.special import ndtr

from mops_ppl.classes.gaussian import GaussianClass
from mops_ppl.history import Episodes
from mops_ppl.history.regression import Regression
from mops_ppl.planning.plan import Plan
from mops_ppl.posterior import Posterior, Target
from mops_ppl.posterior.prior import copy_model, starting_values
from mops_ppl.samplers.base import Declined, Draw, State
from mops_ppl.samplers.conjugate.gaussian_base import GaussianBase, NoisePrior
from mops_ppl.samplers.conjugate.ladder import Move
from mops_ppl.samplers.conjugate.reading import constant_parameters, is_a, lone_distribution

# Positive distributions that are known to treat each entry on its own.
NOISE_PRIORS = (
    pm.Exponential,
    pm.Gamma,
    pm.HalfCauchy,
    pm.HalfNormal,
    pm.HalfStudentT,
    pm.InverseGamma,
    pm.LogNormal,
    pm.Uniform,
)


class GaussianFamily:
    """The prior of an `LQR` or a `KNR`: normal weights, and independent sds of the noise.

    Attributes
    ----------
    mean, sd : ndarray, shape (next_state, feature)
    noise_prior : NoisePrior or None
        None when the noise is known.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.model_class = model_class = cast(GaussianClass, posterior.model_class)
        self.dims: dict[str, tuple[str, ...]] = {}
        self.coords: dict[str, Any] = {}
        user = posterior.prior
        model = (
            pm.Model(coords=model_class.coords, model=None) if user is None else copy_model(user)
        )
        with model:
            for name in model_class.dims:
                if name not in model.named_vars:
                    model_class.default_prior(name)
        blocks = [self._read_block(model, name) for name in model_class.blocks]
        self.mean, self.sd = (np.hstack(parts) for parts in zip(*blocks, strict=True))
        self.noise_prior = self._read_noise(model) if model_class.noise is None else None
        terms = model.basic_RVs + model.potentials
        if extra := [variable.name for variable in terms if variable.name not in model_class.dims]:
            raise Declined(f"the prior also has {extra}")
        if "eta" in model.named_vars:
            raise Declined("the prior defines 'eta'")
        self._model = model
        noise = "the noise is known" if self.noise_prior is None else "each noise sd is independent"
        self.description = f"normal prior on {' and '.join(model_class.blocks)}; {noise}"
        self._latest: tuple[np.ndarray, GaussianBase] | None = None
        self.base(posterior.target)  # refuses a prior whose covariances would not fit in memory

    def kernel(self, rng: np.random.Generator) -> "GaussianKernel":
        """Return a kernel that takes all its randomness from `rng`."""
        return GaussianKernel(self, rng)

    def base(self, target: Target) -> GaussianBase:
        """Return a target's posterior without optimism. It is the same object until data comes."""
        statistics = cast(Regression, target.statistics)
        if self._latest is None or self._latest[0] is not statistics.factor:
            base = GaussianBase(statistics, target.eta_prime, self.mean, self.sd, self.noise_prior)
            self._latest = statistics.factor, base
        return self._latest[1]

    def parameters(self, W: np.ndarray, noise: np.ndarray) -> dict[str, Any]:
        """Name the blocks of one model."""
        model_class = self.model_class
        edges = np.cumsum([model_class.shapes[name][1] for name in model_class.blocks])
        named = dict(zip(model_class.blocks, np.hsplit(W.copy(), edges[:-1]), strict=True))
        return named if self.noise_prior is None else named | {"noise": noise.copy()}

    def deterministics(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `pm.Deterministic` values of the user's prior."""
        if not (names := [variable.name for variable in self._model.deterministics]):
            return {}
        return dict(zip(names, self._deterministics(**parameters), strict=True))

    @cached_property
    def _deterministics(self) -> Callable[..., list[np.ndarray]]:
        model = self._model
        return pytensor.function(model.free_RVs, model.deterministics, on_unused_input="ignore")

    def _read_block(self, model: pm.Model, name: str) -> list[np.ndarray]:
        variable = lone_distribution(model, name)
        if not is_a(variable, pm.Normal):
            raise Declined(f"{name!r} is not pm.Normal")
        shape = self.model_class.shapes[name]
        mean, sd = (np.broadcast_to(x, shape) for x in constant_parameters(variable))
        if not (np.isfinite(mean + sd).all() and (sd > 0).all()):
            raise ValueError(f"The prior of {name!r} needs a finite mu and a positive sigma.")
        return [mean, sd]

    def _read_noise(self, model: pm.Model) -> NoisePrior:
        variable = lone_distribution(model, "noise")
        if not any(is_a(variable, distribution) for distribution in NOISE_PRIORS):
            raise Declined(f"'noise' is none of {[kind.__name__ for kind in NOISE_PRIORS]}")
        parameters = constant_parameters(variable)
        if is_a(variable, pm.Uniform) and (parameters[0] < 0).any():
            raise ValueError("'noise' is a standard deviation, so its prior must be positive.")
        sds = pt.matrix("sds")
        logp = pytensor.function([sds], pm.logp(variable, sds), mode="FAST_COMPILE")
        return NoisePrior(logp, starting_values(model, ["noise"])["noise"])


class Particle:
    """Standard normal numbers, with the model that they stand for under one base.

    Attributes
    ----------
    weights : ndarray, shape (next_state, feature)
    levels : ndarray, shape (next_state,)
        The normal scores of the noise's sds.
    """

    __slots__ = ("W", "base", "correction", "levels", "noise", "value", "weights")

    W: np.ndarray
    noise: np.ndarray
    correction: np.ndarray

    def __init__(self, weights: np.ndarray, levels: np.ndarray) -> None:
        self.weights, self.levels = weights, levels
        self.base: GaussianBase | None = None
        self.value: float | None = None


class GaussianKernel:
    """A `Kernel` for `LQR` and `KNR`. It replaces a particle's arrays, and never writes in them."""

    def __init__(self, family: GaussianFamily, rng: np.random.Generator) -> None:
        self.family, self._rng = family, rng

    def start(self, target: Target) -> Particle:
        shape, normal = self.family.mean.shape, self._rng.standard_normal
        return self._inside_support(Particle(normal(shape), normal(shape[:1])), target)

    def absorb(
        self, particle: Particle, spare: Particle, episodes: Episodes, target: Target
    ) -> Particle:
        return self._inside_support(particle, target)

    def propose(self, particle: Particle, spare: Particle, move: Move, target: Target) -> None:
        # Redrawing a share of a normal vector, or imagining k times the data, leaves this
        # correlation with the old one.
        kept = 1 - move.share / (1 + move.stiffness)
        base, levels = self.settle(particle, target), particle.levels
        noise, correction = particle.noise, particle.correction
        if self.family.noise_prior is not None:
            # The quantiles of the sds are tabulated. A Metropolis test removes the table's error.
            tried = self._step(levels, kept)
            sds, ratios = base.noise(ndtr(tried))
            accepted = ratios + self._rng.standard_exponential(len(levels)) > correction
            levels, noise = np.where(accepted, tried, levels), np.where(accepted, sds, noise)
            correction = np.where(accepted, ratios, correction)
        spare.weights, spare.levels = self._step(particle.weights, kept), levels
        spare.base, spare.noise, spare.correction = base, noise, correction
        spare.W, spare.value = base.weights(spare.weights, noise), None

    def settle(self, particle: Particle, target: Target) -> GaussianBase:
        """Bring a particle's model up to date with a target, and return the target's base."""
        base, known = self.family.base(target), self.family.model_class.noise
        if particle.base is not base:
            if known is None:
                particle.noise, particle.correction = base.noise(ndtr(particle.levels))
            else:
                particle.noise, particle.correction = known, np.zeros(len(known))
            particle.W = base.weights(particle.weights, particle.noise)
            particle.base, particle.value = base, None
        return base

    def value(self, particle: Particle, target: Target) -> float:
        base = self.settle(particle, target)
        if particle.value is None:
            function = self.family.model_class.value_function(particle.W, particle.noise)
            particle.value = float(function @ base.start)
        return particle.value

    def draw(self, particle: Particle, target: Target) -> Draw:
        self.settle(particle, target)
        return _GaussianDraw(self, particle, target)

    def state(self, particle: Particle) -> State:
        return {"weights": particle.weights.copy(), "levels": particle.levels.copy()}

    def restore(self, state: Mapping[str, np.ndarray]) -> Particle:
        return Particle(np.array(state["weights"]), np.array(state["levels"]))

    def _step(self, numbers: np.ndarray, kept: float) -> np.ndarray:
        return kept * numbers + math.sqrt(1 - kept**2) * self._rng.standard_normal(numbers.shape)

    def _inside_support(self, particle: Particle, target: Target) -> Particle:
        """Redraw any sd that lies just past the end of a bounded prior, as the table's can."""
        self.settle(particle, target)
        while (outside := np.isneginf(particle.correction)).any():
            particle.levels = np.where(outside, self._step(particle.levels, 0.0), particle.levels)
            particle.base = None
            self.settle(particle, target)
        return particle


class _GaussianDraw:
    __slots__ = ("_kernel", "_particle", "_target")

    def __init__(self, kernel: GaussianKernel, particle: Particle, target: Target) -> None:
        self._kernel, self._particle, self._target = kernel, particle, target

    def plan(self, context: Any) -> Plan:
        family, particle = self._kernel.family, self._particle
        return family.model_class.plan(family.parameters(particle.W, particle.noise), context)

    def variables(self) -> dict[str, Any]:
        family, particle = self._kernel.family, self._particle
        parameters = family.parameters(particle.W, particle.noise)
        return parameters | family.deterministics(parameters)

    def scores(self) -> dict[str, Any]:
        particle, target = self._particle, self._target
        statistics = cast(Regression, target.statistics)
        value = self._kernel.value(particle, target)
        fit = statistics.log_likelihood(particle.W, particle.noise)
        return {
            "value": value,
            "reward": -cast(float, target.eta) * statistics.squared_error,
            "transition": target.eta_prime * fit,
            "optimism": target.weight * value,
        }
