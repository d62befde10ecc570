"""Read a prior made of independent variables with constant parameters, or decline it."""

from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor

from mops_ppl.samplers.base import Declined, State
from mops_ppl.samplers.conjugate import reading


def decline_others(model: pm.Model, names: Collection[str]) -> None:
    """Decline a model whose density has terms besides those of `names` and `eta`."""
    terms = model.basic_RVs + model.potentials
    if extra := [term.name for term in terms if term.name not in (*names, "eta")]:
        raise Declined(f"the prior also has {extra}")


def dirichlet_parameters(model: pm.Model, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return the parameters of a Dirichlet variable, entry by entry."""
    [alpha] = _parameters(model, name, pm.Dirichlet)
    if not (np.isfinite(alpha).all() and alpha.min() > 0):
        raise ValueError(f"The Dirichlet prior on {name!r} needs finite, positive parameters.")
    return np.full(shape, alpha)


def normal_parameters(model: pm.Model, name: str, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return the mean and sd of a normal variable, entry by entry."""
    mean, sd = (np.full(shape, x) for x in _parameters(model, name, pm.Normal))
    if not (np.isfinite(mean + sd).all() and (sd > 0).all()):
        raise ValueError(f"The prior of {name!r} needs a finite mu and a positive sigma.")
    return [mean, sd]


def precision_parameters(model: pm.Model) -> tuple[float, float]:
    """Return the shape and the rate of a Gamma prior on `eta`."""
    shape, scale = _parameters(model, "eta", pm.Gamma)
    return shape.item(), 1 / scale.item()


class Deterministics:
    """Adds a model's `pm.Deterministic` values to those of its free variables."""

    def __init__(self, model: pm.Model | None) -> None:
        self._free = [] if model is None else model.free_RVs
        self._derived = [] if model is None else model.deterministics

    def __call__(self, variables: State) -> State:
        if not self._derived:
            return variables
        values = self._function(*(variables[rv.name] for rv in self._free))
        return variables | {v.name: x for v, x in zip(self._derived, values, strict=True)}

    @cached_property
    def _function(self) -> Callable[..., list[np.ndarray]]:
        return pytensor.function(self._free, self._derived, on_unused_input="ignore")


def _parameters(model: pm.Model, name: str, distribution: type) -> list[np.ndarray]:
    variable = reading.lone_distribution(model, name)
    if not reading.is_a(variable, distribution):
        raise Declined(f"{name!r} is not {distribution.__name__}")
    return reading.constant_parameters(variable)
