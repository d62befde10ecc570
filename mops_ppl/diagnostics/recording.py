"""Measure the posterior at log-spaced episodes of a run, without changing the run.

Each checkpoint copies the agent's warm chain and draws from the copy with a random stream of its
own. How many draws there are follows from the length of the run and never from a clock, so that
the same seed gives the same record.
"""

import math
import warnings
from typing import Any

import numpy as np

from mops_ppl.agent import MOPS
from mops_ppl.diagnostics.gauges import KnownTruth, gauge_for, recent
from mops_ppl.diagnostics.values import describe_draws, describe_exactly
from mops_ppl.envs.meter import Meter, TableMeter
from mops_ppl.history import Episodes
from mops_ppl.posterior import Target
from mops_ppl.results.drawn import Drawn, Tables, has_tables
from mops_ppl.samplers import Chain, Enumeration, SamplingWarning
from mops_ppl.samplers.conjugate.ladder import Ladder

FEWEST_DRAWS, USUAL_DRAWS, MOST_DRAWS = 4, 7, 200
# Draws for each episode of the run. Where drawing is slow it is all of the run's cost, and the
# fixed costs of a checkpoint hardly count.
QUICK_SHARE, SLOW_SHARE = 0.042, 0.1
# An agent's first run gets this many draws however short it is, so that its record shows a curve:
# all of them if the model has few (step, state, action) cells, and else one for every two episodes.
FIRST_BUDGET, SMALL = 42, 20_000
# Leading digits of the checkpoints and the first of them, from fine to coarse.
_GRIDS = (((1, 2, 5), 2), ((1, 3), 10), ((1,), 10), ((), 1))


def schedule(
    first: int, last: int, budget: float, wanted: int = USUAL_DRAWS
) -> tuple[list[int], int]:
    """Choose the checkpoints in (first, last], and the draws for each of them and for the prior.

    The grid is the finest on which a `budget` of draws leaves `wanted` for each.
    """
    for digits, least in _GRIDS:
        grid = [d * 10**k for k in range(len(str(last))) for d in digits]
        points = [t for t in grid if max(first + 1, least) <= t <= last / 1.3]
        if (len(points) + 2) * wanted <= budget:
            break
    # Many short calls in a row must not each pay for a checkpoint.
    round_number = any(last >= d * 10**k > first for k in range(len(str(last))) for d in (1, 2, 5))
    if round_number or budget >= 2 * USUAL_DRAWS:
        points.append(last)
    return points, int(min(max(budget / (len(points) + 1), FEWEST_DRAWS), MOST_DRAWS))


class Recorder:
    """Takes the checkpoints of one call of `run`.

    Parameters
    ----------
    agent : MOPS
    meter : Meter or None
    episodes : int
        The length of the run.
    draws : int, optional
        For each checkpoint, in place of what the run's length affords.

    Attributes
    ----------
    due : set of int
        The numbers of episodes told at which to call `record`.
    records : dict of int to dict
        The measures of each checkpoint so far.
    """

    def __init__(
        self, agent: MOPS, meter: Meter | None, episodes: int, draws: int | None = None
    ) -> None:
        self._agent, model_class, first = agent, agent.model_class, agent.n_episodes
        budget = _budget(agent, episodes) if draws is None else math.inf
        # A finite class's weights are exact, so its draws are better spent on more checkpoints.
        wanted = FEWEST_DRAWS if isinstance(agent.sampler, Enumeration) else USUAL_DRAWS
        points, affordable = schedule(first, first + episodes, budget, wanted)
        self.due, self._draws = set(points), draws or affordable
        self.records: dict[int, dict[str, Any]] = {}
        self._rng = agent.stream("record")
        self._chain: Chain | None = None
        self._truth = None
        if (
            points
            and model_class.contexts is model_class.states
            and isinstance(meter, TableMeter)
            and len(meter.values) == model_class.horizon + 1
        ):
            sizes = model_class.states.n, model_class.actions.n  # type: ignore[union-attr]
            self._truth = KnownTruth(Tables(*meter.truth, *sizes), model_class)

    def record_prior(self, episode: Episodes) -> None:
        """Take checkpoint 0, at the context of the run's first episode, before that is told."""
        agent = self._agent
        warm = agent.n_episodes == 0
        # A new NUTS chain would cost as much as the rest of a short run's record.
        if self.due and (warm or agent.sampler.name != "nuts"):
            unscored = episode._replace(keep=np.zeros_like(episode.keep)).kept()
            self._take(0, agent.posterior.target_for(unscored)._replace(weight=0.0), episode, warm)

    def record(self) -> None:
        """Take a checkpoint of the agent's current posterior."""
        target = self._agent.posterior.target
        self._take(target.history.n_episodes, target, recent(target.history), warm=True)

    def _take(self, checkpoint: int, target: Target, episodes: Episodes, warm: bool) -> None:
        try:
            with warnings.catch_warnings(action="ignore", category=SamplingWarning):
                self.records[checkpoint] = self._measure(target, episodes, warm)
        except Exception as error:
            # A class's `predict` or `simulate` is not needed for learning, and may be at fault.
            self.due.clear()
            warnings.warn(
                f"Recording stopped at checkpoint {checkpoint}, and the run goes on: {error!r}",
                RuntimeWarning,
                stacklevel=4,
            )

    def _measure(self, target: Target, episodes: Episodes, warm: bool) -> dict[str, Any]:
        agent, sampler = self._agent, self._agent.sampler
        # The prior's chain is not reused, in case a custom generator has left none to copy.
        if self._chain is None or not agent.chains:
            self._chain = sampler.chain(self._rng)
        if warm and agent.chains:
            self._chain.restore(agent.chains[0].state())
        gauge = gauge_for(agent.model_class, episodes, self._rng, self._truth)
        values, divergences = [], 0
        for _ in range(self._draws):
            if isinstance(self._chain, Ladder) and not target.history.n_rows:
                # The prior's spread is mostly in its hyperparameters, which `draw` seldom moves.
                self._chain.catch_up(target)
                self._chain.sweep(target, 0.0, 1.0)
            draw = self._chain.draw(target)
            scores = draw.scores()
            values.append(float(scores["value"]))
            divergences += int(scores.get("diverging", 0))
            gauge(Drawn(draw, agent.model_class))
        measures = describe_draws(values, target.weight) | gauge.means()
        if isinstance(sampler, Enumeration):
            measures |= describe_exactly(sampler, target) | {"effective_draws": float(self._draws)}
        return measures | {"divergences": divergences}


def _budget(agent: MOPS, episodes: int) -> float:
    """Return how many draws the whole record may take."""
    model_class: Any = agent.model_class
    quick = agent.sampler.name != "nuts" and has_tables(model_class)
    small = quick and model_class.horizon * model_class.n_states * model_class.n_actions <= SMALL
    least = 0 if agent.n_episodes else FIRST_BUDGET if small else min(FIRST_BUDGET, episodes / 2)
    return max((QUICK_SHARE if quick else SLOW_SHARE) * episodes, least)
