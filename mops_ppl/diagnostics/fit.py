"""Is the true model in the class? A posterior predictive check of the stored transitions.

Transitions are grouped by state and action, and then also by things that should not matter: the
step, the previous state, the stage of the run, and each real-valued input. In each group, next
states are compared with those that drawn models simulate, and the mean reward with the predicted.

A prior that the data have not yet overcome is no misfit. So evidence counts only as much as it does
in the posterior: transitions by `eta_prime`, and rewards by at most `eta`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import rankdata

from mops_ppl.agent import MOPS
from mops_ppl.classes.base import ModelClass
from mops_ppl.classes.enumerable import INDEX, Enumerable
from mops_ppl.diagnostics import cells
from mops_ppl.posterior import Target
from mops_ppl.results.drawn import Drawn
from mops_ppl.spaces import Labels

THRESHOLD = 6.0
REPLICATES, FEWEST_REPLICATES = 40, 10
MOST_OUTCOMES = 16_000
LEVELS = 8  # of each further grouping
RANK_BINS = 5


class Grouping(NamedTuple):
    """A way to split each state and action's transitions into `LEVELS` groups or fewer."""

    name: str
    level: np.ndarray
    describe: Callable[[int], str]


def check_fit(agent: MOPS) -> xr.Dataset:
    """Test whether the class can explain what the agent has been told.

    Parameters
    ----------
    agent : MOPS

    Returns
    -------
    xarray.Dataset
        Over `check`: `score`, about how many sds the data lie beyond what the posterior without
        optimism predicts, and `where`, the worst group in words. A score above
        ``attrs["threshold"]`` means that the class, or a prior too firm for the data, is wrong.

    Examples
    --------
    >>> import mops_ppl as mops
    >>> agent = mops.MOPS(mops.Finite(np.ones((1, 1, 1, 1)), [[[0.1]]], horizon=1))
    >>> agent.tell(dict(episode=range(99), step=0, state=0, action=0, reward=0.9, next_state=0))
    >>> bool(check_fit(agent)["score"].sel(check="rewards by state and action") > THRESHOLD)
    True
    """
    target, rng = agent.posterior.target.without_optimism(), agent.stream("fit")
    if not target.history.since(0).keep.any():
        raise ValueError("There is nothing to check before a transition has been told.")
    check = FitCheck(agent.model_class, target, rng)
    for draw in agent.sampler.sample(target, REPLICATES, 1, rng):
        check(Drawn(draw, agent.model_class))
    return check.result()


