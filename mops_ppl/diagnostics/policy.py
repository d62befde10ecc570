"""The learned policy, as the group `policy` of a stored result."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mops_ppl.agent import MOPS
from mops_ppl.decisions.draws import count_draws
from mops_ppl.diagnostics import cells
from mops_ppl.diagnostics.metrics import is_solvable
from mops_ppl.history import Episodes
from mops_ppl.logs.policy import MAX_POLICY_ROWS, policy_table
from mops_ppl.spaces import Labels

MOST_POINTS = 300
ARROWS = {"→": (0, 1), "←": (0, -1), "↓": (1, 0), "↑": (-1, 0)}
MOST_CELLS = 1600


def policy_group(table: pd.DataFrame, agent: MOPS, name: str = "greedy") -> xr.Dataset:
    """Put a policy table into the form in which a result stores it.

    Parameters
    ----------
    table : pandas.DataFrame
        From `mops_ppl.logs.policy.policy_table`.
    agent : MOPS
        Its episodes say where the policy matters, and whether the states form a grid.
    name : str
        What the report calls the policy.

    Returns
    -------
    xarray.Dataset
        To assign to ``result["policy"]``. `policy_frame` turns it back into the table.

    Examples
    --------
    >>> import mops_ppl as mops
    >>> agent = mops.MOPS(mops.Tabular(1, ["wait", "go"], 1))
    >>> table = pd.DataFrame({"step": [0], "state": [0], "action": ["go"]})
    >>> policy_frame(policy_group(table, agent))["action"].tolist()
    ['go']
    """
    model_class: Any = agent.model_class
    told, group = agent.posterior.history.since(0), xr.Dataset(attrs={"name": name, "complete": 1})
    seen = cells.inputs_of(model_class, told) | {"step": told.step % model_class.n_steps}
    for column, values in table.items():
        if column in seen and column != "step":
            group[f"{column}_label"] = labels = getattr(model_class, f"{column}s").coordinate
            values = pd.Index(labels).get_indexer(values)
        group[column] = "row", np.asarray(values)
    group.attrs["columns"] = ",".join(table.columns)
    keys = [key for key in ("context", "step", "state") if key in table]
    place = cells.number(
        len(table) + len(told.step), *(np.append(group[key], seen[key]) for key in keys)
    )
    visits = np.bincount(place[len(table) :], minlength=place.max() + 1)[place[: len(table)]]
    return group.assign(visits=("row", visits)).assign(_grid(model_class, told))


def policy_frame(group: Any) -> pd.DataFrame:
    """Return the table that a result's group `policy` holds, as policy.csv has it.

    Parameters
    ----------
    group : xarray.Dataset or xarray.DataTree
        ``result["policy"]``, for a class whose policies can be listed.

    Returns
    -------
    pandas.DataFrame

    Examples
    --------
    >>> stored = {"state": ("row", [1, 0]), "state_label": ["low", "high"]}
    >>> policy_frame(xr.Dataset(stored, attrs={"columns": "state"}))["state"].tolist()
    ['high', 'low']
    """
    columns = {name: group[name].values for name in group.attrs["columns"].split(",")}
    for name, codes in columns.items():
        if f"{name}_label" in group.coords:
            columns[name] = group[f"{name}_label"].values[codes]
    return pd.DataFrame(columns)


def learned_policy(agent: MOPS, gains: list[np.ndarray]) -> xr.Dataset:
    """Return the greedy policy: whole where it can be listed, or else at some states seen.

    `gains` holds the first step's gain in each draw, if the plans are linear.
    """
    model_class: Any = agent.model_class
    contexts = (
        1 if model_class.contexts is model_class.states else getattr(model_class.contexts, "n", 0)
    )
    if is_solvable(model_class):
        rows = contexts * model_class.n_steps * model_class.states.n
        if 0 < rows <= MAX_POLICY_ROWS:
            return policy_group(policy_table(agent), agent)
    told = agent.posterior.history.since(0)
    plan = agent.greedy_policy(draws=count_draws(model_class, None)).plan
    seen = np.linspace(0, len(told.step) - 1, min(len(told.step), MOST_POINTS)).astype(int)
    steps, states = told.step[seen], told.state[seen]
    actions = np.array([plan.action(h, x) for h, x in zip(steps.tolist(), states, strict=True)])
    group = xr.Dataset({"step": ("row", steps)}, attrs={"name": "greedy", "complete": 0})
    if model_class.contexts is not model_class.states:
        latest = model_class.contexts.decode(told.context[-1])
        group.attrs["context"] = str(latest.round(3) if told.context.ndim == 2 else latest)
    for name, codes in (("state", states), ("action", actions)):
        if isinstance(space := getattr(model_class, f"{name}s"), Labels):
            used, codes = np.unique(codes, return_inverse=True)
            group[f"{name}_label"] = space.coordinate[used]
        group[name] = ("row", f"{name}_component")[: codes.ndim], codes
    group["visits"] = "row", np.ones(len(seen), int)
    if gains:
        dims, tails = ("action_component", "state_component"), np.quantile(gains, [0.05, 0.95], 0)
        group["gain"] = dims, plan.gains[0]  # type: ignore[attr-defined]
        group["gain_low"], group["gain_high"] = ((dims, tail) for tail in tails)
    return group


def _grid(model_class: Any, told: Episodes) -> dict[str, Any]:
    """Return each state's cell and each action's arrow, if the moves seen are those of a grid."""
    moved = (told.state != told.next_state) & told.keep
    state, following, action = told.state[moved], told.next_state[moved], told.action[moved]
    if len(state) < 10 or (places := _places(model_class.states, state, following)) is None:
        return {}
    moves = places[following] - places[state]
    taken = np.array([(moves == way).all(axis=1) for way in ARROWS.values()])
    if taken.any(axis=0).mean() < 0.8 or min(taken[:2].sum(), taken[2:].sum()) < 2:
        return {}
    # A move is only counted against the times when no edge stood in its way.
    rates = []
    for way, went in zip(ARROWS.values(), taken, strict=True):
        goal = places[told.state] + way
        open_ = ((goal >= 0) & (goal <= places.max(axis=0))).all(axis=1)
        chances = np.bincount(told.action, open_, model_class.actions.n)
        rates.append(np.bincount(action, went, len(chances)) / (chances + 1))
    drift = np.array(rates) - np.array(rates)[[1, 0, 3, 2]]
    second, first = np.sort(drift, axis=0)[-2:]
    clear = first > np.maximum(0.1, 1.5 * second)
    if not clear.any():
        return {}
    return {
        "cell": (("state_label", "axis"), places),
        "arrow": (
            "action_label",
            np.where(clear, np.array(list(ARROWS))[drift.argmax(axis=0)], ""),
        ),
    }


def _places(states: Labels, state: np.ndarray, following: np.ndarray) -> np.ndarray | None:
    """Return (row, column) for states that are pairs of numbers, or are numbered row by row."""
    if states.n > MOST_CELLS:
        return None
    if all(np.shape(x) == (2,) and np.asarray(x).dtype.kind == "i" for x in states.labels):
        places = np.array(states.labels)
    elif (numbers := states.coordinate).dtype.kind == "i":
        jumps = np.abs(numbers[following] - numbers[state])
        if not (jumps > 1).any():
            return None
        places = np.column_stack(np.divmod(numbers, pd.Series(jumps[jumps > 1]).mode()[0]))
    else:
        return None
    places -= places.min(axis=0)
    return places if np.prod(places.max(axis=0) + 1.0) <= MOST_CELLS else None
