"""What every sampler offers: chains for `ask`, and batches of draws for `sample_posterior`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from mops_ppl.mdp.plan import Plan
from mops_ppl.posterior import Posterior, Target

State = dict[str, np.ndarray]


class SamplingWarning(UserWarning):
    """The draws may not follow the posterior. The message says what to do.

    Examples
    --------
    Stop a script when its draws fail their checks:

    >>> import warnings
    >>> warnings.simplefilter("error", SamplingWarning)
    """


class Declined(Exception):
    """A sampler cannot serve this prior or class. The message says why."""


class Draw(Protocol):
    """One model from the posterior. It may borrow its chain's memory: use it before the next."""

    def plan(self, context: Any) -> Plan:
        """Return the model's optimal policy and value. The plan stays valid for good."""

    def variables(self) -> dict[str, Any]:
        """Return the class's parameters and the prior's other variables, by name."""

    def scores(self) -> dict[str, Any]:
        """Return `value`, the three potentials and any statistics of the sampler, as scalars."""


class Chain(Protocol):
    """A source of draws that follows one posterior while its data grows."""

    def draw(self, target: Target) -> Draw:
        """Return the next draw. Each target must extend the history of the one before."""

    def state(self) -> State:
        """Return a copy of all that later draws depend on, except the random generator."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Continue from a `state` of a chain for the same posterior."""


class Sampler(ABC):
    """A way to draw from a posterior. It holds what is compiled, and its chains hold the rest.

    The constructor raises `Declined` when the sampler does not apply.

    Attributes
    ----------
    name : str
        "enumerate", "conjugate" or "nuts".
    reason : str
        Why it was chosen.
    independent : bool
        Whether draws are exact and independent, so that there is no convergence to check.
    tunes : bool
        Whether a new chain must first be tuned, which costs far more than a draw.
    parallel : bool
        Whether chains may run in threads, and gain by it.
    """

    name: str
    reason: str
    independent = False
    tunes = False
    parallel = False

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior

    @abstractmethod
    def chain(self, rng: np.random.Generator) -> Chain:
        """Start a chain that takes all its randomness from `rng`."""

    @abstractmethod
    def sample(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        """Yield the draws of freshly warmed-up chains, one chain after another."""

    def probabilities(self, target: Target) -> np.ndarray | None:
        """Return the exact weight of each model, if the sampler can list them."""
        return None

    def next_draws(self, chain: Chain, target: Target, most: int) -> list[Draw]:
        """Return a chain's next draw, after as many earlier ones as come cheaply with it."""
        return [chain.draw(target)]

    def refresh(self, chain: Chain, target: Target) -> Draw:
        """Return a chain's next draw, with its hyperparameters moved too."""
        return chain.draw(target)

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Any]]:
        """Return the dims and coords of the variables that draws hold."""
        model_class, prior = self.posterior.model_class, self.posterior.prior
        if prior is None:
            return dict(model_class.dims), dict(model_class.coords)
        return (
            {**prior.named_vars_to_dims, **model_class.dims},
            {dim: labels for dim, labels in prior.coords.items() if labels is not None},
        )

    def __repr__(self) -> str:
        return f"{self.name}: {self.reason}"


def nest(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """Put a part's state under a name."""
    return {f"{prefix}.{name}": values for name, values in state.items()}


def unnest(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """Take back out what `nest` put under a name."""
    start = f"{prefix}."
    return {name[len(start) :]: x for name, x in state.items() if name.startswith(start)}
