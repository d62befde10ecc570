"""The policy to use after learning, as a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mops_ppl.agent import MOPS
from mops_ppl.classes.base import ModelClass
from mops_ppl.planning.plan import Plan, TablePlan
from mops_ppl.spaces import Labels

MAX_POLICY_ROWS = 5_000_000
DRAWS = 200


def has_policy_table(model_class: ModelClass) -> bool:
    """Whether a class's policies can be listed. One that is too long to list is refused."""
    spaces = model_class.states, model_class.actions, model_class.contexts
    if not all(isinstance(space, Labels) for space in spaces):
        return False
    states, _, contexts = (space.n for space in spaces)  # type: ignore[union-attr]
    rows = model_class.horizon * states * (1 if spaces[2] is spaces[0] else contexts)
    if rows > MAX_POLICY_ROWS:
        raise ValueError(
            f"A policy for {states:,} states and {model_class.horizon:,} steps has {rows:,} rows, "
            f"and the limit is {MAX_POLICY_ROWS:,}. Use fewer states or shorter episodes."
        )
    return True


def policy_table(agent: MOPS) -> pd.DataFrame:
    """List `agent.greedy_policy`, which is optimal in the mean model without optimism.

    Returns
    -------
    pandas.DataFrame
        One row for each [`context`,] `step` and `state`, with the `action`; `times_tried`, how
        often the data has that action in that state; and `agreement`, the share of posterior draws
        whose own optimal policy takes it.
    """
    model_class: Any = agent.model_class
    if not has_policy_table(model_class):
        raise ValueError(f"{model_class!r} has infinitely many states, actions or contexts.")
    states, actions, contexts = model_class.states, model_class.actions, model_class.contexts
    # Where the context is the start state, one table of actions serves them all.
    codes = [0] if contexts is states else range(contexts.n)
    chosen, agreement = map(np.array, zip(*(_vote(agent, code) for code in codes), strict=True))

    context, step, state = np.indices(chosen.shape).reshape(3, -1)
    action, seen = chosen.ravel(), agent.posterior.history.since(0).kept()
    tried = pd.Series(seen.state * actions.n + seen.action).value_counts()
    return pd.DataFrame(
        {
            **({} if contexts is states else {"context": contexts.coordinate[context]}),
            "step": step,
            "state": states.coordinate[state],
            "action": actions.coordinate[action],
            "times_tried": tried.reindex(state * actions.n + action, fill_value=0).to_numpy(),
            "agreement": agreement.ravel(),
        }
    )


def _vote(agent: MOPS, context: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the greedy actions and the share of draws that take them, from one sample."""
    model_class: Any = agent.model_class
    shape = model_class.horizon, model_class.states.n
    votes = np.zeros((*shape, model_class.actions.n), np.min_scalar_type(DRAWS))
    step, state = np.indices(shape, sparse=True)

    def models() -> Iterator[dict[str, Any]]:
        for draw in agent.greedy_draws(DRAWS):
            votes[step, state, _actions(draw.plan(context), model_class)] += 1
            yield draw.variables()

    chosen = _actions(model_class.plan_average(models(), context), model_class)
    return chosen, votes[step, state, chosen] / DRAWS


def _actions(plan: Plan, model_class: Any) -> np.ndarray:
    if isinstance(plan, TablePlan):
        return plan.actions
    steps, states = range(model_class.horizon), range(model_class.states.n)
    return np.array([[plan.action(step, state) for state in states] for step in steps])
