"""Read a `Tabular` prior block by block, into the forms that the compiled moves take."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from mops_ppl.classes import tabular_prior
from mops_ppl.classes.tabular import Tabular
from mops_ppl.posterior.prior import starting_values
from mops_ppl.samplers.base import Declined
from mops_ppl.samplers.conjugate import reading
from mops_ppl.samplers.conjugate.rewards import FIXED, PER_CELL, POOLED, RewardPrior
from mops_ppl.samplers.conjugate.transitions import RowPrior

# Up to this many columns, a user's Dirichlet is drawn in full.
DENSE_COLUMNS = 64


class TransitionBlock:
    """The prior on `P`. Raises `Declined` unless its rows are Dirichlet.

    Attributes
    ----------
    prior : RowPrior
    start : list of float
        First values of `Transitions.hyper`.
    names : list of str
        The names of those hyperparameters that are random.
    """

    def __init__(self, model_class: Tabular, user: pm.Model | None, eta_prime: float) -> None:
        known = model_class.rewards is not None
        least, extra, sd = tabular_prior.spread_prior(model_class.shapes["P"], known)
        hyperprior = (*tabular_prior.CONCENTRATION, least, extra, sd)
        self._log_density: Callable[[float], Any] | None = None
        if user is None or "P" not in user.named_vars:
            self.prior = RowPrior(True, False, np.ones((1, 1)), hyperprior, eta_prime)
            self.start, self.names = [1.0, least + extra], ["P_concentration", "P_spread"]
            self.description = "P has the default hierarchy"
            return
        variable = reading.lone_distribution(user, "P")
        if not reading.is_a(variable, pm.Dirichlet):
            raise Declined("'P' is not Dirichlet")
        [shapes] = variable.owner.op.dist_params(variable.owner)
        self.start, self.names, self.description = [1.0, 1.0], [], "P is Dirichlet"
        if reading.is_random(shapes):
            scale, table = reading.factor_out_scalar(user, shapes)
            self._read_scale(user, reading.lone_distribution(user, scale.name, [variable]))
        else:
            [table] = reading.constant_parameters(variable)
        if not (np.isfinite(table).all() and table.min() > 0):
            raise ValueError("The Dirichlet prior on 'P' needs finite, positive parameters.")
        columns = model_class.n_columns
        if equal := table.min() == table.max():
            table = np.full((1, 1), table.min(), dtype=float)
        else:
            table = np.array(np.broadcast_to(table, model_class.shapes["P"]), float, order="C")
            table = table.reshape(-1, columns)
        dense = bool(columns <= DENSE_COLUMNS or not equal)
        self.prior = RowPrior(False, dense, table, hyperprior, eta_prime)

    @property
    def has_own_hyperprior(self) -> bool:
        """Whether the user's prior has a random concentration."""
        return self._log_density is not None

    def step_concentration(
        self, rng: np.random.Generator, value: float, tables: float, rate: float
    ) -> float:
        """Take Metropolis steps in log c, for the user's prior times c^tables exp(-rate c)."""
        log_prior = self._log_density
        assert log_prior is not None

        def log_density(c: float) -> float:
            return float(log_prior(c)) + (tables + 1) * math.log(c) - rate * c

        current, size = log_density(value), 2.5 / math.sqrt(tables + 2)
        for normal in rng.standard_normal(3).tolist():
            proposed = log_density(new := value * math.exp(size * normal))
            if current - proposed < rng.standard_exponential():
                value, current = new, proposed
        return value

    def _read_scale(self, user: pm.Model, scale: Any) -> None:
        if any(reading.is_random(parent) for parent in scale.owner.inputs):
            raise Declined(f"the parameters of {scale.name!r} are random")
        self.start[0] = float(starting_values(user, [scale.name])[scale.name])
        if not self.start[0] > 0:
            raise Declined(f"{scale.name!r} is not always positive")
        value = pt.dscalar()
        self._log_density = pytensor.function([value], pm.logp(scale, value))
        self.names, self.description = [scale.name], f"P is Dirichlet, scaled by {scale.name!r}"


