"""Size a `KNR`'s planner, and choose the starts that its search is valued from."""

import math
from typing import Any

import numpy as np

from mops_ppl.classes.base import check_size
from mops_ppl.classes.fourier import Units
from mops_ppl.mdp.planners.action_box import spread_over
from mops_ppl.mdp.planners.grid import Grid, GridPlanner
from mops_ppl.mdp.planners.lookahead import Planner, Task, lattice
from mops_ppl.mdp.planners.quadratic import QuadraticPlanner, count_nodes
from mops_ppl.mdp.planners.search import WIDTH, Choices
from mops_ppl.spaces import Labels, Space, positive_integer

# The default grid has about this many nodes, and serves states of up to this many coordinates.
NODES, MAX_PER_AXIS, MAX_GRID_AXES = 5000, 101, 4
FINE_ACTIONS, MOST_ACTIONS = 41, 27
# The search's V_M averages over this many starts. Each stands for the contexts nearest to it, and
# a context gets its own only if it is this many half-widths from the others.
STARTS, APART = 5, 0.25


def search_choices(actions: Space, action_points: Any, n_features: int) -> Choices:
    """Return the actions that the beam search tries."""
    if isinstance(actions, Labels):
        if action_points is not None:
            raise ValueError("action_points is for continuous actions. Leave it out.")
        check_size(WIDTH * actions.n * n_features, "A level of the search")
        codes = np.arange(actions.n, dtype=float)[:, None]
        return Choices(codes, codes, True)
    if action_points is None and 3**actions.size > MOST_ACTIONS:
        middle = (actions.low + actions.high) / 2
        spread = np.vstack([middle, spread_over(actions, 4 * MOST_ACTIONS)])
        return Choices(spread, spread[:MOST_ACTIONS], False)
    coarse = _points(action_points, 3, actions.size, "action_points")
    check_size(WIDTH * math.prod(coarse) * n_features, "A level of the search")
    first, later = (lattice(actions.low, actions.high, x) for x in (_finer(coarse), coarse))
    return Choices(first, later, False)


def induction_planner(
    model_class: Any, kind: str, state_points: Any, action_points: Any
) -> Planner:
    """Return a planner that runs backward induction."""
    states, actions, horizon = model_class.states, model_class.actions, model_class.horizon
    if kind == "auto":
        kind = "grid" if states.size <= MAX_GRID_AXES or state_points is not None else "quadratic"
    if kind == "grid":
        # Odd counts put a node at the centre, where a target usually is.
        usual = min(max(round(NODES ** (1 / states.size)) | 1, 3), MAX_PER_AXIS)
        shape = _points(state_points, usual, states.size, "state_points")
        n_nodes = n_coefficients = math.prod(shape)
        check_size(2 * sum(count**2 for count in shape), "The planner's noise tables")
    else:
        n_nodes, n_coefficients = count_nodes(states.size), (states.size + 1) ** 2
        check_size(4 * n_nodes * n_coefficients, "The planner's least-squares fit")
    coarse = _points(action_points, 5 if actions.size == 1 else 3, actions.size, "action_points")
    width = model_class.n_features + 8 * (states.size + 1)
    check_size(n_nodes * math.prod(coarse) * width, "The planner's table of features")
    check_size(horizon * n_coefficients, "A policy")
    tried, played = (lattice(actions.low, actions.high, x) for x in (coarse, _finer(coarse)))
    task = Task(model_class.features, model_class.reward, tried, played, horizon)
    if kind == "grid":
        return GridPlanner(task, Grid(states.low, states.high, shape))
    return QuadraticPlanner(task, states.low, states.high)


def add_start(summary: np.ndarray, context: np.ndarray, units: Units) -> np.ndarray:
    """Count a context. Each row is a count, followed by that many times the start it stands for."""
    total, (_, starts) = summary.copy(), read_starts(summary)
    gaps = np.abs(units.squash(starts) - units.squash(context)).max(axis=1)
    if len(starts) < STARTS and not (gaps < APART).any():
        total[len(starts)] = np.append(1.0, context)
    else:
        total[gaps.argmin()] += np.append(1.0, starts[gaps.argmin()])
    return total


def read_starts(summary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of each start in a summary, and the starts."""
    used = summary[summary[:, 0] > 0]
    return used[:, 0], used[:, 1:] / used[:, :1]


def _finer(coarse: list[int]) -> list[int]:
    """Split each coarse interval evenly, so that the fine actions include the coarse ones."""
    intervals = round(FINE_ACTIONS ** (1 / len(coarse))) - 1
    return [(count - 1) * max(math.ceil(intervals / (count - 1)), 1) + 1 for count in coarse]


def _points(points: Any, default: int, size: int, name: str) -> list[int]:
    points = default if points is None else points
    given = list(points) if np.ndim(points) == 1 else [points] * size
    counts = [positive_integer(count, name) for count in given]
    if len(counts) != size or min(counts) < 2:
        raise ValueError(f"{name} must be 2 or more, for all {size} axes or for each: {points!r}.")
    return counts
