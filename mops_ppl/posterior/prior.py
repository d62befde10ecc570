"""Check a user's PyMC prior against a model class."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.initial_point import make_initial_point_fn
from pymc.model.fgraph import clone_model
from pytensor.graph.traversal import ancestors

from mops_ppl.classes.base import ModelClass

RESERVED = ("reward", "transition", "optimism", "value", "eta_prime", "optimism_weight")


def copy_model(model: pm.Model) -> pm.Model:
    """Return an independent copy of a model, with its initial values."""
    # `clone_model` refuses a model with initial values, so it is shown a view without them.
    view = object.__new__(type(model))
    view.__dict__.update(
        model.__dict__, rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values)
    )
    clone = clone_model(view)
    for variable, start in model.rvs_to_initial_values.items():
        if isinstance(start, np.ndarray | float | int | str):
            clone.rvs_to_initial_values[clone[variable.name]] = start
    return clone


def adopt_prior(prior: pm.Model, model_class: ModelClass, data_names: Iterable[str]) -> pm.Model:
    """Return a private copy of the prior, or say why it does not fit the class."""
    if not isinstance(prior, pm.Model):
        raise TypeError(
            f"prior must be a pm.Model, not {type(prior).__name__}. Write it as "
            "`with pm.Model(coords=model_class.coords) as prior:` and pass `prior`."
        )
    prior = copy_model(prior)
    if taken := [name for name in (*RESERVED, *data_names) if name in prior.named_vars]:
        raise ValueError(
            f"The prior uses the names {taken}, which the posterior needs. Rename them."
        )
    _check_names(prior, model_class)
    for dim, labels in model_class.coords.items():
        if dim not in prior.coords:
            prior.add_coord(dim, labels)
        elif (length := int(evaluate(prior.dim_lengths[dim]))) != len(labels):
            raise ValueError(
                f"The prior's dimension {dim!r} has length {length}, but the class has "
                f"{len(labels)}. Use pm.Model(coords=model_class.coords)."
            )
        elif (own := list(prior.coords[dim] or ())) != list(labels) and set(own) == set(labels):
            raise ValueError(
                f"The prior's dimension {dim!r} has the class's labels in another order. "
                "Use pm.Model(coords=model_class.coords)."
            )
    _check_values(prior, model_class)
    return prior


def evaluate(variable: Any) -> np.ndarray:
    """Return the value of a graph without inputs. Nothing is compiled."""
    return np.asarray(pytensor.function([], variable, mode="FAST_COMPILE")())


def starting_values(prior: pm.Model, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return named variables at one point of the prior's support, away from its centre."""
    jittered = {rv for rv in prior.free_RVs if rv.dtype.startswith("float")}
    point = make_initial_point_fn(model=prior, jitter_rvs=jittered, return_transformed=True)(0)
    names = list(names)
    outputs = prior.replace_rvs_by_values([prior[name] for name in names])
    function = prior.compile_fn(
        outputs, inputs=prior.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
    )
    return dict(zip(names, map(np.asarray, function(point)), strict=True))


def _check_names(prior: pm.Model, model_class: ModelClass) -> None:
    expected = [*model_class.dims, "eta"]
    given = [prior[name] for name in expected if name in prior.named_vars]
    feeding = set(ancestors(given))
    linked = _linked(prior, feeding)
    missing = {name.lower(): name for name in expected if name not in prior.named_vars}
    loose = [v for v in prior.deterministics + prior.free_RVs if v not in feeding]
    used = set(ancestors(prior.basic_RVs + prior.potentials + given))
    for variable in loose + [v for v in prior.data_vars if v not in used]:
        if close := difflib.get_close_matches(variable.name.lower(), missing, n=1, cutoff=0.85):
            raise ValueError(
                f"The prior defines {variable.name!r}, but {type(model_class).__name__} expects "
                f"{missing[close[0]]!r}. Rename it."
            )
    if unused := [v.name for v in loose if v in prior.free_RVs and v not in linked]:
        raise ValueError(
            f"The prior defines {unused}, on which no parameter depends. The parameters of "
            f"{model_class!r} are {list(model_class.dims)}, and optionally 'eta'."
        )


def _linked(prior: pm.Model, feeding: set[Any]) -> set[Any]:
    """Return the free variables that potentials or observations tie to those in `feeding`."""
    free = set(prior.free_RVs)
    factors = [free & set(ancestors([v])) for v in prior.potentials + prior.observed_RVs]
    linked = free & feeding
    for _ in factors:
        linked = linked.union(*(factor for factor in factors if factor & linked))
    return linked


def _check_values(prior: pm.Model, model_class: ModelClass) -> None:
    given = [name for name in model_class.dims if name in prior.named_vars]
    values = starting_values(prior, given)
    for name, value in values.items():
        dims, shape = model_class.dims[name], model_class.shapes[name]
        if value.shape != shape:
            raise ValueError(
                f"The prior's {name!r} has shape {value.shape}, but must have shape {shape}, for "
                f"{dims}. Use model_class.shapes[{name!r}] or dims=model_class.dims[{name!r}]."
            )
        stated = prior.named_vars_to_dims.get(name, dims)
        if set(stated) == set(dims) and tuple(stated) != dims:
            raise ValueError(f"The prior's {name!r} has dims {stated}, but the order is {dims}.")
    try:
        model_class.check_parameters(values)
    except ValueError as error:
        raise ValueError(f"The prior allows values that are no model. {error}") from None
