"""Copy a PyMC model, and bring it into the plain form that the samplers read."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pymc.model import fgraph as wrappers
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant, FunctionGraph, rewrite_graph
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import DirichletRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import SpecifyShape
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType

from mops_ppl.priors.sparse import MaskedSoftmax, SparseDirichlet, dirichlet_shapes

# Takes a named variable in PyMC's wrapper. Returns the one to register, and what its children see.
Change = Callable[[Any], tuple[Any, Any]]


def evaluate(variable: Any) -> np.ndarray:
    """Return the value of a graph without inputs. Nothing is compiled."""
    if isinstance(variable, Constant):  # most are, and a function takes milliseconds to make
        return np.array(variable.data)
    return np.asarray(pytensor.function([], variable, mode="FAST_COMPILE")())


def copy_model(model: pm.Model, change: Change | None = None) -> pm.Model:
    """Return an independent copy of a model, with its initial values.

    `change` is applied to each named variable, parents first.
    """
    # PyMC refuses to copy a model with initial values, so it is shown a view without them.
    view = object.__new__(type(model))
    view.__dict__.update(
        model.__dict__, rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values)
    )
    graph: Any = wrappers.fgraph_from_model(view)[0]
    for variable in graph.inputs:
        if isinstance(variable, SharedVariable) and variable.name not in model.named_vars:
            variable.container = copy.deepcopy(variable.container)  # PyMC would share its value
    clone = wrappers.model_from_fgraph(_changed(graph, change) if change else graph, True)
    for variable, start in model.rvs_to_initial_values.items():
        if isinstance(start, np.ndarray | float | int | str):
            clone.rvs_to_initial_values[clone[variable.name]] = start
    return clone


def _changed(graph: Any, change: Change) -> Any:
    seen: dict[Any, Any] = {}
    registered = {}
    for node in graph.toposort():
        clone = node.clone_with_new_inputs([seen.get(x, x) for x in node.inputs], strict=False)
        seen.update(zip(node.outputs, clone.outputs, strict=True))
        if isinstance(node.op, wrappers.ModelVar):
            registered[node.out], seen[node.out] = change(clone.out)
    result: Any = FunctionGraph(outputs=[registered[x] for x in graph.outputs], clone=False)
    result._coords = graph._coords
    result._dim_lengths = {dim: seen.get(x, x) for dim, x in graph._dim_lengths.items()}
    return result


def at_centre(graph: Any, free: Iterable[Any]) -> Any:
    """Return a graph with each of these random variables at a typical value given its parents."""
    waiting = set(free)
    while found := waiting & set(ancestors([graph], blockers=waiting)):
        graph = graph_replace(graph, {x: support_point(x).astype(x.dtype) for x in found})
    return graph


def always_zero(tensor: Any) -> np.ndarray:
    """Return flags that broadcast to a tensor's shape: True where constants force it to be 0."""
    if (shapes := dirichlet_shapes(tensor)) is not None:
        return np.array(always_zero(shapes), ndmin=tensor.ndim)
    if not any(x.owner and isinstance(x.owner.op, MeasurableOp) for x in ancestors([tensor])):
        return evaluate(tensor) == 0
    op, inputs = tensor.owner.op, tensor.owner.inputs
    scalar = getattr(op, "scalar_op", None)
    if isinstance(op, DimShuffle):
        return shuffled(always_zero(inputs[0]), op)
    if isinstance(op, Alloc | SpecifyShape | ViewOp) or isinstance(scalar, ps.TrueDiv):
        return np.array(always_zero(inputs[0]), ndmin=tensor.ndim)
    if isinstance(scalar, ps.Mul | ps.Add):
        combine = np.logical_or if isinstance(scalar, ps.Mul) else np.logical_and
        return functools.reduce(combine, map(always_zero, inputs))
    if isinstance(scalar, ps.Switch):
        never, first, second = map(always_zero, inputs)
        always = always_zero(pt.eq(inputs[0], 0))
        return (first | never) & (second | always)
    return np.zeros((1,) * tensor.ndim, bool)


