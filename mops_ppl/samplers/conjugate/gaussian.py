"""The blocks of the classes with Gaussian dynamics.

Without optimism, each coordinate of the next state is a Bayesian linear regression of its own, and
so is a learned reward. A state holds each regression's scales, and standard normal numbers that
their posterior turns into weights. The numbers move by preconditioned Crank-Nicolson steps. When
data arrives they stay as they are, so the model moves with the posterior and keeps its tilt.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph.basic import equal_computations

from mops_ppl.classes.base import check_size
from mops_ppl.classes.knr import REWARD_PARAMETERS
from mops_ppl.history import Episodes
from mops_ppl.posterior import Target
from mops_ppl.posterior.prior import evaluate
from mops_ppl.samplers.base import Declined, State
from mops_ppl.samplers.conjugate import matching
from mops_ppl.samplers.conjugate.blocks import Block, Part, PerTarget
from mops_ppl.samplers.conjugate.gaussian_base import Fit, Row, find_mode
from mops_ppl.samplers.conjugate.gaussian_endings import EndingBlock
from mops_ppl.samplers.conjugate.gaussian_scales import FLAT, ScalePrior, read_scale
from mops_ppl.samplers.conjugate.kernel import BlockDraw, Family
from mops_ppl.samplers.conjugate.ladder import Move

SETTLE = 3  # Metropolis steps that take the scales from their mode to a typical point
GLIDES = 0.8  # the share of trajectories among the moves of a state at rest


@dataclass(slots=True)
class Regressions:
    """A block's state. `fits` are those at `logs` for some data, or empty.

    It is `at_rest` until it meets new data. Trajectories need the mode of the scales, which is too
    costly to find after every episode, so only such a state takes them.
    """

    logs: np.ndarray
    numbers: np.ndarray
    fits: tuple[Fit, ...] = ()
    at_rest: bool = False


class _Columns(NamedTuple):
    """One parameter's prior, as (row, column), and the sizes of the scales that it depends on."""

    mean: np.ndarray
    sd: np.ndarray
    factors: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    scales: dict[str, int]


