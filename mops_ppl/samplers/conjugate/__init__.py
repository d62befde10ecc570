"""The conjugate sampler: closed-form draws without optimism, corrected for it by a `Ladder`."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from mops_ppl.classes.contextual import Contextual
from mops_ppl.classes.factored import Factored
from mops_ppl.classes.knr import KNR
from mops_ppl.classes.linear_mdp import LinearMDP
from mops_ppl.classes.linear_mixture import LinearMixture
from mops_ppl.classes.low_rank import LowRank
from mops_ppl.classes.lqr import LQR
from mops_ppl.classes.tabular import Tabular
from mops_ppl.posterior import Posterior, Target
from mops_ppl.samplers.base import Declined, Draw, Sampler
from mops_ppl.samplers.conjugate.contextual import ContextualFamily
from mops_ppl.samplers.conjugate.factored import FactoredFamily
from mops_ppl.samplers.conjugate.gaussian import GaussianFamily
from mops_ppl.samplers.conjugate.ladder import Kernel, Ladder
from mops_ppl.samplers.conjugate.linear import LinearFamily
from mops_ppl.samplers.conjugate.tabular import TabularFamily

PILOT = 150
MAX_THINNING = 40


class Family(Protocol):
    """A class's prior, read into the form that its `Kernel` needs.

    Attributes
    ----------
    description : str
        Which blocks were recognised.
    dims, coords : dict
        For the variables of default priors that are not parameters of the class.
    """

    description: str
    dims: dict[str, tuple[str, ...]]
    coords: dict[str, Any]

    def kernel(self, rng: np.random.Generator) -> Kernel:
        """Return a kernel that takes all its randomness from `rng`."""


# A reader raises `Declined` when it is unsure. Types match exactly, since a subclass may change
# the density.
FAMILIES: dict[type, Callable[[Posterior], Family]] = {
    Tabular: TabularFamily,
    Factored: FactoredFamily,
    Contextual: ContextualFamily,
    LQR: GaussianFamily,
    KNR: GaussianFamily,
    LinearMixture: LinearFamily,
    LinearMDP: LinearFamily,
    LowRank: LinearFamily,
}


class Conjugate(Sampler):
    """Exact MCMC whose proposals are draws from the posterior without optimism."""

    name = "conjugate"

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        kind = type(posterior.model_class)
        if kind not in FAMILIES:
            raise Declined(f"{kind.__name__} has no conjugate form")
        self.family = FAMILIES[kind](posterior)
        self.reason = self.family.description

    def chain(self, rng: np.random.Generator) -> Ladder:
        return Ladder(self.family.kernel(rng), rng)

    def sample(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        for chain_rng in rng.spawn(chains):
            ladder = self.chain(chain_rng)
            ladder.catch_up(target)
            # The effort is fixed from here on, which makes the chain exactly invariant.
            tilt = ladder.tilt(target)
            # Independent proposals that are nearly all accepted need no pilot, which for a planner
            # like KNR's would cost more than the draws.
            easy = tilt < 0.25 and isinstance(self.family, GaussianFamily)
            thinning = 1 if easy else _thinning(ladder, target, tilt)
            for _ in range(draws):
                for _ in range(thinning):
                    ladder.sweep(target, tilt, 1.0)
                yield ladder.current(target)

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Any]]:
        dims, coords = super().labels()
        return self.family.dims | dims, self.family.coords | coords


def _thinning(ladder: Ladder, target: Target, tilt: float) -> int:
    """Run a pilot, and return how many sweeps bring the slowest score's correlation to 0.4."""
    trace = []
    for _ in range(int(PILOT * (1 + min(tilt, 5)))):
        ladder.sweep(target, tilt, 1.0)
        trace.append(list(ladder.current(target).scores().values()))
    ranks = np.argsort(np.argsort(trace, axis=0), axis=0)[:, np.ptp(trace, axis=0) > 0]
    scores = (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)
    for lag in range(1, MAX_THINNING):
        if (scores[lag:] * scores[:-lag]).mean(axis=0).max(initial=0) < 0.4:
            # A rare mode can outlast a pilot that never met it.
            return max(lag, min(math.ceil(4 * tilt), MAX_THINNING))
    return MAX_THINNING
