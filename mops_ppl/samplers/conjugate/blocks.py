"""A *block*: some variables of the prior, and a way to move them given the data.

Call the posterior without optimism the *base*. It is a product over blocks, so each block moves on
its own, and only the value of the whole model ties them together.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from mops_ppl.history import Episodes
from mops_ppl.posterior import Posterior, Target
from mops_ppl.samplers.base import State
from mops_ppl.samplers.conjugate.ladder import Move


class Part(NamedTuple):
    """One factor of the base, which a block is asked to serve.

    Attributes
    ----------
    posterior : Posterior
    prior : pm.Model
        The user's prior, completed with the class's defaults.
    parameters : list of str
        The class's parameters in this factor, and `eta` if it belongs here and has a prior.
    potentials : list of str
        Which of "reward" and "transition" they enter.
    terms : set of str
        The prior's random variables and potentials that are tied to them.
    """

    posterior: Posterior
    prior: pm.Model
    parameters: list[str]
    potentials: list[str]
    terms: set[str]

    @property
    def model_class(self) -> Any:
        """The posterior's class."""
        return self.posterior.model_class


class Block(ABC):
    """Made once from a `Part`, or raises `Declined`. Chains share it, and hold only its *states*.

    A state is never written in. A move returns a new one, which may share arrays with the old.

    Attributes
    ----------
    names : collection of str
        The prior's random variables and potentials whose density the moves respect.
    description : str
        What was recognised, as a clause.
    dims, coords : mapping
        Labels of variables that the prior does not label itself.
    state_type : type or None
        The `NamedTuple` of arrays and numbers that a state is. None stands for a dict of arrays.
    independent : bool
        Whether a fresh move forgets its state.
    last_resort : bool
        Whether it is slow enough that users should be told why no other block served.
    large : collection of str
        The variables that only `large_variables` gives.
    """

    names: Collection[str]
    description: str
    dims: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    coords: Mapping[str, Any] = MappingProxyType({})
    state_type: Any = None
    independent = False
    last_resort = False
    large: Collection[str] = ()

    def for_chain(self, rng: np.random.Generator) -> Block:
        """Return the block that one chain uses: a copy, if it has tuning to keep."""
        return self

    @abstractmethod
    def start(self, target: Target, rng: np.random.Generator) -> Any:
        """Return a state from the base, or near it."""

    @abstractmethod
    def absorb(
        self, state: Any, episodes: Episodes, target: Target, rng: np.random.Generator
    ) -> Any:
        """Adjust a state to the rows that the target has just gained, keeping what tilt it can."""

    @abstractmethod
    def propose(self, state: Any, move: Move, target: Target, rng: np.random.Generator) -> Any:
        """Move a state, reversibly with respect to the base."""

    @abstractmethod
    def variables(self, state: Any, target: Target) -> dict[str, Any]:
        """Return the part's parameters and the prior's other variables, by name."""

    @abstractmethod
    def potentials(self, state: Any, target: Target) -> dict[str, float]:
        """Return the part's share of "reward" and "transition", weighted as in the density."""

    def large_variables(self, state: Any, target: Target) -> dict[str, Any]:
        """Return the variables that a state holds in a smaller form, such as a sparse table."""
        return {}

    def log_prior(self, state: Any, target: Target) -> dict[str, float]:
        """Return the prior's factors that cannot be worked out from the reported variables."""
        return {}

    def save(self, state: Any) -> Mapping[str, Any]:
        """Return a state, and any tuning, as named arrays."""
        return state if self.state_type is None else state._asdict()

    def load(self, arrays: State) -> Any:
        """Undo `save`, without using random numbers."""
        if self.state_type is None:
            return arrays
        return self.state_type(**{name: x if x.ndim else x.item() for name, x in arrays.items()})


class PerTarget[T]:
    """A function of a target that remembers its latest result. Threads may share it."""

    def __init__(self, function: Callable[[Target], T]) -> None:
        self._function = function
        self._latest: tuple[Target, T] | None = None

    def __call__(self, target: Target) -> T:
        latest = self._latest
        if latest is None or latest[0] is not target:
            latest = self._latest = target, self._function(target)
        return latest[1]