class RegressionBlock(Block):
    """Normal weights, whose sds are constant or follow the class's default, and their noise."""

    def __init__(self, part: Part) -> None:
        self._class, prior = part.model_class, part.prior
        self._rewards = "transition" not in part.potentials
        self._n_rows = rows = 1 if self._rewards else self._class.states.size
        noise = "eta" if self._rewards else "noise"
        self._noise = noise if noise in part.parameters else None
        self._parts = {name: self._read(prior, name) for name in part.parameters if name != noise}
        self._scales = {k: n for columns in self._parts.values() for k, n in columns.scales.items()}
        self._scales |= {noise: 1} if self._noise else {}
        self._has_ridge = any(name.endswith("_lengthscale") for name in self._scales)
        weights = [prior[name] for name in self._parts]
        forms = [read_scale(prior, name, rows, n, weights) for name, n in self._scales.items()]
        form = np.concatenate([np.empty((rows, len(FLAT), 0)), *forms], axis=2)
        self._priors = [ScalePrior(row) for row in form]
        self._shapes = {name: evaluate(prior[name].shape).tolist() for name in self._scales}
        self._mean = np.hstack([columns.mean for columns in self._parts.values()])
        self._sd = np.hstack([columns.sd for columns in self._parts.values()])
        self.size = self._mean.size * self._mean.shape[1]
        check_size(3 * self.size, "The posterior covariances of the weights")
        self.names, self.independent = [*self._parts, *self._scales], not self._scales
        self.description = f"normal prior on {', '.join(self._parts)}, with " + (
            f"{', '.join(self._scales)} learned" if self._scales else "known noise"
        )
        self._rows = PerTarget(self._make_rows)
        self._modes = PerTarget(lambda target: tuple(map(find_mode, self._rows(target))))

    def start(self, target: Target, rng: np.random.Generator) -> Regressions:
        fits = [_settle(mode, rng) for mode in self._modes(target)]
        return _state(fits, rng.standard_normal(self._mean.shape), at_rest=True)

    def absorb(
        self, state: Regressions, episodes: Episodes, target: Target, rng: np.random.Generator
    ) -> Regressions:
        # While the data is young, it can show a better mode than the nearest one.
        count = target.history.n_rows
        if count.bit_length() > (count - len(episodes.step)).bit_length():
            return _state([_settle(mode, rng) for mode in self._modes(target)], state.numbers)
        fits = list(self._fits(state, target))
        for k, fit in enumerate(fits if self._scales else ()):
            if fit.shortfall > 10 + 3 * len(fit.logs):
                fits[k] = _settle(fit.climb(), rng)
        return _state(fits, state.numbers)

    def propose(
        self, state: Regressions, move: Move, target: Target, rng: np.random.Generator
    ) -> Regressions:
        # Redrawing a share of a normal vector, or imagining k times the data, leaves this
        # correlation with the old one.
        kept, fits = 1 - move.share / (1 + move.stiffness), self._fits(state, target)
        fresh = math.sqrt(1 - kept**2) * rng.standard_normal(state.numbers.shape)
        if move.hyper and self._has_ridge and state.at_rest and rng.random() < GLIDES:
            fits = tuple(
                x.glide(mode, rng) for x, mode in zip(fits, self._modes(target), strict=True)
            )
        elif move.hyper:
            fits = tuple(fit.step(rng) for fit in fits)
        return _state(fits, kept * state.numbers + fresh, state.at_rest)

    def variables(self, state: Regressions, target: Target) -> dict[str, Any]:
        weights, scales, found = self._weights(state, target), np.exp(state.logs), {}
        for name, columns in self._parts.items():
            width = columns.mean.shape[1]
            found[name] = weights[:, :width].reshape(self._class.shapes[name])
            weights = weights[:, width:]
        for name, size in self._scales.items():
            found[name], scales = scales[:, :size].reshape(self._shapes[name]), scales[:, size:]
        return found

    def potentials(self, state: Regressions, target: Target) -> dict[str, float]:
        statistics: Any = target.statistics
        weights = self._weights(state, target)
        if self._rewards:
            eta = target.eta if self._noise is None else math.exp(state.logs[0, -1])
            scale = statistics.n_rows * state.logs[0, -1] / 2 if self._noise else 0.0
            return {"reward": scale - eta * statistics.reward_error(weights[0])}
        noise = np.exp(state.logs[:, -1]) if self._noise else self._class.noise
        return {
            "transition": target.eta_prime * statistics.log_likelihood(weights, noise),
            "reward": -(target.eta or 0.0) * statistics.squared_error,  # that of a known reward
        }

    def save(self, state: Regressions) -> Mapping[str, Any]:
        return {"logs": state.logs, "numbers": state.numbers, "at_rest": state.at_rest}

    def load(self, arrays: State) -> Regressions:
        return Regressions(arrays["logs"], arrays["numbers"], at_rest=bool(arrays["at_rest"]))

    def _read(self, prior: pm.Model, name: str) -> _Columns:
        variable = matching.lone_distribution(prior, name)
        if not matching.is_a(variable, pm.Normal):
            raise Declined(f"{name!r} is not pm.Normal")
        rows, shape = self._n_rows, self._class.shapes[name]
        mu, sigma = variable.owner.op.dist_params(variable.owner)
        if not (matching.is_random(mu) or matching.is_random(sigma)):
            mean, sd = (x.reshape(rows, -1) for x in matching.normal_parameters(prior, name, shape))
            flat = np.zeros(mean.shape[1]), np.zeros((mean.shape[1], 0))
            return _Columns(mean, sd, lambda logs: flat, {})
        default = self._class.weight_prior(name)
        names = default.scale_names(name)
        if not matching.is_random(mu) and all(scale in prior.named_vars for scale in names):
            usual = pm.Normal.dist(0.0, default.sigma(*(prior[scale] for scale in names))).owner
            if equal_computations([sigma], [usual.op.dist_params(usual)[1]]):
                mean, sd = (np.full(shape, x).reshape(rows, -1) for x in (evaluate(mu), default.sd))
                sizes = [1 if default.groups is None else default.groups.max() + 1]
                sizes += [] if default.frequencies is None else [default.frequencies.shape[1]]
                scales = dict(zip(names, sizes, strict=True))
                return _Columns(mean, sd, default.log_factors(mean.shape[1]), scales)
        raise Declined(f"the parameters of {name!r} are random, and not as the default's are")

    def _factors(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factors, jacobian = (
            np.empty(self._mean.shape[1]),
            np.zeros((self._mean.shape[1], len(logs))),
        )
        column = scale = 0
        for part in self._parts.values():
            columns = slice(column, column := column + part.mean.shape[1])
            scales = slice(scale, scale := scale + sum(part.scales.values()))
            factors[columns], jacobian[columns, scales] = part.factors(logs[scales])
        return factors, jacobian

    def _make_rows(self, target: Target) -> list[Row]:
        statistics: Any = target.statistics
        features, targets, unexplained = (
            statistics.rewards() if self._rewards else statistics.dynamics()
        )
        if self._rewards:
            gains = np.sqrt([2 * (1.0 if target.eta is None else target.eta)])
            power, temper = 0.5, 1.0
        else:
            known = np.ones(self._n_rows) if self._noise else self._class.noise
            gains, power, temper = math.sqrt(target.eta_prime) / known, -1.0, target.eta_prime
        features, residuals = np.asfortranarray(features), targets.T - self._mean @ features.T
        return [
            Row(
                mean=self._mean[k],
                sd=self._sd[k],
                factors=self._factors,
                prior=self._priors[k],
                gain=gains[k],
                power=power if self._noise else 0.0,
                features=features,
                targets=residuals[k],
                unexplained=unexplained[k],
                n_rows=statistics.n_rows,
                temper=temper,
            )
            for k in range(self._n_rows)
        ]

    def _fits(self, state: Regressions, target: Target) -> tuple[Fit, ...]:
        rows = self._rows(target)
        if not (state.fits and state.fits[0].row is rows[0]):
            state.fits = tuple(map(Fit, rows, state.logs, strict=True))
        return state.fits

    def _weights(self, state: Regressions, target: Target) -> np.ndarray:
        return np.array(
            list(map(Fit.weights, self._fits(state, target), state.numbers, strict=True))
        )


class GaussianFamily(Family):
    """The prior of an `LQR` or a `KNR`."""

    def match(self) -> tuple[Block, ...]:
        dynamics = [*self.model_class.blocks, "noise"]
        blocks = [self.first_match(dynamics, ["transition"], RegressionBlock)]
        if "reward_weights" in self.model_class.dims:
            blocks.append(
                self.first_match([*REWARD_PARAMETERS, "eta"], ["reward"], RegressionBlock)
            )
        if "ending_weights" in self.model_class.dims:
            blocks.append(self.first_match(["ending_weights"], ["transition"], EndingBlock))
        self.size = blocks[0].size + self.model_class.planning_cost
        return tuple(blocks)

    def value(self, draw: BlockDraw) -> float:
        return self.model_class.mean_value(draw.parameters(), draw.target.statistics.start)


def _settle(fit: Fit, rng: np.random.Generator) -> Fit:
    for _ in range(SETTLE):
        fit = fit.step(rng)
    return fit


def _state(fits: Sequence[Fit], numbers: np.ndarray, at_rest: bool = False) -> Regressions:
    return Regressions(np.array([fit.logs for fit in fits]), numbers, tuple(fits), at_rest)
