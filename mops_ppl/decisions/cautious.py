"""A policy chosen for a low quantile of its posterior value."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.decisions.draws import at_step, count_draws, hold, peek, sample
from mops_ppl.decisions.evaluation import Valuer
from mops_ppl.decisions.greedy import best_policy, known_actions, mean_model, restricted
from mops_ppl.decisions.starts import Start, find_starts, planned_for, read_contexts
from mops_ppl.history import Episodes
from mops_ppl.mdp import TableMDP, induction
from mops_ppl.mdp.mean import mean_table
from mops_ppl.mdp.plan import TablePlan
from mops_ppl.policies import Policy
from mops_ppl.posterior import Target
from mops_ppl.results.drawn import Drawn
from mops_ppl.samplers import Sampler

QUANTILE = 0.1
CLEARLY = 0.25  # sds, which is twice the error of the 10% quantile of 200 draws
DRAWN_CANDIDATES = 5
MAX_IMPROVEMENTS = 10


class CautiousPolicy(Policy):
    """A `Policy` that knows its value in posterior draws that did not choose it.

    Parameters
    ----------
    policy : Policy
    values : ndarray, shape (draw,)
    quantile : float

    Attributes
    ----------
    value : float
        The mean of `values`.
    lower_value : float
        Their `quantile`.

    Examples
    --------
    >>> import mops_ppl as mops
    >>> mops.MOPS(mops.Finite([[[[1], [1]]]], [[[1, 2]]], horizon=1)).cautious_policy(context=0)
    CautiousPolicy(value=2, lower_value=2)
    """

    def __init__(self, policy: Policy, values: np.ndarray, quantile: float) -> None:
        super().__init__(policy.model_class, policy.plan)
        self.values, self.quantile = values, quantile
        self.value, self.lower_value = float(values.mean()), float(np.quantile(values, quantile))

    def __repr__(self) -> str:
        return f"CautiousPolicy(value={self.value:.4g}, lower_value={self.lower_value:.4g})"


def cautious_policy(
    sampler: Sampler,
    target: Target,
    rng: np.random.Generator,
    quantile: float = QUANTILE,
    context: Any = None,
    draws: int | None = None,
) -> CautiousPolicy:
    """Do the work of `MOPS.cautious_policy`."""
    model_class, episodes = sampler.posterior.model_class, target.history.since(0)
    contexts = read_contexts(model_class, episodes, context)
    [policy] = choose(sampler, target, rng, [planned_for(model_class, contexts)], quantile, draws)
    valuer = Valuer(model_class, episodes, {"cautious": policy}, rng, contexts)
    fresh = sample(sampler, target, count_draws(model_class, draws), rng)
    values = np.concatenate([valuer(drawn)["policy_value"] for drawn in fresh])
    return CautiousPolicy(policy, values, quantile)


def choose(
    sampler: Sampler,
    target: Target,
    rng: np.random.Generator,
    served: Sequence[np.ndarray],
    quantile: float = QUANTILE,
    draws: int | None = None,
) -> list[Policy]:
    """Return a cautious policy for each array of contexts in `served`.

    Their `value` does not come from other draws, and flatters them.
    """
    if isinstance(quantile, bool) or not (isinstance(quantile, Real) and 0 < quantile <= 0.5):
        raise ValueError(f"quantile must be above 0 and at most 0.5, not {quantile!r}.")
    model_class, episodes = sampler.posterior.model_class, target.history.since(0)
    starts = [find_starts(model_class, contexts, rng)[0] for contexts in served]
    count = count_draws(model_class, draws)
    tables, drawn = peek(sample(sampler, target, count, rng), starts[0].context)
    if tables:
        held, known = hold(drawn, [x.context for x in starts]), known_actions(model_class, episodes)
        return [
            Policy(model_class, plan_cautiously(models, known, start.law, quantile))
            for models, start in zip(held, starts, strict=True)
        ]
    chosen = []
    for contexts, start in zip(served, starts, strict=True):
        drawn = sample(sampler, target, count, rng) if chosen else drawn
        candidates = _candidates(model_class, drawn, episodes, start)
        valuer = Valuer(model_class, episodes, candidates, rng, contexts)
        values = [valuer(model)["policy_value"] for model in sample(sampler, target, count, rng)]
        chosen.append(list(candidates.values())[np.quantile(values, quantile, axis=0).argmax()])
    return chosen


def plan_cautiously(
    models: list[TableMDP], known: np.ndarray, start: np.ndarray, quantile: float
) -> TablePlan:
    """Return a table of `known` actions with a high quantile of value from `start`.

    A quantile of the whole return has no Bellman equation, so each state takes the action whose Q
    has the highest quantile. That is too timid where the errors of many states cancel, and then
    the mean model's best policy is returned, if its quantile is clearly the higher.
    """
    greedy = restricted(mean_table(models), known).solve().actions
    if models[0].horizon:
        careful = _backwards(models, known, quantile)
    else:
        careful = _improve(models, known[0], quantile, greedy)
    candidates = careful, greedy
    values = np.array([[model.evaluate(x)[0] @ start for model in models] for x in candidates])
    low = np.quantile(values, quantile, axis=1)
    best = int(low[1] > low[0] + CLEARLY * values[0].std())
    return TablePlan(candidates[best], values[best].mean())


def _safest(Q: np.ndarray, known: np.ndarray, level: float) -> np.ndarray:
    """Return each state's action, for Q of shape (draw, state, action)."""
    return np.where(known, np.quantile(Q, level, axis=0), -np.inf).argmax(axis=-1).astype(np.int32)


def _backwards(models: list[TableMDP], known: np.ndarray, level: float) -> np.ndarray:
    """Choose from the last step to the first. Each draw values the later choices in itself."""
    first = models[0]
    states, live = np.arange(first.n_states), first.allowed.any(axis=1)
    actions = np.empty((first.n_steps, first.n_states), np.int32)
    values, Q = np.zeros((len(models), 2, len(states) + 1)), np.empty((len(models), known[0].size))
    for step in reversed(range(first.n_steps)):
        for k, model in enumerate(models):
            rows, R = at_step(model, step)
            Q[k] = R + first.discount * induction.expectations(rows, len(R), values[k]).ravel()
        table = Q.reshape(len(models), *first.allowed.shape)
        actions[step] = _safest(table, known[step % len(known)], level)
        values[:, 1, :-1] = np.where(live, table[:, states, actions[step]], 0)
    return actions


def _improve(
    models: list[TableMDP], known: np.ndarray, level: float, actions: np.ndarray
) -> np.ndarray:
    """Run policy iteration for models with no horizon. With quantiles it may cycle."""
    for _ in range(MAX_IMPROVEMENTS):
        Q = np.concatenate([model.backup(model.evaluate(actions)) for model in models])
        actions, before = _safest(Q, known, level)[None], actions
        if np.array_equal(actions, before):
            break
    return actions


def _candidates(
    model_class: ModelClass, draws: Iterator[Drawn], episodes: Episodes, start: Start
) -> dict[str, Policy]:
    """Return the mean model's best policy, and those of a few single draws."""
    singles: list[Policy] = []

    def best(models: Iterator[Drawn]) -> Policy:
        mean = mean_model(model_class, models, episodes, start.context)
        return best_policy(model_class, mean, start)

    def noting() -> Iterator[Drawn]:
        for drawn in draws:
            if len(singles) < DRAWN_CANDIDATES:
                singles.append(best(iter([drawn])))
            yield drawn

    greedy = best(noting())
    return {str(number): policy for number, policy in enumerate([greedy, *singles])}
