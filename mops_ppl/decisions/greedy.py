"""The best policy of the mean model, among the actions that the data speaks of."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.decisions.draws import count_draws, peek, sample, searches
from mops_ppl.decisions.evaluation import Valuer
from mops_ppl.decisions.starts import Start, find_starts, planned_for, read_contexts, spread
from mops_ppl.history import Episodes
from mops_ppl.mdp import MDP, FiniteMDP
from mops_ppl.mdp.mean import mean_table
from mops_ppl.policies import Policy
from mops_ppl.posterior import Target
from mops_ppl.results.drawn import Drawn
from mops_ppl.samplers import Sampler

PLANNED_STARTS, SEARCHED_STARTS = 1024, 16


def greedy_policy(
    sampler: Sampler, target: Target, rng: np.random.Generator, context: Any, draws: int
) -> Policy:
    """Do the work of `MOPS.greedy_policy`."""
    model_class, episodes = sampler.posterior.model_class, target.history.since(0)
    contexts = read_contexts(model_class, episodes, context)
    served = planned_for(model_class, contexts)
    [start] = find_starts(model_class, served, rng)
    drawn = sample(sampler, target, count_draws(model_class, draws), rng)
    model = mean_model(model_class, drawn, episodes, start.context)
    policy = best_policy(model_class, model, start)
    if (contexts != served).any():
        # The plan is for the latest context, and no one mean model holds the others.
        valuer = Valuer(model_class, episodes, {"greedy": policy}, rng)
        others = sample(sampler, target, min(draws, count_draws(model_class, None)), rng)
        policy.value = float(np.mean([valuer(model)["policy_value"] for model in others]))
    elif not isinstance(model, FiniteMDP):
        states, law = start.states[start.law > 0], start.law[start.law > 0]
        if len(states) > (most := SEARCHED_STARTS if searches(model_class) else PLANNED_STARTS):
            states, law = states[spread(law, most)], np.ones(most)
        policy.value = float(np.average([model.plan(x).value for x in states], weights=law))
    return policy


def mean_model(model_class: Any, draws: Iterator[Drawn], episodes: Episodes, context: Any) -> MDP:
    """Return the mean of some draws, which offers only the `known_actions`."""
    tables, draws = peek(draws, context)
    if tables:
        mean = mean_table(drawn.mdp(context) for drawn in draws)
    else:
        mean = model_class.mean_mdp((drawn.variables for drawn in draws), context)
    if isinstance(mean, FiniteMDP):
        return restricted(mean, known_actions(model_class, episodes))
    return mean


def best_policy(model_class: ModelClass, model: MDP, start: Start) -> Policy:
    """Return a model's optimal policy. Only a finite model values it from all of `start`."""
    finite = isinstance(model, FiniteMDP)
    return Policy(
        model_class, model.plan(start.law if finite else start.states[start.law.argmax()])
    )


def known_actions(model_class: ModelClass, episodes: Episodes) -> np.ndarray:
    """Return the actions that a recommendation may take, of shape (step or 1, state, action).

    The data speaks of an action through the parameters that it shares with tried ones. So where a
    parameter has the dimension `action`, that action must have been tried; and in that state, and
    at that step, if it has those dimensions too. Each demand is dropped where no action meets it.
    """
    seen, known = episodes.kept(), model_class.allowed[None]
    sizes = model_class.n_steps, *model_class.allowed.shape
    codes, names = (seen.step, seen.state, seen.action), ("step", "state", "action")
    for first in (2, 1, 0):
        if any(set(names[first:]) <= set(dims) for dims in model_class.dims.values()):
            tried = np.zeros(sizes[first:], bool)
            tried[codes[first:]] = True
            narrowed = known & tried
            known = np.where(narrowed.any(axis=-1, keepdims=True), narrowed, known)
    return known


def restricted(model: FiniteMDP, known: np.ndarray) -> FiniteMDP:
    """Return a model, not solved yet, whose optimal policy keeps to the `known` actions."""
    if len(known) > 1:
        model = model.tabulate()
        return model.copy(R=np.where(known, model.rewards, -np.inf))
    model = copy.copy(model)
    model.allowed = known[0]
    return model
