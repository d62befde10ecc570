"""V_M of the linear models as PyTensor Ops with exact gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from mops_ppl.planning import induction, linear
from mops_ppl.planning.linear import factor_value_and_gradient, sparse_value_and_gradient
from mops_ppl.planning.value_op import source_version


class _Value(Op):
    """Outputs a value, then its gradients in the first `n_gradients` inputs."""

    __props__ = ("horizon",)
    kernel: Callable[..., tuple[Any, ...]]
    dtypes: tuple[str, ...]
    n_gradients: int

    def __init__(self, horizon: int) -> None:
        self.horizon = horizon

    def make_node(self, *inputs: Any) -> Apply:
        given = [pt.as_tensor(x).astype(t) for x, t in zip(inputs, self.dtypes, strict=True)]
        return Apply(self, given, [pt.dscalar(), *(x.type() for x in given[: self.n_gradients])])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[Any]) -> None:
        results = self.kernel(*(np.array(x, order="C") for x in inputs), self.horizon)
        for output, result in zip(outputs, results, strict=True):
            output[0] = np.asarray(result)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), *shapes[: self.n_gradients]]

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        gradients = [grad_not_implemented(self, i, x) for i, x in enumerate(inputs)]
        if all(isinstance(c.type, DisconnectedType) for c in cotangents[1:]):
            gradients[: self.n_gradients] = [cotangents[0] * slope for slope in outputs[1:]]
        return gradients


class FactorValue(_Value):
    """`factor_value_and_gradient` as an Op of (phi, mu, weights, start)."""

    kernel = staticmethod(factor_value_and_gradient)
    dtypes, n_gradients = ("float64",) * 4, 3


class SparseValue(_Value):
    """`sparse_value_and_gradient` as an Op of (probability, R, first, column, start)."""

    kernel = staticmethod(sparse_value_and_gradient)
    dtypes, n_gradients = ("float64", "float64", "uint32", "uint32", "float64"), 2


# In both, the copies give one signature, whatever the inputs' layout and write flags.


@register_funcify_default_op_cache_key(FactorValue)
def _funcify_factor(op: FactorValue, node: Apply, **kwargs: Any) -> tuple[Any, int]:
    horizon = op.horizon

    @numba.njit
    def run(phi: Any, mu: Any, weights: Any, start: Any) -> tuple[Any, ...]:
        value, d_phi, d_mu, d_weights = factor_value_and_gradient(
            phi.copy(), mu.copy(), weights.copy(), start.copy(), horizon
        )
        return np.array(value), d_phi, d_mu, d_weights

    return run, source_version(linear, FactorValue)


@register_funcify_default_op_cache_key(SparseValue)
def _funcify_sparse(op: SparseValue, node: Apply, **kwargs: Any) -> tuple[Any, int]:
    horizon = op.horizon

    @numba.njit
    def run(probability: Any, R: Any, first: Any, column: Any, start: Any) -> tuple[Any, ...]:
        value, d_probability, dR = sparse_value_and_gradient(
            probability.copy(), R.copy(), first.copy(), column.copy(), start.copy(), horizon
        )
        return np.array(value), d_probability, dR

    return run, source_version(induction, linear, SparseValue)