def shuffled(table: np.ndarray, shuffle: DimShuffle) -> np.ndarray:
    """Apply a `DimShuffle` to an array."""
    shape = [1 if axis == "x" else table.shape[axis] for axis in shuffle.new_order]
    return table.transpose(*shuffle.shuffle, *shuffle.drop).reshape(shape)


def with_zeros(model: pm.Model) -> pm.Model:
    """Return the model, or a copy in which each Dirichlet with zeros is a `SparseDirichlet`."""
    sparse = [
        x.name
        for x in model.free_RVs
        if type(x.owner.op) is DirichletRV
        and (evaluate(at_centre(x.owner.inputs[-1], model.basic_RVs)) == 0).any()
    ]

    def change(named: Any) -> tuple[Any, Any]:
        op = named.owner.op
        if op.name in sparse:
            rng, size, a = named.owner.inputs[0].owner.inputs
            variable = SparseDirichlet.rv_op.make_node(rng, size, a).outputs[1]
            named = _free(variable, MaskedSoftmax(), op)
        return named, named

    return copy_model(model, change) if sparse else model


def without_dims(model: pm.Model) -> pm.Model:
    """Return the model, or a copy in which the variables of `pymc.dims` are ordinary tensors."""
    if not any(isinstance(x.type, XTensorType) for x in model.named_vars.values()):
        return model
    return copy_model(model, _lower)


def _lower(named: Any) -> tuple[Any, Any]:
    op, (inner, *value) = named.owner.op, named.owner.inputs
    if not isinstance(named.type, XTensorType):
        return named, named
    if isinstance(op, wrappers.ModelData):
        plain = op(pytensor.shared(inner.get_value(), shape=inner.type.shape))
    elif not value:
        plain = op(_tensor(inner))
    else:
        variable = _untransposed(_tensor(inner))
        if not isinstance(variable.owner.op, RandomVariable):
            return named, named  # such as a CustomDist, whose density only `pymc.dims` knows
        if isinstance(op, wrappers.ModelObservedRV):
            plain = op(variable, _tensor(value[0].transpose(*inner.dims)))
        else:
            transform = _default_transform(variable.owner.op, variable)
            if op.transform and op.transform.name != getattr(transform, "name", None):
                return named, named
            plain = _free(variable, transform, op)
    return plain, xtensor_from_tensor(plain, named.dims)


def _tensor(variable: Any) -> Any:
    """Rewrite the graph between a variable and its named parents in tensor operations."""
    graph = variable.values
    named = [x for x in ancestors([graph]) if x.owner and isinstance(x.owner.op, wrappers.ModelVar)]
    stand_ins = {x: x.type() for x in named}
    graph = graph_replace(graph, stand_ins, strict=False)
    inputs = [x for x in ancestors([graph]) if x.owner is None]
    copied = FunctionGraph(outputs=[graph], copy_inputs=False, copy_orphans=False)
    [graph] = rewrite_graph(copied, include=("lower_xtensor",)).outputs
    return graph_replace(graph, {y: x for x, y in stand_ins.items() if y in inputs}, strict=False)


def _untransposed(variable: Any) -> Any:
    """Turn the transpose of a random variable into a random variable of transposed parameters."""
    op, (inner, *_) = variable.owner.op, variable.owner.inputs
    if not (isinstance(op, DimShuffle) and op.is_transpose):
        return variable
    node, order = inner.owner, list(op.shuffle)
    if not isinstance(node.op, RandomVariable):
        return variable
    batch = order[: node.op.batch_ndim(node)]
    if sorted(batch) + order[len(batch) :] != sorted(order):
        return variable
    rng, size, *parameters = node.inputs
    parameters = [x.transpose(*batch, *range(len(batch), x.ndim)) for x in parameters]
    if isinstance(size.type, pt.TensorType):
        size = pt.stack([size[axis] for axis in batch])
    return node.op.make_node(rng, size, *parameters).outputs[1]


def _free(variable: Any, transform: Any, like: Any) -> Any:
    value = transform.forward(variable, *variable.owner.inputs) if transform else variable
    name = f"{like.name}_{transform.name}__" if transform else like.name
    value = value.astype(variable.dtype).type(name)
    return wrappers.model_free_rv(variable, value, transform, like.name, *like.dims)
