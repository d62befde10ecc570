"""Recognise a user's prior, class or function without storing its code.

A fingerprint records what the thing *does* at a stored point: log-densities, predictions, values.
Those are the same in any process and under any version of the libraries, up to rounding, where
source text, bytecode and printed graphs are not. Each function here takes an earlier fingerprint as
`like`, to be evaluated at the same point, and `difference` compares the two.
"""

import dis
import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import walk

from mops_ppl.classes.base import MAX_ENTRIES, ModelClass
from mops_ppl.classes.enumerable import Enumerable
from mops_ppl.classes.finite_state import FiniteStateClass
from mops_ppl.history import Episodes
from mops_ppl.posterior import Posterior
from mops_ppl.posterior.prior import starting_values
from mops_ppl.spaces import Labels, Space
from mops_ppl.storage.description import name_of
from mops_ppl.storage.identity.sources import library

Fingerprint = dict[str, Any]

_EPISODE_COUNTS = (*range(1, 11), *(k * 10**e for e in range(1, 7) for k in (2, 5, 10)))
_PROBE_ROWS = 256
_LIBRARIES = f"pymc {pm.__version__}, pytensor {pytensor.__version__}"


def fingerprints(
    posterior: Posterior, settings: Mapping[str, Any], own_class: bool, like: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a fingerprint of each thing of the user's, at the points of `like` if it has any."""
    found = {}
    if own_class:
        found["model_class"] = _of_class(posterior, like.get("model_class"))
    if posterior.prior is not None:
        parameters = [*posterior.model_class.dims, "eta"]
        found["prior"] = _of_prior(posterior.prior, parameters, like.get("prior"))
    if callable(generator := settings["generator"]):
        found["generator"] = _of_generator(generator, like.get("generator", {}))
    if callable(optimism := settings["optimism"]):
        found["optimism"] = _of_optimism(optimism)
    return found


def defaults(posterior: Posterior, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the agent left to the library, which another release may choose differently."""
    target = posterior.target
    found: dict[str, Any] = {
        "eta": "learned" if target.eta is None else target.eta,
        "eta_prime": target.eta_prime,
        "generator": posterior.model_class.generator_for(settings["preset"]),
        "optimism": None,
    }
    if settings["optimism"] is None:
        found["optimism"] = _of_optimism(posterior.optimism)
    chosen = {name: value for name, value in found.items() if settings[name] is None}
    return chosen | {"prior": _of_default_prior(posterior)}


def _of_prior(prior: pm.Model, parameters: Iterable[str], like: Fingerprint | None) -> Fingerprint:
    """Record each term's log-density, and each derived parameter, at one point of the support."""
    names = [rv.name for rv in prior.free_RVs]
    point = starting_values(prior, names)
    shapes = {name: list(point[name].shape) for name in sorted(names)}
    if like is not None:
        if like["variables"] != shapes:
            return {"variables": shapes}
        point = like["point"]
    inputs = [rv.type() for rv in prior.free_RVs]
    values = dict(zip(prior.free_RVs, inputs, strict=True))
    values |= {rv: prior.rvs_to_values[rv] for rv in prior.observed_RVs}
    derived = prior.potentials + [v for v in prior.deterministics if v.name in set(parameters)]
    densities = conditional_logp(values)
    outputs = [densities[value] for value in values.values()]
    outputs += replace_rvs_by_values(derived, rvs_to_values=values)
    function = pytensor.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    with np.errstate(all="ignore"):
        results = function(*(point[name] for name in names))
    terms = [*values, *derived]
    constants = _constants([*terms, *(values[rv] for rv in prior.observed_RVs)])
    return {
        "variables": shapes,
        "terms": {v.name: _summary(x) for v, x in zip(terms, results, strict=True)},
        # One point cannot see every threshold. The graph's constants can, but PyMC is free to
        # build another graph in its next version, so they only count under the same one.
        "constants": {_LIBRARIES: constants}
        if like is None or _LIBRARIES in like["constants"]
        else like["constants"],
        "point": point,
    }


def _of_class(posterior: Posterior, like: Fingerprint | None) -> Fingerprint:
    """Record a class's sizes, and what one of its models predicts."""
    model_class = posterior.model_class
    spaces = {name: getattr(model_class, name) for name in ("states", "actions", "contexts")}
    outline = {
        "horizon": model_class.horizon,
        "reward_range": list(model_class.reward_range),
        "terminates": model_class.terminates,
        "parameters": {name: list(shape) for name, shape in model_class.shapes.items()},
        **{name: _outline(space) for name, space in spaces.items()},
    }
    outline |= _structure(model_class)
    if _is_huge(model_class):
        return outline
    if like is not None and difference({name: like.get(name) for name in outline}, outline):
        return outline
    point = like["point"] if like else starting_values(posterior.build_model(), model_class.dims)
    with np.errstate(all="ignore"):
        if isinstance(model_class, FiniteStateClass):
            transitions, rewards = model_class.evaluate(point)
        else:
            rewards, transitions = model_class.predict(point, _probe(model_class.n_steps, **spaces))
    outline |= {"transitions": _summary(transitions), "rewards": _summary(rewards), "point": point}
    if isinstance(model_class, Enumerable):
        outline["values"] = _summary(model_class.typical_values())
    # The library's own default priors may change with a release, and files must go on opening.
    if not type(model_class).default_prior.__module__.startswith("mops_ppl."):
        given = getattr(posterior.prior, "named_vars", ())
        with pm.Model(coords=model_class.coords, model=None) as defaults:
            for name in model_class.dims:
                if name not in given and name not in defaults.named_vars:
                    model_class.default_prior(name)
        earlier = like and like.get("default prior")
        outline["default prior"] = _of_prior(defaults, model_class.dims, earlier)
    return outline


def _of_default_prior(posterior: Posterior) -> Fingerprint:
    """Record the constants behind each variable that the user's prior leaves to the class.

    A point, as in `_of_prior`, would be as large as `P`, and would need the density compiled.
    """
    if _is_huge(posterior.model_class):
        return {"too large to tell from": library()}
    given = getattr(posterior.prior, "named_vars", ())
    variables = [rv for rv in posterior.completed_prior.free_RVs if rv.name not in given]
    return {rv.name: _digest("".join(_leaves([rv])).encode()) for rv in variables}


def _of_optimism(optimism: Callable[[int], float]) -> Fingerprint:
    """Record a schedule's values at fixed numbers of episodes."""
    values = {}
    for episodes in _EPISODE_COUNTS:
        try:
            values[f"value at episode {episodes}"] = float(optimism(episodes))
        except ArithmeticError, LookupError, TypeError, ValueError:
            break  # a schedule need not be defined beyond the end of its run
    return values


def _of_generator(generator: Callable[..., Any], like: Fingerprint) -> Fingerprint:
    """Record a generator's name, the names that it uses and the constants that it is bound to.

    It is not called, since that would need posterior draws and might have effects.
    """
    bound: dict[str, Any] = {}
    while isinstance(generator, functools.partial):
        bound |= {f"argument {k}": x for k, x in enumerate(generator.args)} | generator.keywords
        generator = generator.func
    function: Any = generator if hasattr(generator, "__code__") else type(generator).__call__
    codes = list(_nested(function.__code__)) if hasattr(function, "__code__") else []
    steps = [step for code in codes for step in dis.get_instructions(code)]
    if codes:
        changing = {step.argval for step in steps if step.opname.startswith("STORE")}
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        captured = dict(zip(codes[0].co_freevars, cells, strict=True))
        captured |= getattr(generator, "__dict__", {})
        bound |= {name: x for name, x in captured.items() if name not in changing}
        bound |= {f"default {k}": x for k, x in enumerate(function.__defaults__ or ())}
        bound = (function.__kwdefaults__ or {}) | bound
    # What a compiler adds depends on Python's version: the special names of a class's body, and
    # constants that nothing loads, as 0.7 beside -0.7. They count only as far as `like` has them.
    names = {name for code in codes for name in code.co_names if not name.startswith("__")}
    names |= {name for name in like.get("names used", ()) if name.startswith("__")}
    numbers = {step.argval for step in steps if type(step.argval) is float}
    numbers |= {x for x in like.get("numbers", ()) if any(x in code.co_consts for code in codes)}
    return {
        "name": name_of(generator),
        "names used": sorted(names),
        "numbers": sorted(numbers),
        "arguments": {name: x for name, x in bound.items() if type(x) in (bool, int, float, str)},
    }


def difference(saved: Any, given: Any, where: str = "") -> str | None:
    """Say where two plain values differ by more than rounding, if anywhere."""
    if isinstance(saved, Mapping) and isinstance(given, Mapping):
        for key in (key for key in saved if key in given):
            if found := difference(saved[key], given[key], f"{where} > {key}" if where else key):
                return found
        if saved.keys() == given.keys():
            return None
        saved, given = [x for x in saved if x not in given], [x for x in given if x not in saved]
    elif isinstance(saved, list | tuple) and isinstance(given, list | tuple):
        if len(saved) == len(given):
            pairs = zip(saved, given, strict=True)
            return next(filter(None, (difference(*pair, where) for pair in pairs)), None)
    elif isinstance(saved, np.ndarray) or isinstance(given, np.ndarray):
        return None if _close(np.asarray(saved), np.asarray(given)) else f"{where} differs"
    elif saved == given or (type(saved) is float and _close(np.array(saved), np.array(given))):
        return None
    return f"{where or 'it'} was {str(saved)[:70]} and is now {str(given)[:70]}"


def _structure(model_class: ModelClass) -> Fingerprint:
    """Record as much of a class's structure as was stated. Format version 1 knew none."""
    stated = model_class.normal_arguments()
    found: Fingerprint = {"discount": stated["discount"]} if stated["discount"] < 1 else {}
    for name in ("allowed", "possible", "terminal"):
        if stated[name] is not None:
            found[name] = np.array(_digest(stated[name].astype("<i4").tobytes()))
    return found


def _is_huge(model_class: ModelClass) -> bool:
    """Whether a class can only be sparse, so that no whole model of it may be built."""
    return max(map(math.prod, model_class.shapes.values()), default=0) > MAX_ENTRIES


def _close(saved: np.ndarray, given: np.ndarray) -> bool:
    if saved.shape != given.shape or not saved.dtype.kind == given.dtype.kind == "f":
        return np.array_equal(saved, given)
    scale = np.abs(saved[np.isfinite(saved)]).max(initial=0)
    return np.allclose(saved, given, rtol=0, atol=1e-10 * scale, equal_nan=True)


def _summary(values: Any) -> np.ndarray:
    """Return a few sums that change when an entry changes or moves."""
    flat = np.asarray(values, float).ravel()
    finite, wave = np.isfinite(flat), np.cos(np.arange(flat.size))
    flat = np.where(finite, flat, 0.0)
    return np.array([1 + np.abs(flat).sum(), flat.sum(), flat @ wave, ~finite @ (2 + wave)])


def _constants(outputs: list[Any]) -> str:
    """Return a digest of the numbers in a graph, whatever their types, shapes and order."""
    return _digest("".join(sorted(set(_leaves(outputs)))).encode())


def _leaves(outputs: list[Any]) -> Iterator[str]:
    """Yield a digest of each array of numbers in a graph."""

    def inputs(variable: Any) -> list[Any]:
        if (node := variable.owner) is None:
            return []
        # Sizes are left out, so that `shape=` and `dims=` say the same.
        size = node.op.size_param(node) if hasattr(node.op, "size_param") else None
        return [x for x in node.inputs if x is not size]

    for leaf in walk(outputs, inputs):
        if isinstance(leaf, Constant | SharedVariable) and isinstance(leaf.type, pt.TensorType):
            # Single precision forgives the last bits, which differ between machines.
            with np.errstate(over="ignore"):
                flat = np.ravel(leaf.data if isinstance(leaf, Constant) else leaf.get_value())
                flat = flat.astype("<f4")
            yield _digest((flat[:1] if (flat == flat[:1]).all() else flat).tobytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _outline(space: Space) -> Any:
    if isinstance(space, Labels):
        return np.array(_digest("\0".join(map(str, space.coordinate.tolist())).encode()))
    return np.array([space.low, space.high])


def _probe(n_steps: int, states: Space, actions: Space, contexts: Space) -> Episodes:
    """Return one-step episodes that are spread evenly over the spaces, by a fixed formula."""

    def spread(space: Space, prime: int) -> np.ndarray:
        steps = np.arange(1, 1 + _PROBE_ROWS * math.prod(space.shape)) * math.sqrt(prime)
        unit = (steps % 1).reshape(_PROBE_ROWS, *space.shape)
        if isinstance(space, Labels):
            return (unit * space.n).astype(np.int64)
        return np.clip(2 * unit - 1, space.low, space.high)

    return Episodes(
        step=np.arange(_PROBE_ROWS) % n_steps,
        state=spread(states, 2),
        action=spread(actions, 3),
        reward=np.zeros(_PROBE_ROWS),
        next_state=spread(states, 5),
        terminated=np.zeros(_PROBE_ROWS, bool),
        keep=np.ones(_PROBE_ROWS, bool),
        context=spread(contexts, 7),
        length=np.ones(_PROBE_ROWS, np.int64),
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
