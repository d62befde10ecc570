"""A Dirichlet distribution whose parameters may be zero."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.tensor.random.basic import DirichletRV


class SparseDirichletRV(DirichletRV):
    """Draws as a Dirichlet does. It has a type of its own for the sake of its density."""


class SparseDirichlet(pm.Dirichlet):
    """`pm.Dirichlet` in which an entry whose parameter is 0 is exactly 0.

    An agent reads a plain `pm.Dirichlet` with zeros in this way. You need this class only to use
    the same model with PyMC directly.

    Parameters
    ----------
    name : str
        The variable's name.
    a : tensor_like
        Parameters of 0 or more, with a positive one in each row.

    Examples
    --------
    >>> pm.logp(SparseDirichlet.dist([2, 2, 0]), [0.5, 0.5, 0]).eval(mode="FAST_COMPILE").round(3)
    np.float64(0.405)
    """

    rv_op = SparseDirichletRV()

    def logp(value: Any, a: Any) -> Any:
        # The density of the entries that may be positive.
        live = a > 0
        shape, x = pt.where(live, a, 1.0), pt.where(live, value, 1.0)
        density = pt.sum(pt.special.xlogy(shape - 1, x) - pt.gammaln(shape), axis=-1)
        outside = pt.any((value < 0) | (value > 1) | (~live & (value > 0)), axis=-1)
        density = pt.where(outside, -np.inf, density + pt.gammaln(a.sum(axis=-1)))
        return check_parameters(density, a >= 0, a.sum(axis=-1) > 0, msg="a >= 0, sum(a) > 0")


class MaskedSoftmax(Transform):
    """A softmax over the entries with a positive parameter.

    It has more coordinates than the simplex. The spare ones, which are those of the other entries
    and the sum of the rest, are given a normal density.
    """

    name, ndim_supp = "softmax", 1

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Return centred logarithms."""
        live = inputs[-1] > 0
        logs = pt.log(pt.where(live, value, 1.0))
        return live * (logs - logs.sum(axis=-1, keepdims=True) / live.sum(axis=-1, keepdims=True))

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Return probabilities."""
        return pt.special.softmax(pt.where(inputs[-1] > 0, value, -1e30), axis=-1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Return the log-Jacobian, with the density of the spare coordinates."""
        live = inputs[-1] > 0
        size = live.sum(axis=-1)
        logs = pt.special.log_softmax(pt.where(live, value, -1e30), axis=-1)
        own = pt.where(live, logs, pm.logp(pm.Normal.dist(), value)).sum(axis=-1)
        level = pm.logp(pm.Normal.dist(), (live * value).sum(axis=-1) / pt.sqrt(size))
        return own + level + pt.log(size) / 2


@_default_transform.register(SparseDirichletRV)
def _transform(op: Any, variable: Any) -> Transform:
    return MaskedSoftmax()


def dirichlet_shapes(variable: Any) -> Any:
    """Return the parameters of a Dirichlet variable, with zeros or without, and else None."""
    known = variable.owner and type(variable.owner.op) in (DirichletRV, SparseDirichletRV)
    return variable.owner.inputs[-1] if known else None
