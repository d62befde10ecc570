"""The contract between a class of models and the rest of the library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl import display
from mops_ppl.history import Episodes, Statistics
from mops_ppl.planning.plan import Plan
from mops_ppl.spaces import Space, positive_integer

Parameters = Mapping[str, np.ndarray]

MAX_ENTRIES = 250_000_000
UNBOUNDED = (-math.inf, math.inf)


class Terms(NamedTuple):
    """The symbolic pieces of the density, before `eta`, `eta_prime` and `optimism` weigh them.

    Attributes
    ----------
    squared_error : tensor
        The sum of (R_M - r)^2, in total or per cell. A non-scalar `eta` has the cells' shape.
    count : tensor
        How many transitions are behind each entry of `squared_error`.
    log_likelihood : scalar tensor
        The sum of log P_M(x' | x, a).
    value : scalar tensor
        V_M averaged over the contexts seen, or over some stand-in before any.
    """

    squared_error: Any
    count: Any
    log_likelihood: Any
    value: Any


class Dimensions(NamedTuple):
    """Feature dimensions that bound the decoupling coefficient (Propositions 3 to 7).

    Attributes
    ----------
    state : int
        Of psi in the V-type factorisation.
    action : int
        The number of actions, or the dimension of their embedding phi.
    pair : int
        Of psi in the Q-type factorisation.
    """

    state: int
    action: int
    pair: int


class ModelClass(ABC):
    """A family of MDP models. With finitely many states, start from `FiniteStateClass` instead.

    A subclass sets `dims` and `coords`, and writes the abstract methods. They see states, actions
    and contexts as codes: indices for finite sets, float vectors for boxes.

    Parameters
    ----------
    states, actions : Labels or Box
    horizon : int
    contexts : Labels or Box, optional
        The context is the start state unless this is given. `run` then takes it from
        ``info["context"]`` at each reset.
    reward_range : (float, float)
        Bounds on one reward. `tell` refuses others.
    return_range : (float, float), optional
        Bounds on an episode's return, which the presets scale by. They follow from `reward_range`
        unless you know tighter ones.
    terminates : bool
        Whether models say when an episode ends.

    Attributes
    ----------
    dims : dict of str to tuple of str
        The parameters, with the names of their dimensions.
    coords : dict of str to array
        The labels along each dimension.
    default_generator : str
    approximation : str or None
        What is inexact about the planner, if anything. Results carry this text.
    """

    default_generator = "q"
    approximation: str | None = None
    dims: dict[str, tuple[str, ...]]
    coords: dict[str, Any]

    def __init__(
        self,
        states: Space,
        actions: Space,
        horizon: int,
        *,
        contexts: Space | None = None,
        reward_range: tuple[float, float] = UNBOUNDED,
        return_range: tuple[float, float] | None = None,
        terminates: bool = False,
    ) -> None:
        self.states, self.actions = states, actions
        self.contexts = states if contexts is None else contexts
        self.horizon = positive_integer(horizon, "horizon")
        self.terminates = self.may_end_early = bool(terminates)
        self.reward_range = low, high = as_range(reward_range, "reward_range")
        if return_range is None:
            shortest = 1 if terminates else self.horizon
            return_range = (
                min(low * shortest, low * self.horizon),
                max(high * shortest, high * self.horizon),
            )
        self.return_range = as_range(return_range, "return_range")

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter."""
        return {
            name: tuple(len(self.coords[dim]) for dim in dims) for name, dims in self.dims.items()
        }

    @abstractmethod
    def default_prior(self, name: str) -> Any:
        """Add the parameter `name` to the PyMC model in context, with its default prior."""

    @abstractmethod
    def statistics(self) -> Statistics:
        """Return empty statistics, of fixed shape if the class has sufficient ones."""

    @abstractmethod
    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        """Build the density's pieces from symbolic parameters and symbolic `Statistics.data`."""

    @abstractmethod
    def plan(self, parameters: Parameters, context: Any) -> Plan:
        """Return one model's optimal policy and value for a context."""

    @abstractmethod
    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Return R_M(x, a) and log P_M(x' | x, a) for every row, each of shape (row,)."""

    @abstractmethod
    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw `next_state` and `terminated` afresh for every row's state and action."""

    def check_parameters(self, parameters: Parameters) -> None:  # noqa: B027
        """Raise `ValueError` if a point of the user's prior is no valid model.

        `parameters` holds only those that the user's prior defines.
        """

    def plan_average(self, draws: Iterable[Parameters], context: Any) -> Plan:
        """Plan in the mean of the drawn models."""
        means = running_mean([draw[name] for name in self.dims] for draw in draws)
        return self.plan(dict(zip(self.dims, means, strict=True)), context)

    def start_states(self, context: Any, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `size` first states of an episode, over which V_M(context) is the mean."""
        if self.contexts is not self.states:
            raise ValueError(
                f"{type(self).__name__} has contexts of its own, so it must say where episodes "
                "begin: write start_states(context, size, rng)."
            )
        return np.repeat([context], size, axis=0)

    def generator_for(self, preset: str) -> str:
        """Return the generator to use under a preset, when the user names none."""
        return self.default_generator

    def default_eta(self) -> float | None:
        """Return the practical preset's `eta`, or None to learn it under ``default_prior("eta")``.

        A reward in a range of width w has variance at most w^2 / 4, so 2 / w^2 is never
        overconfident. Without a range, rewards are taken to vary on a scale of 1.
        """
        width = self.reward_range[1] - self.reward_range[0]
        return 2 / width**2 if math.isfinite(width) else 2.0

    def action_features(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return candidate action codes and their known features, for the design generator."""
        raise ValueError(
            f"{type(self).__name__} has no known action features, which generator='design' needs."
        )

    def log_size(self, episodes: int) -> float:
        """Return ln N, or for an infinite class the order of omega(T): (k / 2) ln T."""
        return sum(map(math.prod, self.shapes.values())) / 2 * math.log(max(episodes, 2))

    def dimensions(self) -> Dimensions:
        """Return the dimensions behind the paper preset's optimism."""
        raise ValueError(
            f"{type(self).__name__} states no feature dimensions, which the paper's rule for "
            "optimism needs. Give optimism= yourself."
        )

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(shape)}" for name, shape in self.shapes.items())
        return f"{type(self).__name__}({shapes}, horizon={self.horizon})"

    def _repr_html_(self) -> str:
        facts = {
            "states": self.states,
            "actions": self.actions,
            "contexts": None if self.contexts is self.states else self.contexts,
            "reward range": "{:g} to {:g}".format(*self.reward_range),
            "return range": "{:g} to {:g}".format(*self.return_range),
            "learns when episodes end": self.terminates,
            "default generator": self.default_generator,
            "approximation": self.approximation,
        }
        for name, dims in self.dims.items():
            sizes = (f"{dim}: {len(self.coords[dim]):,}" for dim in dims)
            facts[f"parameter {name}"] = ", ".join(sizes) or "a scalar"
        return display.facts(repr(self), facts)


def running_mean(samples: Iterable[Iterable[np.ndarray]]) -> list[np.ndarray]:
    """Average several arrays over samples, holding one sample at a time."""
    remaining = iter(samples)
    totals, count = [np.array(array, dtype=float) for array in next(remaining)], 1
    for sample in remaining:
        count += 1
        for total, array in zip(totals, sample, strict=True):
            total += array
    return [total / count for total in totals]


def as_range(bounds: Any, name: str) -> tuple[float, float]:
    """Return (low, high) as floats, or say why they are no range."""
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise ValueError(f"{name} must be (low, high) with low < high, not {bounds!r}.")
    return low, high


def check_size(entries: int, what: str) -> None:
    """Refuse an array that is too large for memory, before it is made."""
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"{what} would hold {entries:,} numbers ({entries * 8e-9:,.1f} GB), and the limit is "
            f"{MAX_ENTRIES:,} ({MAX_ENTRIES * 8e-9:.0f} GB). "
            "Use a smaller or more structured class."
        )


def finite_array(values: ArrayLike, name: str) -> np.ndarray:
    """Return a float copy of `values`, or name an entry that is not a finite number."""
    try:
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name}{where} is {array[tuple(where)]}, but must be finite.")
    return array


def check_distributions(P: np.ndarray, name: str) -> None:
    """Name a row of `P` that is no probability distribution over the last axis."""
    if (P < 0).any():
        where = np.argwhere(P < 0)[0].tolist()
        raise ValueError(f"{name}{where} is {P[tuple(where)]:g}, a negative probability.")
    totals = P.sum(axis=-1)
    # The tolerance admits tables that were normalised in float32.
    if (wrong := ~(np.abs(totals - 1) <= 1e-5)).any():
        where = np.argwhere(wrong)[0].tolist()
        raise ValueError(
            f"The row {name}{where} sums to {totals[tuple(where)]:.6g}, but each row must sum to 1 "
            "over its last axis."
        )
