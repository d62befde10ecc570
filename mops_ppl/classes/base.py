"""The contract between a class of models and the rest of the library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl import display
from mops_ppl.classes.arguments import keeping_arguments
from mops_ppl.classes.implied import ImpliedMDP
from mops_ppl.classes.stated import Contradiction as Contradiction
from mops_ppl.classes.stated import StatedStructure
from mops_ppl.classes.structure import Allowed, Possible, Terminal
from mops_ppl.history import Episodes, Statistics
from mops_ppl.mdp import MDP
from mops_ppl.mdp.plan import Plan
from mops_ppl.spaces import MAX_ENTRIES as MAX_ENTRIES
from mops_ppl.spaces import Labels, Space, positive_integer
from mops_ppl.spaces import check_size as check_size

Parameters = Mapping[str, np.ndarray]

UNBOUNDED = (-math.inf, math.inf)
# Planners read these, so a subclass that used one for something else would change its values.
_RESERVED = frozenset({"discount", "n_steps", "allowed", "possible", "terminal"})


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


class ModelClass(StatedStructure, ABC):
    """A family of MDP models. With finitely many states, start from `FiniteStateClass` instead.

    A subclass sets `dims` and `coords`, and writes the abstract methods. They see states, actions
    and contexts as codes: indices for finite sets, float vectors for boxes.

    Parameters
    ----------
    states : Labels or Box
    actions : Labels or Box
    horizon : int or None
        None needs a discount below 1. Policies then ignore the step.
    contexts : Labels or Box, optional
        The context is the start state unless this is given. `run` then takes it from
        ``info["context"]`` at each reset.
    reward_range : (float, float), optional
        Bounds on one reward. `tell` refuses others.
    return_range : (float, float), optional
        Bounds on an episode's return, which the presets scale by. They follow from `reward_range`
        unless you know tighter ones.
    terminates : bool
        Whether models say when an episode ends.
    discount : float
        In (0, 1]. The reward at step h counts ``discount**h`` times.
    allowed : array_like of bool, shape (state, action), or dict, optional
        The actions of each state. A dict maps states to lists of actions, and a state that it
        leaves out allows all. This and the next two need finitely many states and actions.
    possible : array_like of bool, shape (state, action, next_state), or callable, optional
        Where each pair can lead, or a function from a state and an action to a list of next
        states. With `terminates` any pair can also end the episode, unless the array has a last
        column that says which.
    terminal : list, optional
        States whose arrival ends the episode, or a boolean for each state.

    Attributes
    ----------
    allowed : ndarray of bool, shape (state, action)
        A terminal state allows nothing. None unless states and actions are finite.
    terminal : ndarray of bool, shape (state,)
        It includes the states that were given no action. None where `allowed` is.
    possible : Support or None
    n_steps : int
        The length of a policy's step axis: the horizon, or 1 with none.
    effective_horizon : float
        The sum of ``discount**h`` over the steps.
    dims : dict of str to tuple of str
        The parameters, with the names of their dimensions.
    coords : dict of str to array
        The labels along each dimension.
    default_generator : str
    approximation : str or None
        What is inexact about the planner, if anything. Results carry this text.

    Examples
    --------
    The methods to write, tried on a built-in class with one state and two actions:

    >>> import pymc as pm, mops_ppl as mops
    >>> arms, model = mops.Tabular(1, 2, 1), {"P": np.ones((1, 2, 1)), "R": np.array([[0.0, 0.5]])}
    >>> with pm.Model(coords=arms.coords):
    ...     print(arms.default_prior("R").name)
    R
    >>> arms.plan(model, 0).value, arms.mdp(model).q_values().tolist()
    (0.5, [[[0.0, 0.5]]])
    >>> agent = mops.MOPS(arms)
    >>> agent.tell(dict(episode=[0], step=0, state=0, action=1, reward=1.0, next_state=0))
    >>> rows, statistics = agent.posterior.history.since(0), arms.statistics()
    >>> arms.predict(model, rows), arms.simulate(model, rows, np.random.default_rng(0))[0]
    ((array([0.5]), array([0.])), array([0]))
    >>> statistics.update(rows)
    >>> arms.terms(model, statistics.data()).squared_error.sum().eval(mode="FAST_COMPILE").item()
    0.25
    """

    default_generator = "q"
    approximation: str | None = None
    dims: dict[str, tuple[str, ...]]
    coords: dict[str, Any]
    discount: float
    n_steps: int

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A user's own constructor may take things that cannot be copied or pickled.
        if "__init__" in vars(cls) and cls.__module__.startswith("mops_ppl."):
            cls.__init__ = keeping_arguments(cls.__init__)  # type: ignore[method-assign]

    def __init__(
        self,
        states: Space,
        actions: Space,
        horizon: int | None,
        *,
        contexts: Space | None = None,
        reward_range: tuple[float, float] | None = UNBOUNDED,
        return_range: tuple[float, float] | None = None,
        terminates: bool = False,
        discount: float = 1.0,
        allowed: Allowed = None,
        possible: Possible = None,
        terminal: Terminal = None,
    ) -> None:
        self.states, self.actions = states, actions
        self.contexts = states if contexts is None else contexts
        self.horizon = read_horizon(horizon, discount)
        own = {name: getattr(self, name) for name in _RESERVED if hasattr(self, name)}
        vars(self).update(
            dict.fromkeys(_RESERVED), discount=float(discount), n_steps=self.horizon or 1
        )
        self.effective_horizon = float(self.n_steps)
        if discount < 1:
            self.effective_horizon = (1 - self.discount ** (horizon or math.inf)) / (1 - discount)
        self.terminates = self.may_end_early = bool(terminates)
        self._stated = dict.fromkeys(("allowed", "possible", "terminal"))
        if isinstance(states, Labels) and isinstance(actions, Labels):
            self._read_structure(states, actions, allowed, possible, terminal)
        elif not (allowed is None and possible is None and terminal is None):
            raise ValueError(
                "allowed=, possible= and terminal= need finitely many states and actions."
            )
        for name, value in own.items():
            self._refuse_change(name, value)
        bounds = UNBOUNDED if reward_range is None else reward_range
        self.reward_range = low, high = as_range(bounds, "reward_range")
        if return_range is None:
            longest = self.effective_horizon
            shortest = 1 if self.may_end_early else longest
            return_range = min(low * shortest, low * longest), max(high * shortest, high * longest)
        self.return_range = as_range(return_range, "return_range")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _RESERVED and "_stated" in vars(self):
            self._refuse_change(name, value)
        else:
            super().__setattr__(name, value)

    def _refuse_change(self, name: str, value: Any) -> None:
        if not np.array_equal(value, vars(self)[name]):
            raise AttributeError(
                f"{type(self).__name__} sets {name!r}, which follows from the constructor's "
                "horizon=, discount=, allowed=, possible= and terminal=. State it there, or give "
                "an attribute of your own another name."
            )

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild a built-in class, as it was constructed."""
        normal = self.normal_arguments()
        return {name: normal.get(name, given) for name, given in vars(self)["_given"].items()}

    def normal_arguments(self) -> dict[str, Any]:
        """Return, as plain data in one form, the arguments that can be given in several.

        A subclass adds its own. Names that its constructor lacks are ignored.
        """
        spaces = {"n_states": self.states, "n_actions": self.actions}
        names = "horizon", "discount", "reward_range", "return_range", "terminates"
        return (
            {name: space.labels for name, space in spaces.items() if isinstance(space, Labels)}
            | {name: getattr(self, name) for name in names}
            | self._stated
        )

    def mdp(self, parameters: Parameters, context: Any = None) -> MDP:
        """Return one model as an object, which plans and simulates.

        With finitely many states and actions it is a `FiniteMDP`, which also evaluates policies.
        By default it is worked out from `plan`, `predict` and `simulate`.

        Parameters
        ----------
        parameters : dict of str to ndarray
        context : optional
            Its code, where the class has contexts of its own.

        Returns
        -------
        MDP
        """
        implied = ImpliedMDP(self, parameters, context)
        if self.allowed is None:
            return implied
        check_size(self.n_steps * self.allowed.size * len(self.allowed), "The transition table")
        return implied.tabulate()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter."""
        return {
            name: tuple(len(self.coords[dim]) for dim in dims) for name, dims in self.dims.items()
        }

    @abstractmethod
    def default_prior(self, name: str) -> Any:
        """Add the parameter `name` to the PyMC model in context, with its default prior.

        Parameters
        ----------
        name : str

        Returns
        -------
        tensor
        """

    @abstractmethod
    def statistics(self) -> Statistics:
        """Return empty statistics, of fixed shape if the class has sufficient ones.

        Returns
        -------
        Statistics
            With ``update(episodes)``, and ``data()``, whose arrays become `pm.Data`.
        """

    @abstractmethod
    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        """Build the density's pieces from symbolic parameters and symbolic `Statistics.data`.

        Parameters
        ----------
        parameters : dict of str to tensor
        data : dict of str to tensor

        Returns
        -------
        Terms
        """

    @abstractmethod
    def plan(self, parameters: Parameters, context: Any) -> Plan:
        """Return one model's optimal policy and value for a context.

        Parameters
        ----------
        parameters : dict of str to ndarray
        context
            Its code.

        Returns
        -------
        Plan
            With `value` and ``action(step, state)``.
        """

    @abstractmethod
    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Return R_M(x, a) and log P_M(x' | x, a) for every row.

        Parameters
        ----------
        parameters : dict of str to ndarray
        episodes : Episodes

        Returns
        -------
        reward : ndarray, shape (row,)
        log_probability : ndarray, shape (row,)
        """

    @abstractmethod
    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw `next_state` and `terminated` afresh for every row's state and action.

        Parameters
        ----------
        parameters : dict of str to ndarray
        episodes : Episodes
        rng : numpy.random.Generator

        Returns
        -------
        next_state : ndarray
        terminated : ndarray of bool, shape (row,)
        """

    def check_parameters(self, parameters: Parameters) -> None:
        """Raise `ValueError` if a point of the user's prior is no valid model.

        `parameters` holds only those that the user's prior defines.
        """

    def mean_mdp(self, draws: Iterable[Parameters], context: Any = None) -> MDP:
        """Return the mean of the drawn models."""
        means = running_mean([draw[name] for name in self.dims] for draw in draws)
        return self.mdp(dict(zip(self.dims, means, strict=True)), context)

    def start_states(self, context: Any, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `size` first states of an episode, over which V_M(context) is the mean."""
        if self.contexts is not self.states:
            raise ValueError(
                f"{type(self).__name__} has contexts of its own, so it must say where episodes "
                "begin: write start_states(context, size, rng)."
            )
        return np.repeat([context], size, axis=0)

    def start_law(self, context: Any) -> np.ndarray:
        """Return the chance of each first state, for finitely many states.

        A class with contexts of its own that does not know them gets a sample of `start_states`.
        """
        size = 1 if self.contexts is self.states else 10_000
        starts = self.start_states(context, size, np.random.default_rng(0))
        return np.bincount(starts, minlength=self.states.n) / size  # type: ignore[union-attr]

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
        discount = f", discount={self.discount:g}" if self.discount < 1 else ""
        return f"{type(self).__name__}({shapes}, horizon={self.horizon}{discount})"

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


def read_horizon(horizon: Any, discount: Any) -> int | None:
    """Return the horizon, or say why it and the discount define no return."""
    if isinstance(discount, bool) or not isinstance(discount, Real) or not 0 < float(discount) <= 1:
        raise ValueError(f"discount must be a number above 0 and at most 1, not {discount!r}.")
    if horizon is None and discount == 1:
        raise ValueError(
            "horizon must be a whole number of at least 1. It may be None only with a discount "
            "below 1."
        )
    return None if horizon is None else positive_integer(horizon, "horizon")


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
    except TypeError, ValueError:
        low = high = math.nan
    if not low < high:
        raise ValueError(f"{name} must be (low, high) with low < high, not {bounds!r}.")
    return low, high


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


def check_distributions(P: np.ndarray, name: str, allowed: np.ndarray | None = None) -> None:
    """Name a row of `P`, among the allowed, that is no distribution over the last axis."""
    if allowed is not None and not allowed.all():
        P = np.where(allowed[..., None], P, 1 / P.shape[-1])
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
            + (" To forbid an action, use allowed=." if allowed is not None else "")
        )
