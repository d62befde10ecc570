"""Moves of the linear classes' parameters, each given the others.

Given the rest, a parameter enters the mean rewards and the probabilities linearly, which is the
form that `slice_sampling.explore` moves. Each move is reversible with respect to the posterior
without optimism, and so is a sweep that takes them in random order.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mops_ppl.history.reward_sums import Pairs
from mops_ppl.samplers.base import State
from mops_ppl.samplers.conjugate import measures
from mops_ppl.samplers.conjugate.ladder import Move
from mops_ppl.samplers.conjugate.matching import Bounded
from mops_ppl.samplers.conjugate.measures import MeasurePrior
from mops_ppl.samplers.conjugate.reward_priors import Precision
from mops_ppl.samplers.conjugate.slice_sampling import Forms, explore

# Slice steps per free entry in a sweep. Vectors are short, so they can afford nearly independent
# draws.
TABLE_STEPS, VECTOR_STEPS = 1.5, 4.0
# Below this Dirichlet shape, entries of `mu` also move by proposals from their prior.
SPARSE_SHAPE, SPARSE_ROWS = 0.1, 4

_NO_FORMS = Forms(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0), np.zeros(0))


class Conditions(NamedTuple):
    """All that a sweep holds fixed: the class, its prior and the data."""

    model_class: Any
    shapes: Mapping[str, np.ndarray]  # of the Dirichlets on `theta` and `phi`
    measure: MeasurePrior | None
    weights: Bounded | None
    precision: Precision | None
    pairs: Pairs
    site: np.ndarray  # (pair,)
    eta: Any  # a number or (pair,), unless it is learned
    cell_pair: np.ndarray
    cell_outcome: np.ndarray  # an edge, or a place in `seen`
    power: np.ndarray  # (cell,): counts times eta_prime
    seen: np.ndarray  # the columns of `mu` that some transition has led to

    def faded(self, share: float) -> Conditions:
        """Return the same with only a share of the data's weight."""
        pairs = self.pairs._replace(
            count=share * self.pairs.count, scatter=share * self.pairs.scatter
        )
        return self._replace(pairs=pairs, power=share * self.power)


