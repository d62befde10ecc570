"""A compiled scalar function that also returns its gradients, as a PyTensor Op."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

from mops_ppl.planning import induction
from mops_ppl.planning.value_op import source_version


class KernelOp(Op):
    """Calls ``kernel(x, y, *held)``, which returns a number and its gradients in `x` and `y`.

    The last two outputs serve the Op's own pullback. The kernel is held by name, so that the Op
    can be pickled and its compiled form found again in the disk cache.
    """

    __props__ = ("module", "function")

    def __init__(self, module: str, function: str) -> None:
        self.module, self.function = module, function

    @property
    def kernel(self) -> Any:
        """The numba function."""
        return getattr(importlib.import_module(self.module), self.function)

    def make_node(self, x: Any, y: Any, *held: Any) -> Apply:
        x, y = (pt.as_tensor(z).astype("float64") for z in (x, y))
        return Apply(self, [x, y, *map(pt.as_tensor, held)], [pt.dscalar(), x.type(), y.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[Any]) -> None:
        for output, result in zip(outputs, self.kernel(*inputs), strict=True):
            output[0] = np.asarray(result)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), shapes[0], shapes[1]]

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        slopes = [grad_not_implemented(self, i, x) for i, x in enumerate(inputs)]
        if all(isinstance(c.type, DisconnectedType) for c in cotangents[1:]):
            slopes[:2] = cotangents[0] * outputs[1], cotangents[0] * outputs[2]
        return slopes


@register_funcify_default_op_cache_key(KernelOp)
def _funcify(op: KernelOp, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], int]:
    kernel = op.kernel

    @numba.njit
    def run(*inputs: np.ndarray) -> tuple[Any, ...]:
        value, dx, dy = kernel(*inputs)
        return np.array(value), dx, dy

    return run, source_version(induction, KernelOp, kernel)


def differentiable(kernel: Any, x: Any, y: Any, *held: Any) -> TensorVariable:
    """Return the first result of a `KernelOp`'s kernel, differentiable in `x` and `y`."""
    return KernelOp(kernel.__module__, kernel.__name__)(x, y, *held)[0]
