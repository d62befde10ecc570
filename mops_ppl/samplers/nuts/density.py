"""A PyMC density, compiled once for every chain and every round."""

import logging
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from mops_ppl.posterior.prior import PYTENSOR_LOCK, evaluate, near_centre
from mops_ppl.posterior.rewriting import at_centre
from mops_ppl.samplers.base import State
from mops_ppl.samplers.nuts import steps
from mops_ppl.samplers.nuts.coordinates import Coordinates
from mops_ppl.samplers.nuts.trajectories import Path, Trajectories, Tuning

logger = logging.getLogger("mops_ppl")

STARTS = 200


class Evidence(Protocol):
    """What a density is conditioned on, such as a `Target`. It must not change once used."""

    @property
    def history(self) -> Any:
        """The episodes, of which only the number of rows is read."""

    def data(self) -> Mapping[str, np.ndarray]:
        """Return the values of the model's `pm.Data`, by name."""


class Density:
    """Some terms of a model, as compiled functions of their free variables.

    A *point* maps the names of `Coordinates` to their values. Nothing is compiled before it is
    needed, and threads may share the result.

    Parameters
    ----------
    model : pm.Model
        A private copy, such as one from `Posterior.build_model`.
    terms : sequence of variables
        The random variables and potentials whose log-densities are summed.
    outputs : sequence of str, or mapping of str to tensor
        What to report for each point.
    sliced : int
        Up to this many continuous coordinates are slice-sampled, which needs no gradient and
        compiles much sooner than NUTS.
    """

    def __init__(
        self,
        model: pm.Model,
        terms: Sequence[Any],
        outputs: Sequence[str] | Mapping[str, Any],
        sliced: int = 0,
    ) -> None:
        self.model, self._sliced = model, sliced
        if not isinstance(outputs, Mapping):
            outputs = {name: model[name] for name in outputs}
        with _building():
            self.coordinates = Coordinates(model, terms, outputs)
        self._latest: tuple[Any, dict[Any, np.ndarray]] = None, {}
        self._compiled: _Compiled | None = None

    @property
    def compiled(self) -> _Compiled:
        """The functions, and the way in which each variable moves."""
        if self._compiled is None:
            with _building():
                self._compiled = self._compiled or _Compiled(self, self._sliced)
        return self._compiled

    def start(self, target: Evidence, rng: np.random.Generator) -> State:
        """Return a random point with a finite density."""
        for attempt in range(STARTS):
            with _building(), np.errstate(all="ignore"):
                for name, values in target.data().items():
                    if isinstance(shared := self.model.named_vars.get(name), SharedVariable):
                        shared.set_value(np.asarray(values, shared.dtype))
                # Prior draws reach the values of discrete variables that their mode rules out.
                draw = self.near_centre if attempt < 10 else self._from_prior
                known = draw(int(rng.integers(2**31)))
            point = {
                x.name: known[x.name] if x.name in known else rng.uniform(-1, 1, shape)
                for x, shape in self.compiled.shapes.items()
            }
            if self.is_possible(point, target):
                return point
        raise ValueError(
            f"The posterior density is zero or NaN at {STARTS} starting points. The prior probably "
            "gives probability 0 to a transition that was seen; agent.model.debug() shows the term."
        )

    def is_possible(self, point: State, target: Evidence) -> bool:
        """Whether a point is in these coordinates, and has a finite density and gradient."""
        shapes = {x.name: shape for x, shape in self.compiled.shapes.items()}
        if {name: np.shape(x) for name, x in point.items()} != shapes:
            return False
        logp, slope = self.logp(point, target)
        return bool(np.isfinite(logp) and np.isfinite(slope).all())

    def logp(self, point: State, target: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-density, and its gradient in the variables that NUTS moves."""
        function = self.compiled.logp
        return function.run(self.flatten(point), *self._arguments(function, point, target))

    def advance(
        self, point: State, target: Evidence, tuning: Tuning, count: int, seed: int
    ) -> Path:
        """Make NUTS transitions from a point, with the other variables held."""
        fixed = self._arguments(self.compiled.logp, point, target)
        return self.compiled.transitions.advance(self.flatten(point), fixed, tuning, count, seed)

    def update_held(
        self,
        point: State,
        target: Evidence,
        rng: np.random.Generator,
        only: Container[Any] | None = None,
    ) -> State:
        """Update the variables that NUTS does not move, in random order, which is reversible.

        `only` limits that to some of the model's variables.
        """
        function, free = self.compiled.logp, self.coordinates.free
        updates = [pair for pair in self.compiled.updates if only is None or free[pair[0]] in only]
        arguments = self.flatten(point), *self._arguments(function, point, target)
        held = dict(zip(function.inputs, arguments[1:], strict=False))

        def logp() -> float:
            try:
                return function.run(*arguments)[0].item()
            except IndexError, ZeroDivisionError:  # far outside the support
                return -np.inf

        for place in rng.permutation(len(updates)):
            variable, update = updates[place]
            update(logp, held[variable].reshape(-1), rng)
        return point | {variable.name: values for variable, values in held.items()}

    def flatten(self, point: State) -> np.ndarray:
        """Return the variables that NUTS moves, as one vector."""
        return np.concatenate([np.zeros(0), *(point[x.name].ravel() for x in self.compiled.smooth)])

    def unflatten(self, position: np.ndarray, point: State) -> State:
        """Return `point` with the variables that NUTS moves taken from a vector."""
        places, shapes = self.compiled.smooth, self.compiled.shapes
        return point | {x.name: position[at].reshape(shapes[x]) for x, at in places.items()}

    def outputs(self, point: State, target: Evidence) -> State:
        """Return the reported variables at a point."""
        function = self.compiled.outputs
        values = function.run(*self._arguments(function, point, target))
        return dict(zip(self.coordinates.outputs, map(np.asarray, values), strict=True))

    @cached_property
    def near_centre(self) -> Callable[[int], State]:
        """Maps a seed to values for the model's own value variables."""
        return near_centre(self.model, self.coordinates.replaced)

    @cached_property
    def _from_prior(self) -> Callable[[int], State]:
        return make_initial_point_fn(model=self.model, default_strategy="prior")

    def _arguments(self, function: _Function, point: State, target: Evidence) -> list[np.ndarray]:
        latest, data = self._latest
        if target is not latest:
            compiled, given = self.compiled, target.data()
            data = compiled.constants | {
                x: np.array(given[x.name], x.dtype, order="C")
                for x in compiled.constants
                if x.name in given
            }
            if self.coordinates.seen:
                with _building():
                    seen = self.coordinates.count(compiled.centre, data)
                data.update(zip(self.coordinates.seen, seen, strict=True))
            self._latest = target, data
        own = [np.array(point[x.name], x.dtype, order="C") for x in function.inputs]
        return own + [data[x] for x in function.data]


class _Function:
    """The numba code of a graph. PyTensor's wrapper would cost more, and serves one thread."""

    def __init__(self, first: list[Any], inputs: list[Any], seen: list[Any], outputs: Any) -> None:
        options = {"mode": "NUMBA", "on_unused_input": "ignore"}
        function = pm.compile([*first, *inputs, *seen], outputs, **options)
        self.inputs, self.data = inputs, [*seen, *function.get_shared()]
        self.run = function.vm.jit_fn


class _Compiled:
    """A density's functions.

    Attributes
    ----------
    shapes : dict
        Of every coordinate variable.
    smooth : dict
        The variables that NUTS moves, with their places in its vector.
    updates : list of (variable, callable)
        The others, with their steps.
    constants : dict
        The value of each shared variable, unless a target gives another.
    """

    def __init__(self, density: Density, sliced: int) -> None:
        graphs, self.centre = density.coordinates, density.near_centre(0)
        self.shapes = {
            x: self.centre[x.name if x.name in self.centre else variable.name].shape
            for x, variable in graphs.free.items()
        }
        moving = [x for x in graphs.free if x not in graphs.standard]
        smooth = [x for x in moving if x.dtype.startswith("float") and x not in graphs.picks]
        logp, slopes = rewrite_pregrad(graphs.logp), {}
        if sum(np.prod(self.shapes[x]) for x in smooth) > sliced:
            slopes = _slopes(logp, smooth)
        if not sliced or slopes:
            logger.warning(
                "Compiling the model for NUTS. It takes up to a minute, and happens once."
            )
        self.smooth, position, views, end = {}, pt.dvector(), {}, 0
        for x in slopes:
            self.smooth[x] = slice(end, end := end + int(np.prod(self.shapes[x])))
            view = position[self.smooth[x]].reshape(self.shapes[x]).astype(x.dtype)
            views[x] = x.type.filter_variable(view)
        slope = pt.concatenate([pt.zeros(0), *(x.ravel() for x in slopes.values())])
        both = graph_replace([logp.astype("float64"), slope], views, strict=False)
        held = [x for x in moving if x not in slopes]
        self.logp = _Function([position], held, graphs.seen, both)
        self.outputs = _Function([], list(graphs.free), graphs.seen, list(graphs.outputs.values()))
        self.updates = [(x, _update(density, x)) for x in held]
        used = ancestors([logp, *graphs.outputs.values()])
        shared = (x for x in used if isinstance(x, SharedVariable))
        self.constants = {x: np.array(x.get_value(), order="C") for x in shared}
        self.transitions = Trajectories(self.logp.run)


@contextmanager
def _building() -> Iterator[None]:
    with PYTENSOR_LOCK, pytensor.config.change_flags(floatX="float64"):
        yield


def _slopes(logp: Any, variables: list[Any]) -> dict[Any, Any]:
    """Return the gradient in each variable that has one."""
    try:
        slopes = pt.grad(logp, variables, disconnected_inputs="ignore")
    except NotImplementedError, pytensor.gradient.NullTypeGradError:
        usable = [x for x in variables if len(variables) > 1 and _slopes(logp, [x])]
        return _slopes(logp, usable) if usable else {}
    tensors = (pt.as_tensor(x, allow_xtensor_conversion=True) for x in slopes)
    return dict(zip(variables, tensors, strict=True))


def _update(density: Density, coordinate: Any) -> Callable[..., None]:
    if coordinate in density.coordinates.picks:
        return steps.redraw_step
    if coordinate.dtype.startswith("float"):
        return steps.slice_step
    node = density.coordinates.free[coordinate].owner
    if isinstance(node.op, pm.Bernoulli.rv_type):
        return partial(steps.choice_step, size=2)
    if isinstance(node.op, pm.Categorical.rv_type):
        weights = evaluate(at_centre(node.inputs[-1], density.model.basic_RVs))
        return partial(steps.choice_step, size=weights.shape[-1])
    return partial(steps.integer_step, paired=bool(getattr(node.op, "ndim_supp", 0)))
