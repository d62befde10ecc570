"""The kernel of `LinearMixture`, `LinearMDP` and `LowRank`.

Given the other parameters, each one enters the mean rewards and the probabilities linearly, which
is the form that `lines.explore` moves. Each such move is reversible with respect to the posterior
without optimism, and so is a sweep that takes them in random order.
"""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from mops_ppl.classes.base import MAX_ENTRIES
from mops_ppl.classes.latent_factors import LatentFactorClass
from mops_ppl.classes.linear_base import squared_error
from mops_ppl.classes.linear_mixture import LinearMixture
from mops_ppl.history import Episodes
from mops_ppl.planning.plan import Plan
from mops_ppl.posterior import Posterior, Target
from mops_ppl.samplers.base import Declined, Draw, State
from mops_ppl.samplers.conjugate import linear_prior, plain_priors
from mops_ppl.samplers.conjugate.ladder import FRESH, Move
from mops_ppl.samplers.conjugate.lines import Forms, explore

# Lines per free entry in a sweep. Vectors are short, so they can afford nearly independent draws.
TABLE_LINES, VECTOR_LINES = 1.5, 4.0
# Sweeps without optimism for each e-fold growth of the data.
BURN_IN = 10

_NO_FORMS = Forms(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0), np.zeros(0))


class LinearFamily:
    """The prior of a linear class: constant Dirichlets, simple reward weights, a Gamma `eta`."""

    def __init__(self, posterior: Posterior) -> None:
        self.model_class = model_class = cast(linear_prior.Linear, posterior.model_class)
        user = posterior.prior
        self.shapes = {
            name: linear_prior.dirichlet_shapes(model_class, user, name)
            for name in model_class.dims
            if name != "reward_weights"
        }
        # `explore` holds three square matrices over the entries that move together.
        shapes = model_class.shapes
        site = model_class.n_features * shapes["phi"][-1] if "phi" in shapes else 0
        size = max(site, *(2 * shape[0] for name, shape in shapes.items() if name != "phi"))
        if 3 * size**2 > MAX_ENTRIES:
            raise Declined(f"moving {size:,} entries together would not fit in memory")
        self.weights = self.precision = None
        if "reward_weights" in model_class.dims:
            self.weights = linear_prior.weight_prior(model_class, user)
        if posterior.target.eta is None:
            self.precision = plain_priors.precision_parameters(user)
        if user is not None:
            plain_priors.decline_others(user, model_class.dims)
        self.with_deterministics = plain_priors.Deterministics(user)
        self.description = f"slice moves suit the Dirichlet prior on {' and '.join(self.shapes)}"
        self.dims: dict[str, tuple[str, ...]] = {}
        self.coords: dict[str, Any] = {}

    def kernel(self, rng: np.random.Generator) -> "LinearKernel":
        """Return a kernel that takes all its randomness from `rng`."""
        return LinearKernel(self, rng)


class Particle:
    """A model's variables, whose arrays are replaced and never written into, and its values."""

    __slots__ = ("start_values", "variables")

    def __init__(self, variables: State) -> None:
        self.variables = variables
        self.start_values: np.ndarray | None = None


