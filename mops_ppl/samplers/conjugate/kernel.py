"""The kernel over blocks. A class's `Family` chooses the blocks, and plans in what they draw."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import numpy as np

from mops_ppl.history import Episodes
from mops_ppl.mdp.plan import Plan
from mops_ppl.posterior import Posterior, Target
from mops_ppl.posterior.prior import Deterministics
from mops_ppl.samplers.base import Declined, State, nest, unnest
from mops_ppl.samplers.conjugate import matching
from mops_ppl.samplers.conjugate.blocks import Block, Part
from mops_ppl.samplers.conjugate.ladder import Move


class Family(ABC):
    """A class's prior as blocks. The constructor raises `Declined` when it is unsure.

    Attributes
    ----------
    prior : pm.Model
        The user's prior, completed with the class's defaults.
    blocks : tuple of Block
    description : str
        Which blocks were recognised, and why faster ones were not.
    dims, coords : dict
        Labels of the variables that draws hold.
    size : float
        Roughly how many numbers a sweep touches.
    independent : bool
        Whether fresh moves are independent draws.
    sparse : bool
        Whether draws hold some variable in a smaller form than they report it in.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.model_class: Any = posterior.model_class
        self._unmatched = list(posterior.unknowns)
        self.prior = posterior.completed_prior
        self.size: float = sum(map(math.prod, self.model_class.shapes.values()))
        self._clauses: list[str] = []
        self.blocks = self.match()
        if self._unmatched:
            raise Declined(f"no block draws {self._unmatched}")
        self.description = "; ".join(self._clauses)
        self.independent = all(block.independent for block in self.blocks)
        self.sparse = any(block.large for block in self.blocks)
        self.dims = dict(self.prior.named_vars_to_dims)
        self.coords = {dim: x for dim, x in self.prior.coords.items() if x is not None}
        self._calibrates_eta = posterior.target.eta is None and "eta" not in posterior.unknowns
        if self._calibrates_eta:
            self.dims["eta"] = cast(Any, self.model_class).pair_dims
        for block in self.blocks:
            self.dims |= block.dims
            self.coords |= block.coords
        self._deterministics: Deterministics | None = None

    @abstractmethod
    def match(self) -> tuple[Block, ...]:
        """Return a block for each part of the model, from `first_match`."""

    @abstractmethod
    def value(self, draw: BlockDraw) -> float:
        """Return V_M averaged over the contexts seen."""

    def plan(self, draw: BlockDraw, context: Any) -> Plan:
        """Return a draw's optimal policy and value."""
        return self.model_class.plan(draw.parameters(), context)

    def mdp(self, draw: BlockDraw, context: Any) -> Any:
        """Return a draw as an MDP object."""
        return self.model_class.mdp(draw.parameters(), context)

    def predict(self, draw: BlockDraw, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's mean reward and log-probability under a draw."""
        return self.model_class.predict(draw.parameters(), episodes)

    def kernel(self, rng: np.random.Generator) -> BlockKernel:
        """Return a kernel that takes all its randomness from `rng`."""
        return BlockKernel(self, rng)

    def first_match(
        self,
        parameters: Iterable[str],
        potentials: Iterable[str],
        *candidates: Callable[[Part], Block],
    ) -> Any:
        """Return the first candidate that can serve one part of the model.

        Parameters
        ----------
        parameters : iterable of str
            Those that are no unknowns of this posterior, such as a fixed `eta`, are passed over.
        potentials : iterable of str
            Which of "reward" and "transition" the parameters enter.
        *candidates : callable
            Each makes a block from a `Part`, or raises `Declined`.
        """
        own = [name for name in parameters if name in self._unmatched]
        self._unmatched = [name for name in self._unmatched if name not in own]
        terms = matching.tied_terms(self.prior, own)
        if shared := terms & matching.tied_terms(self.prior, self._unmatched):
            raise Declined(
                f"{sorted(shared)} in the prior tie {own} to the other parameters, "
                "so that each depends on the rest"
            )
        part, reasons = Part(self.posterior, self.prior, own, list(potentials), terms), []
        for candidate in candidates:
            try:
                block = candidate(part)
                if extra := sorted(terms - set(block.names)):
                    raise Declined(f"the prior also has {extra}")
            except Declined as reason:
                reasons.append(str(reason))
            else:
                why = f", as {reasons[-1]}" if reasons and block.last_resort else ""
                self._clauses.append(block.description + why)
                return block
        raise Declined(", and ".join(dict.fromkeys(reasons)))

    def with_deterministics(self, draw: BlockDraw, variables: dict[str, Any]) -> dict[str, Any]:
        """Add the prior's `pm.Deterministic` values, and a calibrated `eta`, to a draw's others."""
        if self._calibrates_eta and "eta" not in variables:
            variables["eta"] = draw.target.calibration_data()["reward_eta"]
        if not self.prior.deterministics:
            return variables
        if self._deterministics is None:
            large = [name for block in self.blocks for name in block.large]
            self._deterministics = Deterministics(self.prior, [*variables, *large])
        if all(name in variables for name in self._deterministics.needs):
            return self._deterministics(variables)
        return self._deterministics(draw.parameters())


class BlockDraw:
    """One model under one target. It is a `Draw`.

    Attributes
    ----------
    states : tuple
        One for each of the family's blocks.
    target : Target
    solution : object
        None at first. The family keeps here what it has worked out.
    """

    __slots__ = ("_value", "family", "solution", "states", "target")

    def __init__(self, family: Family, states: tuple[Any, ...], target: Any) -> None:
        self.family, self.states, self.target = family, states, target
        self.solution: Any = None
        self._value: float | None = None

    @property
    def sparse(self) -> bool:
        """Whether ``variables(dense=False)`` leaves something out."""
        return self.family.sparse

    def value(self) -> float:
        """Return V_M averaged over the contexts seen."""
        if self._value is None:
            self._value = self.family.value(self)
        return self._value

    def plan(self, context: Any) -> Plan:
        """Return the model's optimal policy and value."""
        return self.family.plan(self, context)

    def mdp(self, context: Any) -> Any:
        """Return the model as an MDP object."""
        return self.family.mdp(self, context)

    def predict(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's mean reward and log-probability."""
        return self.family.predict(self, episodes)

    def parameters(self, dense: bool = True) -> dict[str, Any]:
        """Return the blocks' variables, which include the class's parameters."""
        found: dict[str, Any] = {}
        for block, state in zip(self.family.blocks, self.states, strict=True):
            found |= block.variables(state, self.target)
            if dense and block.large:
                found |= block.large_variables(state, self.target)
        return found

    def variables(self, dense: bool = True) -> dict[str, Any]:
        """Return the prior's variables. Without `dense`, leave out those held in a smaller form."""
        return self.family.with_deterministics(self, self.parameters(dense))

    def scores(self) -> dict[str, Any]:
        """Return `value` and the three potentials."""
        value = self.value()
        scores = {"value": value, "reward": 0.0, "transition": 0.0}
        for block, state in zip(self.family.blocks, self.states, strict=True):
            for name, share in block.potentials(state, self.target).items():
                scores[name] = scores.get(name, 0.0) + share
        return scores | {"optimism": self.target.weight * value}

    def log_prior(self) -> dict[str, float]:
        """Return the prior's factors that cannot be worked out from `variables`."""
        factors: dict[str, float] = {}
        for block, state in zip(self.family.blocks, self.states, strict=True):
            factors |= block.log_prior(state, self.target)
        return factors


class Particle:
    """A place on a ladder, which holds one model at a time."""

    __slots__ = ("draw",)

    def __init__(self, draw: BlockDraw) -> None:
        self.draw = draw


class BlockKernel:
    """One chain's `Kernel`: it moves every block of a family at once."""

    reads_episodes = True

    def __init__(self, family: Family, rng: np.random.Generator) -> None:
        self.family, self.rng = family, rng
        self.blocks = [block.for_chain(rng) for block in family.blocks]

    def start(self, target: Target) -> Particle:
        states = tuple(block.start(target, self.rng) for block in self.blocks)
        return Particle(BlockDraw(self.family, states, target))

    def absorb(
        self, particle: Particle, spare: Particle, episodes: Episodes, target: Target
    ) -> Particle:
        old = particle.draw.states
        new: tuple[Any, ...] = ()
        for block in self.blocks:
            new += (block.absorb(old[len(new)], episodes, target, self.rng),)
        particle.draw = BlockDraw(self.family, new, target)
        return particle

    def propose(self, particle: Particle, spare: Particle, move: Move, target: Target) -> None:
        old = particle.draw.states
        new: tuple[Any, ...] = ()
        for block in self.blocks:
            new += (block.propose(old[len(new)], move, target, self.rng),)
        spare.draw = BlockDraw(self.family, new, target)

    def value(self, particle: Particle, target: Target) -> float:
        return self.draw(particle, target).value()

    def draw(self, particle: Particle, target: Target) -> BlockDraw:
        if particle.draw.target is not target:
            particle.draw = BlockDraw(self.family, particle.draw.states, target)
        return particle.draw

    def state(self, particle: Particle) -> State:
        arrays: State = {}
        for place, (block, state) in enumerate(zip(self.blocks, particle.draw.states, strict=True)):
            arrays |= nest(f"block{place}", block.save(state))
        return {name: np.array(values) for name, values in arrays.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> Particle:
        arrays = {name: np.array(values, order="C") for name, values in state.items()}
        states = (block.load(unnest(f"block{k}", arrays)) for k, block in enumerate(self.blocks))
        return Particle(BlockDraw(self.family, tuple(states), None))
