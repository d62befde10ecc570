"""V_M of a model x' = W phi(x, a) + noise as one PyTensor Op with its gradient.

Each Op takes `W`, the noise's sd and a summary of the contexts, and returns the value with its
gradients in the first two, as `OptimalValue` does for tables.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    numba_funcify,
    register_funcify_default_op_cache_key,
)

from mops_ppl.planning import riccati
from mops_ppl.planning.kernel_op import GradientOp, source_version
from mops_ppl.planning.riccati import value_and_gradient


class _ControlValue(GradientOp):
    def make_node(self, *inputs: Any) -> Apply:
        return super().make_node(*(pt.as_tensor(x).astype("float64") for x in inputs))


class RiccatiValue(_ControlValue):
    """`riccati.value_and_gradient` as an Op of (W, noise, moment, Q, R)."""

    __props__ = ("horizon",)

    def __init__(self, horizon: int) -> None:
        self.horizon = horizon

    def solve(self, *inputs: Any) -> tuple[float, np.ndarray, np.ndarray]:
        return value_and_gradient(*inputs, self.horizon)


@register_funcify_default_op_cache_key(RiccatiValue)
def _funcify_riccati(
    op: RiccatiValue, node: Apply, **kwargs: Any
) -> tuple[Callable[..., Any], int]:
    horizon = op.horizon

    @numba.njit
    def run(W: Any, noise: Any, moment: Any, Q: Any, R: Any) -> tuple[Any, ...]:
        # The copies give one signature, whatever the inputs' layout and write flags.
        value, dW, dnoise = value_and_gradient(
            W.copy(), noise.copy(), moment.copy(), Q.copy(), R.copy(), horizon
        )
        return np.array(value), dW, dnoise

    return run, source_version(riccati)


class PlannerValue(_ControlValue):
    """A planner object's ``value_and_gradient(W, noise, start)`` as an Op."""

    __props__ = ("planner",)

    def __init__(self, planner: Any) -> None:
        self.planner = planner

    def solve(self, *inputs: Any) -> tuple[float, np.ndarray, np.ndarray]:
        return self.planner.value_and_gradient(*inputs)


@numba_funcify.register(PlannerValue)
def _funcify_planner(op: PlannerValue, node: Apply, **kwargs: Any) -> Callable[..., Any]:
    # The planner is Python by design, and its time goes into large array operations.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        return generate_fallback_impl(op, node)
