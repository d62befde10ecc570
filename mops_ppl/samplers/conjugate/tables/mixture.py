"""The block for mean rewards whose prior is a mixture of normals, as the default is.

A state holds a uniform and a normal number for each pair, which the pair's posterior turns into a
part of the mixture and a value. So when data arrives, the rewards move with the posterior and keep
their tilt.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor.elemwise import DimShuffle

from mops_ppl.posterior import Target, hope
from mops_ppl.posterior.prior import evaluate
from mops_ppl.samplers.base import Declined
from mops_ppl.samplers.conjugate import matching
from mops_ppl.samplers.conjugate.blocks import Part
from mops_ppl.samplers.conjugate.ladder import Move
from mops_ppl.samplers.conjugate.tables import scalars
from mops_ppl.samplers.conjugate.tables.counted import CountedBlock, counts_box
from mops_ppl.samplers.conjugate.tables.mixture_jumps import BETWEEN, CENTRE, WEIGHT, WIDTH
from mops_ppl.samplers.conjugate.tables.mixture_moves import mean_rewards, move_numbers, move_parts
from mops_ppl.samplers.conjugate.tables.precision import Precision
from mops_ppl.samplers.conjugate.tables.slice import FIELDS, LOG, LOG_SQUARE, LOW, SQUARE, START

# The parts mix more slowly than the transitions, and in a small table they cost little. So a move
# makes several sweeps, up to so many pairs in all. A tilt would refuse so long a move.
MOST_SWEEPS, SWEPT_PAIRS = 5, 2000


class MixtureDraw(NamedTuple):
    """The numbers behind one draw of the mean rewards."""

    numbers: np.ndarray  # (2, row): uniform, then normal
    parts: np.ndarray  # (4, part): see `mixture_jumps`
    levels: np.ndarray  # ([step *] state, part)
    eta: np.ndarray  # (row,), or empty if it has no prior


class MixtureRewards(CountedBlock):
    """A part is normal around a scalar, or around a level for each state that is normal itself.

    Each scalar is a number or a variable. The weights are numbers or Dirichlet.
    """

    state_type = MixtureDraw

    def __init__(self, part: Part) -> None:
        prior, self._shape = part.prior, part.model_class.pair_shape
        if not (names := [name for name in part.parameters if name != "eta"]):
            raise Declined("the rewards are known")
        mixture = matching.lone_distribution(prior, names[0])
        if not matching.is_a(mixture, pm.Mixture):
            raise Declined(f"{mixture.name!r} is not a mixture")
        _, weights, *components = mixture.owner.inputs
        if len(components) < 2 or not all(matching.is_a(x, pm.Normal) for x in components):
            raise Declined(f"{mixture.name!r} is not a mixture of a list of normals")
        self._name = mixture.name
        self._learned: dict[str, Any] = {}
        self._levels: dict[str, int] = {}
        self._hyperpriors = np.zeros((len(components), 3, FIELDS))
        for k, component in enumerate(components):
            self._read_part(prior, mixture, k, *component.owner.inputs[-2:])
        self._weights_learned = weights in prior.free_RVs
        if weights.ndim != 1 or (matching.is_random(weights) and not self._weights_learned):
            raise Declined("the mixture's weights are neither numbers nor one Dirichlet")
        if self._weights_learned:
            [self._weights] = matching.parameters_of(prior, weights.name, pm.Dirichlet, [mixture])
            self._learned[weights.name] = WEIGHT
        else:
            self._weights = evaluate(weights).astype(float)
        self._starts = np.array([*self._hyperpriors[..., START].T, self._weights])
        self._starts[WEIGHT] /= self._weights.sum()
        self._hoped = self._hope_terms()
        self._precision = Precision(part)
        self.names = [mixture.name, *self._learned, *self._levels, *self._precision.names]
        self.description = "R is a mixture of normals"

    def start(self, target: Target, rng: np.random.Generator) -> MixtureDraw:
        size, eta = math.prod(self._shape), self._precision.start()
        numbers = np.array([rng.random(size), rng.standard_normal(size)])
        levels = np.tile(self._starts[CENTRE], (size // self._shape[-1], 1))
        state = MixtureDraw(numbers, self._starts, levels, eta)
        return MixtureDraw(numbers, *self._move_parts(state, target, 0), eta)

    def absorb(
        self, state: MixtureDraw, episodes: Any, target: Target, rng: np.random.Generator
    ) -> MixtureDraw:
        return state

    def propose(
        self, state: MixtureDraw, move: Move, target: Target, rng: np.random.Generator
    ) -> MixtureDraw:
        numbers, parts, levels, eta = state
        if move.hyper and self._precision.prior and rng.random() < 0.5:
            fresh = state._replace(numbers=move_numbers(self.rng_box, numbers, 1.0, 0.0))
            eta = self._precision.draw(self.rng_box, self.means(fresh, target), target)
        elif move.hyper:
            sweeps = 1 if target.weight else min(1 + SWEPT_PAIRS // numbers.shape[1], MOST_SWEEPS)
            parts, levels = self._move_parts(state, target, sweeps)
        numbers = move_numbers(self.rng_box, numbers, move.share, move.stiffness)
        return MixtureDraw(numbers, parts, levels, eta)

    def means(self, state: MixtureDraw, target: Target) -> np.ndarray:
        """Return each row's mean reward at its own arrivals, in the rewards' units."""
        return mean_rewards(*self._data(state, target), state.parts, state.levels, state.numbers)

    def variables(self, state: MixtureDraw, target: Target) -> dict[str, Any]:
        middle, unit = self._units(target)
        found = {name: state.parts[place] for name, place in self._learned.items()}
        for name, k in self._levels.items():
            found[name] = state.levels[:, k].reshape(self._shape[:-1])
        found[self._name] = ((self.means(state, target) - middle) / unit).reshape(self._shape)
        return found | self._precision.variables(state.eta, target)

    def potentials(self, state: MixtureDraw, target: Target) -> dict[str, float]:
        return {"reward": self._precision.potential(state.eta, self.means(state, target), target)}

    def _move_parts(
        self, state: MixtureDraw, target: Target, sweeps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        alphas = self._weights.copy() if self._weights_learned else np.zeros(0)
        alphas[-1:] += target.hope
        priors = self._starts, self._hyperpriors + target.hope * self._hoped, alphas
        data = self._data(state, target)
        return move_parts(self.rng_box, *data, state.parts, state.levels, *priors, sweeps)

    def _hope_terms(self) -> np.ndarray:
        """Return what `hope.log_hope` adds to the scalars' priors."""
        terms = np.zeros_like(self._hyperpriors)
        if place := self._learned.get(hope.CENTRE_NAME):
            terms[*place[::-1], SQUARE] = -hope.HOLD / (2 * hope.SPREAD**2)
        if place := self._learned.get(hope.SPREAD_NAME):
            terms[*place[::-1], [LOG, LOG_SQUARE]] = (
                2 * hope.HOLD * math.log(hope.SPREAD),
                -hope.HOLD,
            )
        return terms

    def _units(self, target: Target) -> tuple[float, float]:
        return (0.0, 1.0) if self._name == "R" else target.calibration()[:2]

    def _data(self, state: MixtureDraw, target: Target) -> tuple[Any, ...]:
        return counts_box(target), self._precision.values(state.eta, target), *self._units(target)

    def _read_part(self, prior: pm.Model, mixture: Any, k: int, mean: Any, sd: Any) -> None:
        block, tensors, level = [mixture], {CENTRE: mean, WIDTH: sd}, mean
        while isinstance(getattr(level.owner, "op", None), DimShuffle):
            level = level.owner.inputs[0]
        if level in prior.free_RVs and level.ndim:
            by_state = mean.broadcastable[-1] and not mean.owner.op.is_transpose
            if not (by_state and tuple(evaluate(level.shape)) == self._shape[:-1]):
                raise Declined(f"{level.name!r} does not have one entry for each state")
            if level.name in self._levels or not matching.is_a(level, pm.Normal):
                raise Declined(f"{level.name!r} is not normal, or serves two parts")
            block.append(matching.lone_distribution(prior, level.name, block))
            self._levels[level.name] = k
            tensors[CENTRE], tensors[BETWEEN] = level.owner.inputs[-2:]
        for what, tensor in tensors.items():
            variable, factor = scalars.single_scalar(prior, tensor)
            if variable is None:
                self._hyperpriors[k, what] = scalars.constant(factor)
            elif factor != 1 or variable.name in self._learned:
                raise Declined(f"{variable.name!r} is not simply one part's centre or width")
            else:
                self._learned[variable.name] = what, k
                self._hyperpriors[k, what] = scalars.scalar_prior(prior, variable, block)
            if what != CENTRE and self._hyperpriors[k, what, LOW] < 0:
                raise Declined("the width of a part can be negative")
