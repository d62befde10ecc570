"""The conjugate kernel of `Tabular`.

Without optimism the posterior is a product of a transition block and a reward block. The first must
be Dirichlet. The second is compiled too where its form is known; otherwise a NUTS transition on
that block alone serves as the proposal.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
import pytensor
from pytensor.graph.traversal import ancestors

from mops_ppl.classes import tabular_prior
from mops_ppl.classes.tabular import Tabular
from mops_ppl.history import Counts, Episodes
from mops_ppl.planning.induction import Rows, expand
from mops_ppl.planning.plan import Plan, TablePlan
from mops_ppl.posterior import Posterior, Target
from mops_ppl.samplers.base import Declined, Draw, State, nest, unnest
from mops_ppl.samplers.conjugate import moves
from mops_ppl.samplers.conjugate.ladder import DEEP, Move
from mops_ppl.samplers.conjugate.rewards import PER_CELL, POOLED, RATE, WEIGHTS, Rewards
from mops_ppl.samplers.conjugate.tabular_blocks import RewardBlock, TransitionBlock, held_rewards
from mops_ppl.samplers.conjugate.transitions import CONCENTRATION, Scratch, Transitions
from mops_ppl.samplers.conjugate.variates import boxed
from mops_ppl.samplers.nuts.density import Density
from mops_ppl.samplers.nuts.walker import Walker


class TabularFamily:
    """A `Tabular` prior, read block by block."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, user = posterior, posterior.prior
        self.model_class = model_class = cast(Tabular, posterior.model_class)
        self.rows = TransitionBlock(model_class, user, posterior.target.eta_prime)
        self.cells: RewardBlock | None = None
        self.density: Density | None = None
        own = ["P", *self.rows.names]
        others = [] if user is None else user.basic_RVs + user.potentials
        try:
            cells = RewardBlock(model_class, user, posterior.target.eta is None)
            if extra := [v.name for v in others if v.name not in own + cells.names]:
                raise Declined(f"the prior also has {extra}")
            self.cells, rewards = cells, cells.description
        except Declined as reason:
            self.density, rewards = self._reward_density(), f"NUTS proposes the rest, as {reason}"
        self.description = f"{self.rows.description}; {rewards}"
        self.dims: dict[str, tuple[str, ...]] = {"R_weights": ("R_part",)}
        if posterior.target.eta is None and (user is None or "eta" not in user.named_vars):
            self.dims["eta"] = model_class.pair_dims
        self.coords = {"R_part": tabular_prior.reward_parts(model_class.reward_range).names}

    def kernel(self, rng: np.random.Generator) -> "TabularKernel":
        """Return a kernel that takes all its randomness from `rng`."""
        return TabularKernel(self, rng)

    def add_deterministics(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Add the `pm.Deterministic` values of the user's prior."""
        user = self.posterior.prior
        if user is not None and user.deterministics:
            values = self._deterministics(*(variables[rv.name] for rv in user.free_RVs))
            variables |= {v.name: x for v, x in zip(user.deterministics, values, strict=True)}
        return variables

    @cached_property
    def _deterministics(self) -> Callable[..., list[np.ndarray]]:
        user: Any = self.posterior.prior
        return pytensor.function(user.free_RVs, user.deterministics, on_unused_input="ignore")

    def _reward_density(self) -> Density:
        model = self.posterior.build_model()
        of_rows = {*ancestors([model["P"]]), model["transition"], model["optimism"]}
        terms = [v for v in model.basic_RVs + model.potentials if v not in of_rows]
        free = [v for v in model.free_RVs if v in terms]
        if not free or any(not v.dtype.startswith("float") for v in free):
            raise Declined("the prior has terms that neither a closed form nor NUTS can update")
        outputs = {*(v.name for v in free), "R", "eta", "reward"} & set(model.named_vars)
        return Density(model, terms, sorted(outputs))


class Particle:
    """A model in the compiled layout, with its plan once that is known."""

    __slots__ = ("box", "model", "point", "solution")

    def __init__(self, model: moves.Model) -> None:
        self.model, self.box = model, boxed(model)
        self.point: State = {}
        self.solution: tuple[float, np.ndarray, np.ndarray] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A box cannot be copied, so a copy makes its own.
        return Particle, (self.model,), (None, {"point": self.point})


class TabularKernel:
    """A `Kernel` for `Tabular`."""

    def __init__(self, family: TabularFamily, rng: np.random.Generator) -> None:
        self.family, self._rng, model_class = family, rng, family.model_class
        self._n_rows = math.prod(model_class.pair_shape)
        self._n_sites = self._n_rows // model_class.n_actions
        self._walker = None if family.density is None else Walker(family.density, rng)
        self._statistics: object = None
        self._setting: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_statistics": None, "_setting": None}

    def setting(self, target: Target) -> Any:
        """Return the boxed `Setting` for a target's data."""
        if target.statistics is not self._statistics:
            family, sites, columns = self.family, self._n_sites, self.family.model_class.n_columns
            cells = held_rewards() if family.cells is None else family.cells.prior
            work = Scratch(
                np.zeros((4, columns + 4)),
                np.zeros((2, columns), np.int64),
                np.zeros((sites * columns, 2)),
                np.zeros(sites),
                np.zeros((self._n_rows, cells.parts.shape[1])),
            )
            setting = moves.Setting(
                self._rng,
                family.rows.prior,
                cells,
                cast(Counts, target.statistics).tallies,
                work,
                np.zeros(self._n_rows),
                family.model_class.horizon,
            )
            self._statistics, self._setting = target.statistics, boxed(setting)
        return self._setting

    def start(self, target: Target) -> Particle:
        source, particle, model_class = self._allocate(), self._allocate(), self.family.model_class
        rows, cells = source.model
        rows.n_seen[:] = cast(Counts, target.statistics).tallies.n_seen
        rows.alpha[:, : rows.n_seen.max() + 1] = 0.3
        cells.R[:] = 0.5 if model_class.rewards is None else model_class.rewards.ravel()
        low, high = model_class.reward_range
        cells.eta[:] = 2 / (high - low) ** 2 if target.eta is None else target.eta
        if self._walker is not None:
            source.point = self._walker.start(target)
        self.propose(source, particle, DEEP, target)
        return particle

    def absorb(
        self, particle: Particle, spare: Particle, episodes: Episodes, target: Target
    ) -> Particle:
        if moves.absorb(self.setting(target), particle.box, spare.box, episodes):
            spare.point, particle = particle.point, spare
        particle.solution = None
        if self._walker is not None:
            self._walk(particle.point, particle, target)
        return particle

    def propose(self, particle: Particle, spare: Particle, move: Move, target: Target) -> None:
        setting, block, concentration = self.setting(target), self.family.rows, 0.0
        if move.hyper and block.has_own_hyperprior:
            likelihood = moves.concentration_likelihood(setting, particle.box)
            current = particle.model.rows.hyper.item(CONCENTRATION)
            concentration = block.step_concentration(self._rng, current, *likelihood)
        moves.propose(setting, particle.box, spare.box, *move, concentration)
        spare.point, spare.solution = particle.point, None
        if self._walker is not None and move.share == 1 and not move.stiffness:
            self._walk(particle.point, spare, target)

    def solve(self, particle: Particle, target: Target) -> tuple[float, np.ndarray, np.ndarray]:
        """Return a particle's mean value, its values and its actions."""
        if particle.solution is None:
            particle.solution = moves.plan(self.setting(target), particle.box)
        return particle.solution

    def value(self, particle: Particle, target: Target) -> float:
        return self.solve(particle, target)[0]

    def draw(self, particle: Particle, target: Target) -> Draw:
        return _TabularDraw(self, particle, target)

    def state(self, particle: Particle) -> State:
        rows, cells = particle.model
        used = rows.start[-1]
        trimmed = rows._replace(
            column=rows.column[:used],
            probability=rows.probability[:used],
            alpha=rows.alpha[:, : rows.n_seen.max() + 1],
        )
        state = nest("rows", trimmed._asdict()) | nest("cells", cells._asdict())
        if self._walker is not None:
            state |= nest("point", particle.point) | nest("tuning", self._walker.state())
        return {name: np.array(values) for name, values in state.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> Particle:
        particle = self._allocate()
        for block, arrays in particle.model._asdict().items():
            for name, array in arrays._asdict().items():
                values = state[f"{block}.{name}"]
                array[tuple(map(slice, values.shape))] = values
        if self._walker is not None:
            particle.point = unnest("point", state)
            self._walker.restore(unnest("tuning", state))
        return particle

    def _walk(self, point: State, particle: Particle, target: Target) -> None:
        assert self._walker is not None
        particle.point, _ = self._walker.step(point, target)
        if self.family.model_class.rewards is None:
            values = self._walker.density.outputs(particle.point, target)
            particle.model.cells.R[:] = values["R"].ravel()

    def _allocate(self) -> Particle:
        # Room for dense rows. The system only backs the pages that sparse rows come to use.
        family, columns = self.family, self.family.model_class.n_columns
        rows = Transitions(
            start=np.zeros(self._n_rows + 1, np.uint32),
            column=np.empty(self._n_rows * columns, np.uint32),
            probability=np.empty(self._n_rows * columns),
            n_seen=np.zeros(self._n_sites, np.int64),
            alpha=np.zeros((self._n_sites, columns + 1)),
            hyper=np.array(family.rows.start),
        )
        hyper = np.array([1.0] if family.cells is None else family.cells.start)
        cells = Rewards(np.zeros(self._n_rows), np.zeros(self._n_rows), hyper)
        return Particle(moves.Model(rows, cells))


class _TabularDraw:
    __slots__ = ("_kernel", "_particle", "_target")

    def __init__(self, kernel: TabularKernel, particle: Particle, target: Target) -> None:
        self._kernel, self._particle, self._target = kernel, particle, target

    def plan(self, context: Any) -> Plan:
        _, values, actions = self._kernel.solve(self._particle, self._target)
        return TablePlan(actions, values.item(0, context))

    def tables(self) -> tuple[Rows, np.ndarray]:
        """Return views of the sparse rows and the flat mean rewards."""
        rows, cells = self._particle.model
        used = rows.start[-1]
        return Rows(rows.start, rows.column[:used], rows.probability[:used]), cells.R

    def variables(self, dense: bool = True) -> dict[str, Any]:
        """Without `dense`, leave out `P` unless the prior's deterministics may need it."""
        family, (rows, cells) = self._kernel.family, self._particle.model
        model_class, shape = family.model_class, family.model_class.pair_shape
        variables = {}
        if dense or getattr(family.posterior.prior, "deterministics", None):
            variables["P"] = expand(Rows(*rows[:3]), model_class.n_columns).reshape(*shape, -1)
        variables |= dict(zip(family.rows.names, rows.hyper, strict=False))
        if family.cells is None:
            variables |= self._reward_block()
            del variables["reward"]
            if self._target.eta is not None:
                del variables["eta"]
            return family.add_deterministics(variables)
        prior = family.cells.prior
        if model_class.rewards is None:
            variables["R"] = cells.R.reshape(shape).copy()
        if prior.parts.shape[1] > 1:
            variables["R_weights"] = cells.hyper[WEIGHTS:].copy()
        if prior.eta_kind == PER_CELL:
            variables["eta"] = cells.eta.reshape(shape).copy()
        elif prior.eta_kind == POOLED:
            variables["eta"] = cells.eta[0]
        if prior.rate_index:
            variables["eta_rate"] = cells.hyper[RATE]
        return family.add_deterministics(variables)

    def scores(self) -> dict[str, Any]:
        kernel, particle, target = self._kernel, self._particle, self._target
        reward, transition = moves.fit(kernel.setting(target), particle.box)
        if kernel.family.cells is None:
            reward = float(self._reward_block()["reward"])
        value = kernel.value(particle, target)
        return {
            "value": value,
            "reward": reward,
            "transition": transition,
            "optimism": target.weight * value,
        }

    def _reward_block(self) -> State:
        density = cast(Density, self._kernel.family.density)
        return density.outputs(self._particle.point, self._target)