class RewardBlock:
    """The prior on `R` and `eta`. Raises `Declined` unless both have a compiled update.

    Attributes
    ----------
    prior : RewardPrior
    start : list of float
        First values of `Rewards.hyper`.
    names : list of str
        The user's variables that this block covers.
    """

    def __init__(self, model_class: Tabular, user: pm.Model | None, learn_eta: bool) -> None:
        given = [] if user is None else user.named_vars
        self.names = [name for name in ("R", "eta") if name in given]
        self.prior, self.start = held_rewards(), [1.0]
        if model_class.rewards is not None:
            self.description = "rewards are known"
        elif "R" in given:
            self._read_means(reading.lone_distribution(user, "R"), model_class.pair_shape)
        else:
            self._default_means(model_class.reward_range)
        if "eta" in given:
            self._read_eta(reading.lone_distribution(user, "eta"))
        elif learn_eta:
            index, floor = tabular_prior.eta_rate_prior(model_class.reward_range)
            self.prior = self.prior._replace(
                eta_kind=PER_CELL,
                eta_shape=tabular_prior.ETA_SHAPE,
                rate_index=index,
                rate_floor=floor,
            )
            self.start[0] = 1.5 * floor

    def _default_means(self, reward_range: tuple[float, float]) -> None:
        low, high = reward_range
        _, centres, width, weights, peaks = tabular_prior.reward_parts(reward_range)
        precisions = [0.0] + [width**-2] * len(centres)
        parts = list(zip([0.0, *centres], precisions, peaks, weights, strict=True))
        self.prior = self.prior._replace(
            support=np.array([[low, high, 1.0, 1.0]]),
            parts=np.array([parts]),
            lumps_weight=tabular_prior.LUMPS_WEIGHT,
        )
        self.start += [weight / sum(weights) for weight in weights]
        self.description = "R has the default mixture"

    def _read_means(self, variable: Any, shape: tuple[int, ...]) -> None:
        fields = {
            pm.Uniform: ("low", "high"),
            pm.Beta: ("a", "b"),
            pm.Normal: ("mean", "sd"),
            pm.TruncatedNormal: ("mean", "sd", "low", "high"),
        }
        family = next((family for family in fields if reading.is_a(variable, family)), None)
        if family is None:
            raise Declined("'R' is not uniform, beta, normal or truncated normal")
        read: dict[str, Any] = {
            "low": -np.inf,
            "high": np.inf,
            "a": 1,
            "b": 1,
            "mean": 0,
            "sd": np.inf,
        }
        if family is pm.Beta:
            read |= {"low": 0, "high": 1}
        read |= dict(zip(fields[family], reading.constant_parameters(variable), strict=True))
        low, high, a, b, mean, sd = (np.broadcast_to(x, shape).ravel() for x in read.values())
        if not ((low < high) & (a > 0) & (b > 0) & (sd > 0) & np.isfinite(mean)).all():
            raise ValueError(f"The {family.__name__} prior on 'R' has impossible parameters.")
        ones = np.ones(len(low))
        self.prior = self.prior._replace(
            support=np.column_stack([low, high, a, b * ones]),
            parts=np.column_stack([mean, sd**-2.0, ones, ones]).reshape(-1, 1, 4),
        )
        self.description = f"R is {family.__name__}"

    def _read_eta(self, variable: Any) -> None:
        if not reading.is_a(variable, pm.Gamma):
            raise Declined("'eta' is not Gamma")
        shape, scale = reading.constant_parameters(variable)
        if np.ptp(shape) or np.ptp(scale):
            raise Declined("the prior on 'eta' differs between cells")
        kind = PER_CELL if variable.ndim else POOLED
        self.prior = self.prior._replace(eta_kind=kind, eta_shape=float(shape.min()))
        self.start[0] = 1 / float(scale.min())


def held_rewards() -> RewardPrior:
    """Return a prior under which the compiled moves leave `R` and `eta` alone."""
    return RewardPrior(np.array([[0.0, 1, 1, 1]]), np.empty((1, 0, 4)), 1.0, FIXED, 1.0, 0.0, 0.0)
