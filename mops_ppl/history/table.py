"""Check a user's table of transitions and turn it into `Episodes`."""

from collections.abc import Callable, Container, Iterable
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mops_ppl.history.episodes import Episodes
from mops_ppl.spaces import Space

REQUIRED = ("episode", "step", "state", "action", "reward", "next_state")
OPTIONAL = ("terminated", "context", "keep")


class Layout(Protocol):
    """What a model class says about the episodes that it can explain."""

    horizon: int
    states: Space
    actions: Space
    contexts: Space
    reward_range: tuple[float, float]
    may_end_early: bool


def read_table(table: Any, layout: Layout) -> Episodes:
    """Turn anything that `pandas.DataFrame` takes into episodes, or say what is wrong with it.

    Episodes come in the order of their first rows. Rows are numbered from 0 in error messages.
    """
    columns = _columns(table)
    rows = len(columns["step"])
    step = _numbers(columns, "step")
    _require(
        (step >= 0) & (step < layout.horizon) & (step == np.floor(step)),
        "step",
        lambda row: (
            f"{step[row]:g} is not a step of horizon {layout.horizon}. "
            f"Steps count from 0 to {layout.horizon - 1}."
        ),
    )
    step = step.astype(np.int64)
    reward = _numbers(columns, "reward")
    terminated = _flags(columns, "terminated", False)
    check_outcomes(step, reward, terminated, layout)
    state = layout.states.encode_all(columns["state"], "state")
    action = layout.actions.encode_all(columns["action"], "action")
    next_state = layout.states.encode_all(columns["next_state"], "next_state")
    keep = _flags(columns, "keep", True)

    labels = columns["episode"]
    try:
        episode = pd.factorize(np.fromiter(labels, object, rows))[0]
    except TypeError as error:
        raise ValueError(f"Column 'episode' must hold numbers, text or tuples: {error}.") from None
    _require(episode >= 0, "episode", lambda row: "the label is missing.")
    order = np.lexsort((step, episode))
    same_episode = episode[order[1:]] == episode[order[:-1]]
    repeated, overrun = np.zeros((2, rows), bool)
    repeated[order[1:]] = same_episode & (step[order[1:]] == step[order[:-1]])
    _require(~repeated, "step", lambda row: f"episode {labels[row]!r} has step {step[row]} twice.")
    overrun[order[1:]] = same_episode & terminated[order[:-1]]
    _require(~overrun, "step", lambda row: f"episode {labels[row]!r} has already terminated.")

    length = np.bincount(episode)
    first = order[np.cumsum(length) - length]
    if "context" in columns:
        context = layout.contexts.encode_all(columns["context"], "context")
        agrees = (context == context[first][episode]).all(axis=tuple(range(1, context.ndim)))
        _require(agrees, "context", lambda row: f"episode {labels[row]!r} has two contexts.")
    elif layout.contexts is layout.states:
        context = state
        _require(
            step[first][episode] == 0,
            "step",
            lambda row: (
                f"episode {labels[row]!r} has no step 0, so its start state is unknown. "
                "Count steps from 0, or add a 'context' column."
            ),
        )
    elif rows:
        raise ValueError("The table needs a 'context' column: this class depends on a context.")
    else:
        context = layout.contexts.encode_all([], "context")
    ordered = (step, state, action, reward, next_state, terminated, keep)
    return Episodes._make([*(column[order] for column in ordered), context[first], length])


def check_outcomes(
    step: np.ndarray, reward: np.ndarray, terminated: np.ndarray, layout: Layout
) -> None:
    """Refuse rewards and terminations that the class rules out."""
    low, high = layout.reward_range
    _require(np.isfinite(reward), "reward", lambda row: f"{reward[row]} is not a finite number.")
    # Environments that compute in float32 overshoot a stated range by its rounding.
    slack = 1e-6 * (high - low) if np.isfinite(high - low) else 0.0
    _require(
        (reward >= low - slack) & (reward <= high + slack),
        "reward",
        lambda row: (
            f"{reward[row]:g} is outside the reward range ({low:g}, {high:g}). Give the true range "
            "as reward_range=(low, high), or --reward-range LOW HIGH on the command line."
        ),
    )
    if not layout.may_end_early:
        _require(
            ~terminated | (step == layout.horizon - 1),
            "terminated",
            lambda row: (
                "the episode ends before the horizon, which this class cannot explain. "
                "Build the class with terminates=True."
            ),
        )


def check_names(names: Container[Any], where: str, header: Iterable[Any]) -> None:
    """Refuse columns that lack a required one, or that may hold endings under another name."""
    if missing := [name for name in REQUIRED if name not in names]:
        raise ValueError(f"{where} lacks the columns {missing}. It has {list(header)[:30]}.")
    for alias in ("done", "terminal"):
        if alias in names and "terminated" not in names:
            raise ValueError(
                f"{where} has a column {alias!r} and none named 'terminated'. Rename it if it "
                "marks true endings; an episode cut by a time limit has not terminated."
            )


def _columns(table: Any) -> dict[str, list[Any]]:
    """Return the known columns as lists, each as long as the others."""
    # Building a DataFrame costs more than a whole round, so plain columns go without one.
    if not (
        isinstance(table, dict)
        and all(isinstance(column, list) for column in table.values())
        and len({len(column) for column in table.values()}) == 1
    ):
        try:
            frame = pd.DataFrame(table)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The transitions do not form a table: {error}.") from None
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"The table has two columns named {twice!r}.")
        if frame.shape == (0, 0):
            return {name: [] for name in REQUIRED}
        table = frame
    check_names(table, "The table", table)
    known = {name: table[name] for name in REQUIRED + OPTIONAL if name in table}
    return {name: c if isinstance(c, list) else c.tolist() for name, c in known.items()}


def _numbers(columns: dict[str, list[Any]], name: str) -> np.ndarray:
    values = columns[name]
    try:
        return np.array(values, dtype=float).reshape(len(values))
    except (TypeError, ValueError, OverflowError):
        numeric = [isinstance(value, int | float) and abs(value) < 1e308 for value in values]
        row = numeric.index(False)
        raise ValueError(f"Row {row}, column {name!r}: {values[row]!r} is not a number.") from None


def _flags(columns: dict[str, list[Any]], name: str, default: bool) -> np.ndarray:
    if name not in columns:
        return np.full(len(columns["step"]), default)
    flags = _numbers(columns, name)
    _require(
        (flags == 0) | (flags == 1),
        name,
        lambda row: f"{columns[name][row]!r} is neither true nor false.",
    )
    return flags == 1


def _require(holds: np.ndarray, column: str, reason: Callable[[int], str]) -> None:
    if not holds.all():
        row = int(np.argmin(holds))
        raise ValueError(f"Row {row}, column {column!r}: {reason(row)}")