class LinearKernel:
    """A `Kernel` for the linear classes."""

    def __init__(self, family: LinearFamily, rng: np.random.Generator) -> None:
        self.family, self._rng = family, rng
        self._target: Target | None = None
        self._data: State = {}

    def data(self, target: Target) -> State:
        """Return a target's statistics and weights."""
        if target is not self._target:
            self._target, self._data = target, target.data()
        return self._data

    def start(self, target: Target) -> Particle:
        family, rng, data = self.family, self._rng, self.data(target)
        variables = {}
        for name, shapes in family.shapes.items():
            weights = rng.gamma(shapes + 1)
            variables[name] = weights / weights.sum(axis=-1, keepdims=True)
        if (prior := family.weights) is not None:
            bounded = np.isfinite(prior.low).all()
            variables["reward_weights"] = (
                rng.uniform(prior.low, prior.high) if bounded else prior.mean
            )
        if family.precision is not None:
            variables["eta"] = np.array(family.precision[0] / family.precision[1])
        # The data comes in gradually, which keeps unknown factors out of poor local modes.
        rows = float(data["reward_count"])
        for share in np.geomspace(1 / (1 + rows), 1, int(BURN_IN * (1 + math.log1p(rows)))):
            counts = ("pair_count", "cell_count", "reward_count", "reward_scatter")
            faint = data | {name: share * data[name] for name in counts}
            variables = Sweep(family, rng, faint, FRESH).run(variables)
        return Particle(variables)

    def absorb(
        self, particle: Particle, spare: Particle, episodes: Episodes, target: Target
    ) -> Particle:
        # Optimism could hold a stale model in place, so it gets no say while the data moves it.
        rows = target.history.n_rows
        growth = math.log((1 + rows) / (1 + rows - len(episodes.step)))
        for _ in range(int(BURN_IN * growth + self._rng.random())):
            self.propose(particle, particle, FRESH, target)
        return particle

    def propose(self, particle: Particle, spare: Particle, move: Move, target: Target) -> None:
        sweep = Sweep(self.family, self._rng, self.data(target), move)
        spare.variables, spare.start_values = sweep.run(particle.variables), None

    def value(self, particle: Particle, target: Target) -> float:
        if particle.start_values is None:
            particle.start_values = self.family.model_class.start_values(particle.variables)
        return float(particle.start_values @ self.data(target)["start_share"])

    def draw(self, particle: Particle, target: Target) -> Draw:
        return _LinearDraw(self, particle, target)

    def state(self, particle: Particle) -> State:
        return {name: np.array(values) for name, values in particle.variables.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> Particle:
        return Particle({name: np.array(values) for name, values in state.items()})


class Sweep:
    """One move of each variable given the others, in random order."""

    def __init__(
        self, family: LinearFamily, rng: np.random.Generator, data: State, move: Move
    ) -> None:
        self._family, self._rng, self._data, self._share = family, rng, data, move.share
        self._power, self._reach = data["eta_prime"] * data["cell_count"], 1.0
        if move.stiffness:
            # The posterior's width is not known here, only that the data cannot make it narrower.
            self._reach = (
                (1 + move.stiffness) * (1 + data["reward_count"]) ** rng.random()
            ) ** -0.5

    def run(self, variables: State) -> State:
        """Return the moved variables."""
        variables = dict(variables)
        # One matching of mu's columns only trades within pairs, so it gets two.
        names = sorted(variables) + ["mu"] * ("mu" in variables)
        for index in self._rng.permutation(len(names)):
            variables[names[index]] = getattr(self, f"_move_{names[index]}")(variables)
        return variables

    def _move_theta(self, now: State) -> np.ndarray:
        model_class, data = cast(LinearMixture, self._family.model_class), self._data
        powers = self._powers(0, model_class.edge_features[data["cell_outcome"]])
        squares = _NO_FORMS
        if model_class.reward_parameter == "theta":
            squares = self._squares(0, data["pair_features"], now)
        theta, shapes = now["theta"][None, None], self._family.shapes["theta"]
        return self._explore(theta, shapes, powers, squares, VECTOR_LINES)[0, 0]

    def _move_phi(self, now: State) -> np.ndarray:
        data, phi = self._data, now["phi"]
        site, basis, pair = data["pair_site"], data["pair_features"], data["cell_pair"]
        powers = self._powers(site[pair], _outer(basis[pair], now["mu"].T[data["cell_outcome"]]))
        squares = self._squares(site, _outer(basis, now["reward_weights"][None]), now)
        sites, shapes = phi.reshape(-1, basis.shape[1], phi.shape[-1]), self._family.shapes["phi"]
        return self._explore(sites, shapes, powers, squares, TABLE_LINES).reshape(phi.shape)

    def _move_mu(self, now: State) -> np.ndarray:
        rng, outcome, mu = self._rng, self._data["cell_outcome"], now["mu"].copy()
        phi = self._pair_weights(now)[self._data["cell_pair"]]
        rank, n_columns = mu.shape
        # Columns trade most when their masses are alike, so pair them by one factor's noisy counts.
        counts = np.bincount(outcome, self._power * phi[:, rng.integers(rank)], n_columns)
        order = np.argsort(np.log1p(counts) + rng.normal(0, 10 ** rng.uniform(-0.5, 1), n_columns))
        matched = np.roll(order, rng.integers(2))[: n_columns // 2 * 2]
        place = np.full(n_columns, -1)
        place[matched] = np.arange(len(matched))
        group, side = np.divmod(place[outcome], 2)
        powers = self._powers(group, _outer(phi, np.eye(2)[side]))
        pairs, shapes = (x.T[matched.reshape(-1, 2)].mT for x in (mu, self._family.shapes["mu"]))
        moved = self._explore(pairs, shapes, powers, _NO_FORMS, TABLE_LINES)
        mu.T[matched] = moved.mT.reshape(-1, rank)
        return mu

    def _move_reward_weights(self, now: State) -> np.ndarray:
        prior = cast(linear_prior.WeightPrior, self._family.weights)
        _, design, weight, mean = self._squares(0, self._pair_weights(now), now)
        # The normal part of the prior is one more observation of each weight.
        design = np.vstack([design, np.eye(len(prior.sd))])
        weight, mean = np.append(weight, 0.5 / prior.sd**2), np.append(mean, prior.mean)
        current = now["reward_weights"]
        if np.isinf(prior.low).all():
            precision = 2 * (design.T * weight) @ design
            pull = 2 * (weight * mean) @ design
            noise = np.linalg.cholesky(precision) @ self._rng.standard_normal(len(current))
            centre, spread = np.linalg.solve(precision, np.column_stack([pull, noise])).T
            step = self._reach * math.sqrt(self._share)
            return centre + math.sqrt(1 - step**2) * (current - centre) + step * spread
        # A bounded weight is a simplex of two: its distances from the bounds, which must not be 0.
        gaps = np.column_stack([current - prior.low, prior.high - current])
        group, lifted = np.zeros(len(design), np.int64), _outer(design, np.eye(1, 2))
        squares = Forms(group, lifted, weight, mean - design @ prior.low)
        shapes = np.column_stack([prior.a, prior.b])
        gaps = self._explore(gaps[None], shapes, _NO_FORMS, squares, VECTOR_LINES)[0]
        inside = np.nextafter(prior.low, prior.high), np.nextafter(prior.high, prior.low)
        return np.clip(prior.low + gaps[:, 0], *inside)

    def _move_eta(self, now: State) -> np.ndarray:
        shape, rate = cast(tuple[float, float], self._family.precision)
        means, _ = self._family.model_class.fitted(now, self._data)
        rate += squared_error(means, self._data)
        return np.array(self._rng.gamma(shape + self._data["reward_count"] / 2) / rate)

    def _pair_weights(self, now: State) -> np.ndarray:
        """Return what multiplies `reward_weights` at each pair."""
        model_class, features = self._family.model_class, self._data["pair_features"]
        if isinstance(model_class, LatentFactorClass):
            return model_class.embed(now, self._data["pair_site"], features)
        return features

    def _powers(self, group: Any, design: np.ndarray) -> Forms:
        return Forms(np.full(len(design), group, np.int64), design, self._power, _NO_FORMS.mean)

    def _squares(self, group: Any, design: np.ndarray, now: State) -> Forms:
        weight = (now if "eta" in now else self._data)["eta"] * self._data["pair_count"]
        groups = np.full(len(design), group, np.int64)
        return Forms(groups, design, weight, self._data["pair_reward"])

    def _explore(
        self, x: np.ndarray, shapes: np.ndarray, powers: Forms, squares: Forms, effort: float
    ) -> np.ndarray:
        moved, shapes = np.array(x, order="C"), np.ascontiguousarray(shapes.reshape(x.shape))
        lines = effort * self._share * x.shape[1] * (x.shape[2] - 1)
        powers, squares = (Forms(*map(np.ascontiguousarray, f)) for f in (powers, squares))
        explore(self._rng, moved, shapes, powers, squares, lines, float(self._reach))
        return moved


def _outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the flattened outer product of each pair of rows."""
    width = left.shape[1] * right.shape[1]
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), width)


class _LinearDraw:
    __slots__ = ("_kernel", "_particle", "_target")

    def __init__(self, kernel: LinearKernel, particle: Particle, target: Target) -> None:
        self._kernel, self._particle, self._target = kernel, particle, target

    def plan(self, context: Any) -> Plan:
        return self._kernel.family.model_class.plan(self._particle.variables, context)

    def variables(self) -> dict[str, Any]:
        return self._kernel.family.with_deterministics(self._kernel.state(self._particle))

    def scores(self) -> dict[str, Any]:
        variables, data = self._particle.variables, self._kernel.data(self._target)
        means, probabilities = self._kernel.family.model_class.fitted(variables, data)
        eta = float((data | variables)["eta"])
        reward = -eta * squared_error(means, data)
        if "eta" in variables:
            reward += data["reward_count"] / 2 * math.log(eta)
        value = self._kernel.value(self._particle, self._target)
        return {
            "value": value,
            "reward": reward,
            "transition": self._target.eta_prime * (data["cell_count"] @ np.log(probabilities)),
            "optimism": self._target.weight * value,
        }
