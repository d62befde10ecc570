"""PyTensor Ops for functions that return a number together with its gradients."""

import importlib
import inspect
import zlib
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


def source_version(*objects: Any) -> int:
    """Return a cache version that changes with the source files of these modules or functions.

    PyTensor's disk cache otherwise keeps serving an Op's old code after its kernel has changed.
    """
    modules = [inspect.getmodule(getattr(item, "py_func", item)) for item in objects]
    return zlib.crc32("".join(inspect.getsource(m) for m in modules if m is not None).encode())


class GradientOp(Op):
    """Outputs a number, then its gradients in the first `n_gradients` inputs, for the pullback."""

    n_gradients = 2

    def solve(self, *inputs: Any) -> tuple[Any, ...]:
        """Return the outputs, for C-ordered arrays."""
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        varied = [pt.as_tensor(x).astype("float64") for x in inputs[: self.n_gradients]]
        held = map(pt.as_tensor, inputs[self.n_gradients :])
        return Apply(self, [*varied, *held], [pt.dscalar(), *(x.type() for x in varied)])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[Any]) -> None:
        results = self.solve(*(np.array(x, order="C") for x in inputs))
        for output, result in zip(outputs, results, strict=True):
            output[0] = np.asarray(result)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), *shapes[: self.n_gradients]]

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        slopes = [grad_not_implemented(self, i, x) for i, x in enumerate(inputs)]
        if all(isinstance(c.type, DisconnectedType) for c in cotangents[1:]):
            slopes[: self.n_gradients] = [cotangents[0] * slope for slope in outputs[1:]]
        return slopes


class KernelOp(GradientOp):
    """Calls a numba function of arrays.

    The function is held by name, so that the Op can be pickled and its compiled form found again
    in the disk cache. It should copy its inputs before it passes them on: that gives its callees
    one signature, whatever the inputs' layout and write flags.
    """

    __props__ = ("module", "function", "n_gradients")

    def __init__(self, module: str, function: str, n_gradients: int) -> None:
        self.module, self.function, self.n_gradients = module, function, n_gradients

    @property
    def kernel(self) -> Any:
        """The numba function."""
        return getattr(importlib.import_module(self.module), self.function)

    def solve(self, *inputs: Any) -> tuple[Any, ...]:
        return self.kernel(*inputs)


@register_funcify_default_op_cache_key(KernelOp)
def _funcify(op: KernelOp, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], int]:
    kernel = op.kernel

    @numba.njit
    def run(*inputs: np.ndarray) -> tuple[Any, ...]:
        results = kernel(*inputs)
        return (np.array(results[0]), *results[1:])

    return run, source_version(induction, KernelOp, kernel)


def differentiable(kernel: Any, varied: Sequence[Any], *held: Any) -> TensorVariable:
    """Return the first result of ``kernel(*varied, *held)``, differentiable in `varied`."""
    return KernelOp(kernel.__module__, kernel.__name__, len(varied))(*varied, *held)[0]
