"""Recognise conjugate blocks in the graph of a user's prior.

A block qualifies only if nothing else in the model can change its density. The right op is not
enough: a potential, an observed variable, a child variable or an added transform would each do so.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile.ops import ViewOp
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape

from mops_ppl.posterior.prior import evaluate
from mops_ppl.samplers.base import Declined


def is_random(variable: Any) -> bool:
    """Whether any random variable feeds this one."""
    return any(v.owner and isinstance(v.owner.op, MeasurableOp) for v in ancestors([variable]))


def lone_distribution(prior: pm.Model, name: str, block: Iterable[Any] = ()) -> Any:
    """Return the free variable `name`, if only its own distribution and `block` bear on it."""
    variable = prior[name]
    if variable not in prior.free_RVs:
        raise Declined(f"{name!r} is not itself a free random variable")
    own = {variable, *block}
    for other in prior.basic_RVs + prior.potentials:
        if other not in own and variable in ancestors([other]):
            raise Declined(f"{other.name!r} in the prior depends on {name!r}")
    transform = prior.rvs_to_transforms[variable]
    if transform and _kind(transform) != _kind(_default_transform(variable.owner.op, variable)):
        raise Declined(f"{name!r} has a transform of its own")
    return variable


def is_a(variable: Any, distribution: Any) -> bool:
    """Whether a random variable has exactly this PyMC distribution."""
    return type(variable.owner.op) is distribution.rv_type


def constant_parameters(variable: Any) -> list[np.ndarray]:
    """Return the parameters of a random variable's op, if none of them is random."""
    parameters = variable.owner.op.dist_params(variable.owner)
    if any(map(is_random, parameters)):
        raise Declined(f"the parameters of {variable.name!r} are random")
    return [evaluate(parameter).astype(float) for parameter in parameters]


def factor_out_scalar(prior: pm.Model, tensor: Any) -> tuple[Any, np.ndarray]:
    """Write a tensor as (scalar free variable) * (constant array)."""
    variable = tensor
    while variable not in prior.free_RVs:
        node = variable.owner
        random = [i for i, parent in enumerate(node.inputs) if is_random(parent)]
        if len(random) != 1 or not _is_linear(node.op, random[0]):
            break
        variable = node.inputs[random[0]]
    if variable not in prior.free_RVs or variable.ndim or not variable.dtype.startswith("float"):
        raise Declined("the Dirichlet's parameters are not one continuous scalar times constants")
    return variable, evaluate(graph_replace(tensor, {variable: pt.constant(1, dtype="float64")}))


def _is_linear(op: Any, position: int) -> bool:
    if isinstance(op, Elemwise):
        places = {ps.TrueDiv: 0, ps.Identity: 0, ps.Second: 1, ps.Mul: position}
        return places.get(type(op.scalar_op)) == position
    return position == 0 and isinstance(op, DimShuffle | Alloc | SpecifyShape | Reshape | ViewOp)


def _kind(transform: Any) -> tuple[type, Any]:
    return type(transform), getattr(getattr(transform, "args_fn", None), "__qualname__", None)
