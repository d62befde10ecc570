"""Read the prior of a linear class into the forms that its kernel can move."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from mops_ppl.classes.latent_factors import LatentFactorClass
from mops_ppl.classes.linear_mixture import LinearMixture
from mops_ppl.samplers.base import Declined
from mops_ppl.samplers.conjugate import reading
from mops_ppl.samplers.conjugate.lines import MIN_SHAPE
from mops_ppl.samplers.conjugate.plain_priors import dirichlet_parameters

Linear = LinearMixture | LatentFactorClass


class WeightPrior(NamedTuple):
    """Independent reward weights: a beta on (low, high) times a normal. Fields are (weight,)."""

    low: np.ndarray
    high: np.ndarray
    a: np.ndarray
    b: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


_FLAT = {"low": -np.inf, "high": np.inf, "a": 1, "b": 1, "mean": 0, "sd": np.inf}
_FIELDS = {
    pm.Uniform: ("low", "high"),
    pm.Beta: ("a", "b"),
    pm.Normal: ("mean", "sd"),
    pm.TruncatedNormal: ("mean", "sd", "low", "high"),
}


def dirichlet_shapes(model_class: Linear, user: Any, name: str) -> np.ndarray:
    """Return the Dirichlet parameters of `theta`, `mu` or `phi`, in the parameter's own shape."""
    shapes: Any = 1.0
    if isinstance(model_class, LinearMixture):
        if model_class.signed:
            raise Declined("the features may be signed")
    elif name == "mu":
        shapes = model_class.measure_shape
    if _defines(user, name):
        shapes = dirichlet_parameters(user, name, model_class.shapes[name])
        _require_shapes(shapes, name)
    return np.full(model_class.shapes[name], shapes, dtype=float)


def weight_prior(model_class: Linear, user: Any) -> WeightPrior:
    """Return the prior on `reward_weights`."""
    name, read = "reward_weights", dict[str, Any](_FLAT)
    if _defines(user, name):
        variable = reading.lone_distribution(user, name)
        family = next((family for family in _FIELDS if reading.is_a(variable, family)), None)
        if family is None:
            raise Declined(f"{name!r} is not uniform, beta, normal or truncated normal")
        if family is pm.Beta:
            read |= {"low": 0, "high": 1}
        read |= dict(zip(_FIELDS[family], reading.constant_parameters(variable), strict=True))
    elif isinstance(model_class, LinearMixture):
        read["mean"], read["sd"] = model_class.reward_weight_prior()
    else:
        read["low"], read["high"] = model_class.reward_range
    prior = WeightPrior(*(np.full(model_class.shapes[name], x, dtype=float) for x in read.values()))
    if not ((prior.low < prior.high) & (prior.a > 0) & (prior.b > 0) & (prior.sd > 0)).all():
        raise ValueError(f"The prior on {name!r} has impossible parameters.")
    bounded = np.isfinite([prior.low, prior.high])
    if bounded.any() and not bounded.all():
        raise Declined(f"{name!r} has some bounds but not all")
    _require_shapes(np.minimum(prior.a, prior.b), name)
    return prior


def _defines(user: Any, name: str) -> bool:
    return user is not None and name in user.named_vars


def _require_shapes(shapes: np.ndarray, name: str) -> None:
    if shapes.min() < MIN_SHAPE:
        raise Declined(f"{name!r} has shapes below {MIN_SHAPE}, whose draws underflow")
