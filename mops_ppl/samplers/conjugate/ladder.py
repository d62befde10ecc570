"""Correct conjugate draws for optimism, by Metropolis moves and parallel tempering.

Call the posterior without optimism the *base*. The target is base(M) exp(w V_M). A `Kernel` makes
proposals that are reversible with respect to the base, so accepting with probability
exp(w (V' - V)) leaves the target invariant.

How hard that is depends on the *tilt*: w times the spread of V under the base. A weak tilt needs a
move or two, each an independent draw. A strong one gives the target modes of its own, since V_M is
a maximum over policies. The chain then also makes smaller moves, and keeps a ladder of copies at
weights w/L, 2w/L, ..., w that trade places, so that a mode found at the bottom reaches the top.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from mops_ppl.history import Episodes
from mops_ppl.posterior import Target
from mops_ppl.samplers.base import Draw, SamplingWarning, State, nest, unnest

# Extra sweeps for each e-fold growth of the data, during which the posterior changes most.
CATCH_UP = 20
LONGEST_START = 4
# Hyperparameters pool all the data, so they drift slowly, and moving them costs several draws.
HYPER_SHARE, CATCH_UP_HYPER_SHARE = 0.1, 1.0
MAX_RUNGS = 8
MAX_SWEEPS = 60
MAX_TILT = 15.0
WEAK_TILT = 1.2  # below it over 40% of fresh draws are accepted, and small moves add little


class Move(NamedTuple):
    """How far a proposal goes. Every choice must be reversible with respect to the base.

    Attributes
    ----------
    share : float
        About how much of the model to redraw. A kernel without parts redraws all.
    stiffness : float
        0 redraws independently. With k > 0, first imagine k times the data from the current model
        and condition on that too, so that the step is about 1 / sqrt(1 + k) of a base sd.
    hyper : bool
        Also update the hyperparameters. Only with share 1 and stiffness 0.
    """

    share: float
    stiffness: float
    hyper: bool


FRESH, DEEP = Move(1.0, 0.0, False), Move(1.0, 0.0, True)


class Kernel(Protocol):
    """Draws from the base of one class. A *particle* is one model with its hyperparameters."""

    def start(self, target: Target) -> Any:
        """Return a new particle, drawn given some reasonable hyperparameters."""

    def absorb(self, particle: Any, spare: Any, episodes: Episodes, target: Target) -> Any:
        """Adjust a particle to the episodes that the target has just gained.

        The result is `particle` or `spare`, changed in place. A base draw should stay a base draw,
        and as much of its tilt as possible should survive.
        """

    def propose(self, particle: Any, spare: Any, move: Move, target: Target) -> None:
        """Overwrite `spare` with a proposal from `particle`."""

    def value(self, particle: Any, target: Target) -> float:
        """Return V_M averaged over the contexts. Calls repeat, so keep it in the particle."""

    def draw(self, particle: Any, target: Target) -> Draw:
        """Present a particle as a draw."""

    def state(self, particle: Any) -> State:
        """Return a copy of a particle as arrays."""

    def restore(self, state: Mapping[str, np.ndarray]) -> Any:
        """Rebuild a particle from `state`, without using random numbers."""


class Ladder:
    """A `Chain` for base(M) exp(w V_M), which adapts its effort to the tilt."""

    def __init__(self, kernel: Kernel, rng: np.random.Generator) -> None:
        self._kernel, self._rng = kernel, rng
        # A kernel that reads the statistics alone is spared the episodes, and can take part of one.
        self._reads_episodes = getattr(kernel, "reads_episodes", True)
        self._rungs: list[Any] = []
        self._spare: Any = None
        self._episodes = self._rows = 0
        self._spread, self._n_spread, self._last_value = 0.0, 0, math.nan
        self._warned, self._best_fresh = False, -math.inf

    def draw(self, target: Target) -> Draw:
        """Catch up with the target's data, then sweep as often as its tilt needs."""
        return self.draws(target, 1)[0]

    def draws(self, target: Target, count: int) -> list[Draw]:
        """Return the last `count` models of a `draw`, which makes enough sweeps to have them.

        Several need a kernel whose draws own their memory.
        """
        self.catch_up(target)
        tilt, found = self.tilt(target), []
        self._best_fresh = -math.inf
        sweeps = min(1 + int(tilt * min(1 + 4 * tilt, 10)), MAX_SWEEPS)
        for left in range(max(sweeps, count - 1), 0, -1):
            if left < count:
                found.append(self.current(target))
            self.sweep(target, tilt, HYPER_SHARE)
        if tilt > MAX_TILT and not self._warned and self._is_out_of_reach(target):
            self._warned = True
            warnings.warn(
                f"Optimism moves the value by about {tilt:.0f} posterior standard deviations, "
                "more than the sampler can follow from round to round. Lower optimism, or let it "
                "shrink like 1 / sqrt(episodes).",
                SamplingWarning,
                stacklevel=5,
            )
        return [*found, self.current(target)]

    def current(self, target: Target) -> Draw:
        """Return the model at the top of the ladder."""
        return self._kernel.draw(self._rungs[-1], target)

    def tilt(self, target: Target) -> float:
        """Return the optimism weight times the running estimate of the base sd of V."""
        return target.weight * self._spread

    def catch_up(self, target: Target) -> None:
        """Take in new episodes, and burn in for as long as their share of the data calls for."""
        kernel, history = self._kernel, target.history
        if not self._rungs:
            self._rungs, self._spare = [kernel.start(target)], kernel.start(target)
            growth = min(1 + math.log1p(history.n_rows), LONGEST_START)
        elif history.n_episodes > self._episodes or history.n_rows > self._rows:
            episodes: Any = history.since(self._episodes) if self._reads_episodes else None
            for rung, particle in enumerate(self._rungs):
                if kernel.absorb(particle, self._spare, episodes, target) is not particle:
                    self._rungs[rung], self._spare = self._spare, particle
            growth = math.log((1 + history.n_rows) / (1 + self._rows))
        else:
            return
        self._episodes, self._rows = history.n_episodes, history.n_rows
        share = CATCH_UP_HYPER_SHARE
        if growth > 0.5:
            self._n_spread, self._last_value, share = 0, math.nan, 1.0
        for _ in range(int(CATCH_UP * growth + self._rng.random())):
            self.sweep(target, self.tilt(target), share)

    def sweep(self, target: Target, tilt: float, hyper_share: float) -> None:
        """Move every rung once, then offer swaps. For a fixed `tilt` this is exact MCMC."""
        kernel, rungs, random = self._kernel, self._rungs, self._rng.random
        height = 1 if tilt < WEAK_TILT else min(1 + int(tilt / 0.75), MAX_RUNGS)
        if height != len(rungs):
            self._resize(height)
        self._move(0, DEEP if random() < hyper_share else FRESH, target)
        if tilt < WEAK_TILT:
            return
        for rung in range(height):
            self._move(rung, self._small_move(tilt * (rung + 1) / height), target)
        for low in range(height - 1):
            gap = kernel.value(rungs[low], target) - kernel.value(rungs[low + 1], target)
            if self._accepts(target.weight / height * gap):
                rungs[low], rungs[low + 1] = rungs[low + 1], rungs[low]

    def state(self) -> State:
        """Return the particles and the running estimates."""
        progress = [self._episodes, self._rows, self._n_spread, len(self._rungs)]
        state = {
            "progress": np.array(progress),
            "spread": np.array([self._spread, self._last_value]),
        }
        for rung, particle in enumerate(self._rungs):
            state |= nest(f"rung{rung}", self._kernel.state(particle))
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Continue from `state`."""
        self._episodes, self._rows, self._n_spread, height = state["progress"].tolist()
        self._spread, self._last_value = state["spread"].tolist()
        self._rungs = [self._kernel.restore(unnest(f"rung{k}", state)) for k in range(height)]
        self._spare = self._kernel.restore(unnest("rung0", state)) if height else None

    def _move(self, rung: int, move: Move, target: Target) -> None:
        kernel, particle, proposal = self._kernel, self._rungs[rung], self._spare
        kernel.propose(particle, proposal, move, target)
        if target.weight:
            value = kernel.value(proposal, target)
            if move.share == 1 and not move.stiffness:
                self._track(value, target.weight)
            weight = target.weight * (rung + 1) / len(self._rungs)
            if not self._accepts(weight * (value - kernel.value(particle, target))):
                return
        self._rungs[rung], self._spare = proposal, particle

    def _is_out_of_reach(self, target: Target) -> bool:
        # A spread that comes from hopeless models alone leaves fresh draws able to reach the top.
        top = self._kernel.value(self._rungs[-1], target)
        return target.weight * (top - self._best_fresh) > 1

    def _accepts(self, log_ratio: float) -> bool:
        return log_ratio >= 0 or self._rng.random() < math.exp(log_ratio)

    def _small_move(self, tilt: float) -> Move:
        kind, size = self._rng.random(2).tolist()
        if kind < 0.5:
            return Move(0.5 * (2 + 4 * tilt**2) ** -size, 0.0, False)
        return Move(1.0, (2 + 4 * tilt**2) ** size - 1, False)

    def _track(self, value: float, weight: float) -> None:
        # A mean absolute difference with a long memory: one lucky proposal must not change the
        # effort, or the chain would leave a rare mode sooner than it should.
        if not math.isnan(self._last_value):
            self._n_spread += 1
            sd = abs(value - self._last_value) * math.sqrt(math.pi) / 2
            # Values can be unbounded below, and a hopeless proposal is only one rejection.
            sd = min(sd, 2 * MAX_TILT / weight)
            self._spread += (sd - self._spread) / min(self._n_spread, 50)
        self._last_value, self._best_fresh = value, max(value, self._best_fresh)

    def _resize(self, height: int) -> None:
        del self._rungs[: max(len(self._rungs) - height, 0)]
        while len(self._rungs) < height:
            self._rungs.insert(0, self._kernel.restore(self._kernel.state(self._rungs[0])))