class FitCheck:
    """Gathers replicates of a target's transitions. Call it on draws made without optimism."""

    def __init__(self, model_class: ModelClass, target: Target, rng: np.random.Generator) -> None:
        self._class, self._target, self._rng = model_class, target, rng
        told = target.history.since(0)
        inputs = cells.inputs_of(model_class, told)
        if getattr(model_class, "per_step", False):
            inputs["step"] = told.step
        cell = cells.number(len(told.step), *(x for x in inputs.values() if x.ndim == 1))
        chosen = _thin(cell, told.keep, MOST_OUTCOMES / told.state[0].size, rng)
        self._episodes = told._replace(keep=chosen).kept()
        self._inputs = {name: x[chosen] for name, x in inputs.items()}
        self._cell = cells.number(int(chosen.sum()), cell[chosen])
        self._previous = None
        if told.state.ndim == 1:
            follows = np.append(False, (np.diff(told.step) == 1) & (np.diff(told.episode) == 0))
            self._previous = np.where(follows, np.roll(told.state, 1), -1)[chosen]
        self._outcomes = [self._outcome(self._episodes.next_state, self._episodes.terminated)]
        self._rewards: list[np.ndarray] = []
        self._candidates: list[int] = []

    def __call__(self, model: Drawn) -> None:
        self._candidates.append(int(model.variables.get(INDEX, 0)))
        self._rewards.append(model.predict(self._episodes)[0])
        self._outcomes.append(self._outcome(*model.simulate(self._episodes, self._rng)))

    def result(self) -> xr.Dataset:
        """Return what `check_fit` does."""
        outcomes, predicted = np.array(self._outcomes), np.array(self._rewards)
        # Two wrong models of a finite class can take turns for ever, since each is refuted by its
        # own policy. Their mixture would excuse any data between them, so the leader stands alone.
        leader, count = Counter(self._candidates).most_common(1)[0]
        if count >= FEWEST_REPLICATES:
            own = np.equal(self._candidates, leader)
            outcomes, predicted = outcomes[np.append(True, own)], predicted[own]
        if outcomes.dtype.kind == "f":
            # Ranks among the replicates make any continuous outcome a discrete one.
            outcomes = ((rankdata(outcomes, axis=0) - 1) * RANK_BINS // len(outcomes)).astype(int)
        n_kinds = (outcomes.max() + 1) * outcomes.shape[2]
        outcomes = outcomes * outcomes.shape[2] + np.arange(outcomes.shape[2])
        kinds = self._cell[:, None] * n_kinds + outcomes
        kind = pd.factorize(kinds.ravel())[0].reshape(kinds.shape)
        checks = {}
        for grouping in self._groupings():
            group = self._cell * LEVELS + grouping.level
            misfits = _count_misfits(kind * LEVELS + grouping.level[:, None], group)
            score = _standardise(misfits) * min(self._target.eta_prime, 1.0)
            scored = {"next states": (score, misfits[0] - misfits[1:].mean(axis=0))}
            if self._target.eta != 0:
                scored["rewards"] = self._reward_score(predicted, group)
            for what, (score, excess) in scored.items():
                row = int(np.argmax(excess[group]))
                checks[f"{what} by {grouping.name}"] = score, self._place(row, grouping)
        scores, places = zip(*checks.values(), strict=True)
        return xr.Dataset(
            {"score": ("check", np.array(scores)), "where": ("check", np.array(places))},
            {"check": list(checks)},
            {"threshold": THRESHOLD, "transitions": len(self._cell)},
        )

    def _outcome(self, next_state: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Return what happened, of shape (row, component). An ending hides the next state."""
        model_class: Any = self._class
        if isinstance(model_class.states, Labels):
            happened = self._episodes._replace(next_state=next_state, terminated=terminated)
            return model_class.outcomes(happened)[:, None]
        if hasattr(model_class, "resolution"):
            # Data and replicates are blurred alike, so the test stays exact and skips finer errors.
            next_state = self._rng.normal(next_state, model_class.resolution(self._episodes))
        return np.where((terminated & model_class.terminates)[:, None], np.inf, next_state)

    def _groupings(self) -> Iterator[Grouping]:
        episodes, cell = self._episodes, self._cell
        horizon = self._class.horizon or episodes.step.max() + 1
        yield Grouping("state and action", np.zeros_like(cell), lambda row: "")
        if horizon > 1 and "step" not in self._inputs:
            level = episodes.step * LEVELS // horizon
            yield Grouping("step", level, lambda row: f"around step {episodes.step[row]}")
        if (previous := self._previous) is not None and horizon > 1:
            pair = cells.number(len(cell), cell, previous)
            lowest = np.full(cell.max() + 1, len(cell))
            np.minimum.at(lowest, cell, pair)
            yield Grouping(
                "previous state",
                (pair - lowest[cell]) % LEVELS,
                lambda row: (
                    f"after state {self._class.states.decode(previous[row])}"
                    if previous[row] >= 0
                    else "at the start"
                ),
            )
        stage = 4 * _visit_numbers(cell) // np.bincount(cell)[cell]
        yield Grouping("episode", stage, lambda row: f"around episode {episodes.episode[row]}")
        for name, vectors in self._inputs.items():
            for axis, x in enumerate(vectors.T if vectors.ndim == 2 else ()):
                level = (rankdata(x, "min") - 1).astype(int) * LEVELS // len(x)
                yield Grouping(f"{name}[{axis}]", level, _span(f"{name}[{axis}]", x, level))

    def _reward_score(self, predicted: np.ndarray, group: np.ndarray) -> tuple[float, np.ndarray]:
        """Return a score and each group's squared standardised residual."""
        reward, eta = self._episodes.reward, self._target.eta
        if eta is None and isinstance(self._class, Enumerable):
            eta = float(self._target.calibration_data()["reward_eta"])
        visits = np.bincount(group)
        count = np.maximum(visits, 1)
        residual = reward - predicted.mean(axis=0)
        bias = np.bincount(group, residual) / count
        noise = np.bincount(group, (residual - bias[group]) ** 2) / count
        # A run of equal rewards can hide a rare one, whose variance is about its size times `bias`.
        noise += np.ptp(reward) * np.abs(bias)
        if eta is not None:
            noise = np.maximum(noise, 1 / (2 * eta))
        doubt = np.var([np.bincount(group, draw) / count for draw in predicted], axis=0)
        squares = bias**2 / np.maximum(noise / count + doubt, 1e-300)
        n_groups = np.count_nonzero(visits)
        total = (squares.sum() - n_groups) / max(math.sqrt(2 * n_groups), 2.0)
        return max(total, (squares.max() - 2 * math.log(n_groups) - 1) / 2.5), squares

    def _place(self, row: int, grouping: Grouping) -> str:
        words = cells.place(self._class, self._inputs, row), grouping.describe(row)
        return ", ".join(filter(None, words)) or "all transitions"


def _count_misfits(bins: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return each dataset's Freeman-Tukey distance from the replicates, of shape (dataset, group).

    `bins` has shape (dataset, row, component), with the data first, and all rows of a bin are in
    one `group`. Square roots give rare and common outcomes about the same variance. The square is
    expanded into sums over rows, since most bins are empty in any one dataset.
    """
    n, group = len(bins) - 1, group.repeat(bins.shape[2])
    bins = bins.reshape(len(bins), -1)
    tally, shares = np.zeros(bins.max() + 1), np.empty(bins.shape)
    for dataset, share in zip(bins, shares, strict=True):
        np.add.at(tally, dataset, 1.0)
        share[:] = tally[dataset] ** -0.5  # over a bin's rows, these add up to its root count
        tally[dataset] = 0.0
    centre = np.bincount(bins[1:].ravel(), shares[1:].ravel(), len(tally)) / n
    products = np.array([np.bincount(group, x) for x in shares * centre[bins]])
    misfits = 4 * (np.bincount(group) - 2 * products + products[1:].mean(axis=0))
    misfits[1:] *= (n / (n - 1)) ** 2  # as if each replicate were left out of the centre
    return misfits


def _standardise(misfits: np.ndarray) -> float:
    """Score the data's total and worst misfit against the replicates', and take the larger."""
    # The floors are what one chance event is worth, for when the replicates hardly vary.
    statistics = (misfits.sum(axis=1), 2.0), (misfits.max(axis=1), 2.5)
    return max((x[0] - x[1:].mean()) / max(x[1:].std(), floor) for x, floor in statistics)


def _visit_numbers(cell: np.ndarray) -> np.ndarray:
    """Return how many earlier rows share each row's cell."""
    order, counts = np.argsort(cell, kind="stable"), np.bincount(cell)
    numbers = np.empty_like(cell)
    numbers[order] = np.arange(len(cell)) - (counts.cumsum() - counts)[cell[order]]
    return numbers


def _thin(cell: np.ndarray, keep: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Choose about `size` of the kept rows at random, dropping from the fullest cells first."""
    counts = np.bincount(cell, keep)
    cap = max(counts.max(), 1.0)
    while np.minimum(counts, cap).sum() > size:
        cap *= 0.9
    return keep & (rng.random(len(cell)) * counts[cell] < cap)


def _span(name: str, x: np.ndarray, level: np.ndarray) -> Callable[[int], str]:
    def describe(row: int) -> str:
        alike = x[level == level[row]]
        return f"{name} from {alike.min():.3g} to {alike.max():.3g}"

    return describe
