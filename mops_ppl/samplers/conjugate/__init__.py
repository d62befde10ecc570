"""The conjugate sampler: closed-form draws without optimism, corrected for it by a `Ladder`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.posterior import Posterior, Target
from mops_ppl.samplers.base import Declined, Draw, Sampler
from mops_ppl.samplers.conjugate.contextual import ContextualFamily
from mops_ppl.samplers.conjugate.factored import FactoredFamily
from mops_ppl.samplers.conjugate.gaussian import GaussianFamily
from mops_ppl.samplers.conjugate.ladder import Ladder
from mops_ppl.samplers.conjugate.linear import LinearFamily
from mops_ppl.samplers.conjugate.tables.family import TabularFamily

PILOT = 150
MAX_THINNING = 40
# Thinning stops once the sweeps behind one draw touch this many numbers.
WORK_PER_DRAW = 200_000
# Smaller sweeps spend most of their time holding Python's lock, and lose by threads.
THREADS_FROM = 5_000

# By the name that a class gives as its `conjugate_family`.
FAMILIES: dict[str, Callable[[Posterior], Any]] = {
    "tabular": TabularFamily,
    "factored": FactoredFamily,
    "contextual": ContextualFamily,
    "gaussian": GaussianFamily,
    "linear": LinearFamily,
}

# What a subclass may override and keep its family. Anything else might change the density or the
# planner behind the family's back. Default priors are matched like any other.
HARMLESS = {
    "action_features",
    "arguments",
    "check_parameters",
    "default_eta",
    "default_generator",
    "default_prior",
    "dimensions",
    "from_env",
    "from_log",
    "generator_for",
    "log_size",
    "_abc_impl",
    "_repr_html_",
}


class Conjugate(Sampler):
    """Exact MCMC whose proposals are draws from the posterior without optimism."""

    name = "conjugate"

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        self.family = FAMILIES[family_name(posterior.model_class)](posterior)
        self.reason = self.family.description
        self.parallel = self.family.size > THREADS_FROM

    def chain(self, rng: np.random.Generator) -> Ladder:
        return Ladder(self.family.kernel(rng), rng)

    def next_draws(self, chain: Any, target: Target, most: int) -> list[Draw]:
        return chain.draws(target, most)

    def refresh(self, chain: Any, target: Target) -> Draw:
        chain.catch_up(target)
        chain.sweep(target, chain.tilt(target), 1.0)
        return chain.current(target)

    def sample(
        self, target: Target, draws: int, chains: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        for chain_rng in rng.spawn(chains):
            yield from self.sample_chain(target, draws, chain_rng)

    def sample_chain(self, target: Target, draws: int, rng: np.random.Generator) -> Iterator[Draw]:
        """Yield the draws of one freshly warmed-up chain. Several may run in threads."""
        ladder = self.chain(rng)
        ladder.catch_up(target)
        # The effort is fixed from here on, which makes the chain exactly invariant.
        tilt = ladder.tilt(target)
        thinning = self._thinning(ladder, target, tilt)
        for _ in range(draws):
            for _ in range(thinning):
                ladder.sweep(target, tilt, 1.0)
            yield ladder.current(target)

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Any]]:
        dims, coords = super().labels()
        return self.family.dims | dims, self.family.coords | coords

    def _thinning(self, ladder: Ladder, target: Target, tilt: float) -> int:
        """Return how many sweeps bring the slowest score's correlation to 0.4, within a budget."""
        # Independent proposals that are nearly all accepted need no pilot, which for a planner
        # like KNR's would cost more than the draws.
        if tilt < 0.25 and self.family.independent:
            return 1
        # A rare mode can outlast a pilot that never met it.
        least = min(max(math.ceil(4 * tilt), 1), MAX_THINNING)
        most = min(int(WORK_PER_DRAW / max(self.family.size, 1)), MAX_THINNING)
        if most <= least:
            return least
        trace = []
        for _ in range(int(PILOT * (1 + min(tilt, 5)))):
            ladder.sweep(target, tilt, 1.0)
            trace.append(list(ladder.current(target).scores().values()))
        ranks = np.argsort(np.argsort(trace, axis=0), axis=0)[:, np.ptp(trace, axis=0) > 0]
        scores = (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)
        for lag in range(1, most):
            if (scores[lag:] * scores[:-lag]).mean(axis=0).max(initial=0) < 0.4:
                return max(lag, least)
        return most


def family_name(model_class: ModelClass) -> str:
    """Return the family that a class declares, or inherits without changing its density."""
    lineage = type(model_class).__mro__
    for place, owner in enumerate(lineage):
        if name := vars(owner).get("conjugate_family"):
            changed = {key for kind in lineage[:place] for key in vars(kind) if hasattr(owner, key)}
            if risky := sorted(key for key in changed - HARMLESS if not key.startswith("__")):
                raise Declined(
                    f"{lineage[0].__name__} overrides {', '.join(risky)} of {owner.__name__}"
                )
            return name
    raise Declined(f"{lineage[0].__name__} has no conjugate form")