class Sweep:
    """One move of each variable given the others, in random order."""

    def __init__(self, given: Conditions, move: Move, rng: np.random.Generator) -> None:
        self._given, self._rng, self._share, self._reach = given, rng, move.share, 1.0
        self._redrawn = move.share / (1 + move.stiffness)
        if move.stiffness:
            # The posterior's width is not known here, only that the data cannot make it narrower.
            rows = given.pairs.count.sum()
            self._reach = ((1 + move.stiffness) * (1 + rows) ** rng.random()) ** -0.5

    def run(self, variables: State) -> State:
        """Return the moved variables."""
        given, rng, now = self._given, self._rng, dict(variables)
        names = sorted(now.keys() - {"concentration"})
        if measure := given.measure:
            now["mu"] = measures.lump(now["mu"], given.seen)
            self._table = measures.lump(measure.table, given.seen)
            # One matching of mu's columns only trades within pairs, so it gets two.
            names.append("mu")
            if self._redrawn == 1:
                names += ["sparse_mu", *["concentration"] * ("concentration" in now)]
        for index in rng.permutation(len(names)):
            variable, move = _MOVES[names[index]]
            now[variable] = move(self, now)
        if measure:
            shapes = measure.table * now.get("concentration", 1.0)
            now["mu"] = measures.split(
                now["mu"], variables["mu"], given.seen, shapes, self._redrawn, rng
            )
        return now

    def _move_theta(self, now: State) -> np.ndarray:
        given, squares = self._given, _NO_FORMS
        powers = self._powers(0, given.model_class.edge_features[given.cell_outcome])
        if given.model_class.reward_parameter == "theta":
            squares = self._squares(0, given.pairs.features, now)
        theta, shapes = now["theta"][None, None], given.shapes["theta"]
        return self._explore(theta, shapes, powers, squares, VECTOR_STEPS)[0, 0]

    def _move_phi(self, now: State) -> np.ndarray:
        given, phi = self._given, now["phi"]
        site, basis, pair = given.site, given.pairs.features, given.cell_pair
        powers = self._powers(site[pair], _outer(basis[pair], now["mu"].T[given.cell_outcome]))
        squares = self._squares(site, _outer(basis, now["reward_weights"][None]), now)
        sites, shapes = phi.reshape(-1, basis.shape[1], phi.shape[-1]), given.shapes["phi"]
        return self._explore(sites, shapes, powers, squares, TABLE_STEPS).reshape(phi.shape)

    def _move_mu(self, now: State) -> np.ndarray:
        phi, matched, group, side = self._match_columns(now)
        powers = self._powers(group, _outer(phi, np.eye(2)[side]))
        mu, shapes = now["mu"].copy(), self._table * now.get("concentration", 1.0)
        moved = self._explore(
            mu.T[matched].mT, shapes.T[matched].mT, powers, _NO_FORMS, TABLE_STEPS
        )
        mu.T[matched] = moved.mT
        return mu

    def _move_sparse_mu(self, now: State) -> np.ndarray:
        """Propose from the prior how two columns share their mass, which reaches below `FLOOR`."""
        rng, shapes = self._rng, self._table * now.get("concentration", 1.0)
        if shapes.min() >= SPARSE_SHAPE:
            return now["mu"]
        phi, matched, group, side = self._match_columns(now)
        mu, used = now["mu"].copy(), group >= 0
        phi, group, power = phi[used], group[used], self._given.power[used]
        column = matched[group, side[used]]
        for row in rng.permutation(len(mu))[:SPARSE_ROWS]:
            tried, totals = mu.copy(), mu[row, matched].sum(axis=1, keepdims=True)
            tried[row, matched] = measures.censor(totals * measures.draw(shapes[row, matched], rng))
            gain = np.log(np.vecdot(phi, tried.T[column])) - np.log(np.vecdot(phi, mu.T[column]))
            gains = np.bincount(group, power * gain, len(matched))
            accepted = matched[gains + rng.standard_exponential(len(matched)) > 0]
            mu[row, accepted] = tried[row, accepted]
        return mu

    def _move_concentration(self, now: State) -> np.ndarray:
        measure: Any = self._given.measure
        return measure.step(float(now["concentration"]), now["mu"], self._table, self._rng)

    def _move_reward_weights(self, now: State) -> np.ndarray:
        prior: Any = self._given.weights
        _, design, weight, mean = self._squares(0, self._pair_weights(now), now)
        # The normal part of the prior is one more observation of each weight.
        design = np.vstack([design, np.eye(len(prior.sd))])
        weight, mean = np.append(weight, 0.5 / prior.sd**2), np.append(mean, prior.mean)
        current = now["reward_weights"]
        if np.isinf(prior.low).all():
            precision = 2 * (design.T * weight) @ design
            pull = 2 * (weight * (mean - design @ current)) @ design
            noise = np.linalg.cholesky(precision) @ self._rng.standard_normal(len(current))
            shift, spread = np.linalg.solve(precision, np.column_stack([pull, noise])).T
            step = self._reach * math.sqrt(self._share)
            return current + (1 - math.sqrt(1 - step**2)) * shift + step * spread
        # A bounded weight is a simplex of two: its distances from the bounds, which must not be 0.
        gaps = np.column_stack([current - prior.low, prior.high - current])
        group, lifted = np.zeros(len(design), np.int64), _outer(design, np.eye(1, 2))
        squares = Forms(group, lifted, weight, mean - design @ prior.low)
        shapes = np.column_stack([prior.a, prior.b])
        gaps = self._explore(
            np.maximum(gaps, 1e-280)[None], shapes, _NO_FORMS, squares, VECTOR_STEPS
        )[0]
        inside = np.nextafter(prior.low, prior.high), np.nextafter(prior.high, prior.low)
        return np.clip(prior.low + gaps[:, 0], *inside)

    def _move_eta(self, now: State) -> np.ndarray:
        given: Any = self._given
        means = given.model_class.mean_rewards(now, given.site, given.pairs.features)
        return np.array(given.precision.draw(given.pairs, means, self._rng))

    def _match_columns(self, now: State) -> tuple[np.ndarray, ...]:
        """Return each cell's phi, random pairs of mu's columns, and each cell's pair and side."""
        rng, given, (rank, n_columns) = self._rng, self._given, now["mu"].shape
        phi = self._pair_weights(now)[given.cell_pair]
        # Columns trade most when their masses are alike, so pair them by one factor's noisy counts.
        counts = np.bincount(
            given.cell_outcome, given.power * phi[:, rng.integers(rank)], n_columns
        )
        order = np.argsort(np.log1p(counts) + rng.normal(0, 10 ** rng.uniform(-0.5, 1), n_columns))
        matched = np.roll(order, rng.integers(2))[: n_columns // 2 * 2]
        place = np.full(n_columns, -1)
        place[matched] = np.arange(len(matched))
        return phi, matched.reshape(-1, 2), *np.divmod(place[given.cell_outcome], 2)

    def _pair_weights(self, now: State) -> np.ndarray:
        """Return what multiplies `reward_weights` at each pair."""
        return self._given.model_class.embed(now, self._given.site, self._given.pairs.features)

    def _powers(self, group: Any, design: np.ndarray) -> Forms:
        groups = np.full(len(design), group, np.int64)
        return Forms(groups, design, self._given.power, _NO_FORMS.mean)

    def _squares(self, group: Any, design: np.ndarray, now: State) -> Forms:
        pairs, groups = self._given.pairs, np.full(len(design), group, np.int64)
        return Forms(groups, design, now.get("eta", self._given.eta) * pairs.count, pairs.mean)

    def _explore(
        self, x: np.ndarray, shapes: np.ndarray, powers: Forms, squares: Forms, effort: float
    ) -> np.ndarray:
        moved, shapes = np.array(x, order="C"), np.ascontiguousarray(shapes.reshape(x.shape))
        steps = effort * self._share * x.shape[1] * (x.shape[2] - 1)
        powers, squares = (Forms(*map(np.ascontiguousarray, f)) for f in (powers, squares))
        explore(self._rng, moved, shapes, powers, squares, steps, float(self._reach))
        return moved


# Each move's variable and method, by the move's name.
_MOVES = {
    "theta": ("theta", Sweep._move_theta),
    "phi": ("phi", Sweep._move_phi),
    "mu": ("mu", Sweep._move_mu),
    "sparse_mu": ("mu", Sweep._move_sparse_mu),
    "concentration": ("concentration", Sweep._move_concentration),
    "reward_weights": ("reward_weights", Sweep._move_reward_weights),
    "eta": ("eta", Sweep._move_eta),
}


def _outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the flattened outer product of each pair of rows."""
    width = left.shape[1] * right.shape[1]
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), width)
