"""The one way in for a table of transitions, from `tell`, from a file or over HTTP."""

import math
import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mops_ppl.history import cells
from mops_ppl.history.assembly import Assembly
from mops_ppl.history.cells import Cells, require
from mops_ppl.history.columns import find_columns
from mops_ppl.history.episodes import Episodes
from mops_ppl.spaces import Space

# An index of this name holds the numbers by which messages name the rows.
FILE_ROW = "row of the file"


class AssumptionWarning(UserWarning):
    """Something that a log does not state was taken to hold, such as that a state is final.

    Examples
    --------
    Refuse any log that needs an assumption:

    >>> import warnings
    >>> warnings.simplefilter("error", AssumptionWarning)
    """


class Layout(Protocol):
    """What a model class says about the episodes that it can explain."""

    horizon: Any
    states: Space
    actions: Space
    contexts: Space
    reward_range: tuple[float, float]
    may_end_early: bool

    def check_transitions(
        self,
        step: np.ndarray,
        state: np.ndarray,
        action: np.ndarray,
        next_state: np.ndarray,
        terminated: np.ndarray,
    ) -> None:
        """Raise a `ValueError` that begins "Row N" if the class's structure rules that row out."""


class Table:
    """A table's known columns, under our names.

    Parameters
    ----------
    table : anything that `pandas.DataFrame` takes
    stored : bool
        See `read_table`.

    Attributes
    ----------
    columns : dict of str to list or Series
    numbers : sequence of int
        How messages name the rows: from 0, unless the table came from a file.
    rows : ndarray
        After `episodes`, the table's row behind each of theirs.
    assumed : list of str
        After `episodes`, what was taken to hold without being stated.
    """

    def __init__(self, table: Any, stored: bool = False) -> None:
        self._stored = stored
        # Building a DataFrame costs more than a whole round, so plain columns go without one.
        if not (
            isinstance(table, dict)
            and all(isinstance(column, list) for column in table.values())
            and len({len(column) for column in table.values()}) == 1
        ):
            try:
                table = with_index(pd.DataFrame(table))
            except (TypeError, ValueError) as error:
                raise ValueError(f"The transitions do not form a table: {error}.") from None
            if table.shape == (0, 0):
                table = {name: [] for name in ("state", "action", "reward")}
        self.columns: dict[str, Cells] = {
            name: table[found[0]]
            if len(found) == 1
            else list(zip(*(cells.listed(table[part]) for part in found), strict=True))
            for name, found in _names(tuple(table)).items()
        }
        from_file = isinstance(table, pd.DataFrame) and table.index.name == FILE_ROW
        self.numbers: Sequence[int] = table.index if from_file else range(len(self["reward"]))
        self.rows = np.arange(len(self.numbers))
        self.assumed: list[str] = []

    def __getitem__(self, name: str) -> Cells:
        return self.columns[name]

    def episodes(
        self,
        states: Space,
        actions: Space,
        contexts: Space,
        horizon: float | None,
        layout: Layout | None = None,
    ) -> Episodes:
        """Return the episodes, in the order of their first rows, or name the row that is wrong."""
        if not len(self.numbers):
            state, action, context = (x.encode_all([], "") for x in (states, actions, contexts))
            whole, flag = np.zeros(0, np.int64), np.zeros(0, bool)
            return Episodes(whole, state, action, np.zeros(0), state, flag, flag, context, whole)
        if "context" not in self.columns and contexts is not states:
            raise ValueError("The table needs a 'context' column: this class depends on a context.")
        codes: dict[str, np.ndarray] = {}
        assembly = Assembly(codes, self._cell, self.numbers)
        try:
            timed = self._encode(codes, states, actions, contexts)
            episodes = assembly.episodes(horizon, timed)
            if not self._stored:
                assembly.check_chains()
            require(~cells.blank(episodes.action), "action", lambda row: "the action is missing.")
            if layout is None:
                check_rewards(episodes.reward)
            else:
                check_episodes(episodes, layout)
        except ValueError as error:
            raise _renumbered(error, np.asarray(self.numbers)[assembly.rows]) from None
        self.rows, self.assumed = assembly.rows, assembly.assumed
        return episodes

    def _encode(
        self, codes: dict[str, np.ndarray], states: Space, actions: Space, contexts: Space
    ) -> bool:
        """Fill in `codes`, and return whether the steps are dates or durations."""
        columns, timed = self.columns, False
        if "step" in columns:
            codes["step"], timed = cells.times(columns["step"])
        codes["reward"] = cells.numbers(columns["reward"], "reward")
        for name, space, optional in (
            ("state", states, False),
            ("action", actions, True),
            ("next_state", states, True),
            ("context", contexts, False),
        ):
            if name in columns:
                codes[name] = cells.encode(space, columns[name], name, optional)
        for name in ("terminated", "truncated", "done", "keep"):
            if name in columns:
                codes[name] = cells.flags(columns[name], name, np.isnan(codes["reward"]))
        if "done" in codes:
            codes["terminated"] = codes.pop("done") & ~codes["truncated"]
        if "episode" in columns:
            codes["episode"] = cells.groups(columns["episode"], "episode")
        return timed

    def _cell(self, name: str, row: int) -> Any:
        return cells.listed(self[name])[row] if name in self.columns else None


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table in which named levels of the index, such as episode and step, are columns."""
    levels = [name for name in frame.index.names if name not in (None, FILE_ROW, *frame.columns)]
    return frame.reset_index(levels) if levels else frame


def read_table(table: Any, layout: Layout, *, stored: bool = False) -> Episodes:
    """Turn anything that `pandas.DataFrame` takes into episodes, or say what is wrong with it.

    A table that is `stored` was accepted once, perhaps by a release that let next states differ
    from the states that follow them. It is read without that check, and without warnings.
    """
    found, horizon = Table(table, stored), layout.horizon or math.inf
    episodes = found.episodes(layout.states, layout.actions, layout.contexts, horizon, layout)
    announce([] if stored else found.assumed, stacklevel=4)
    return episodes


def announce(assumed: Sequence[str], stacklevel: int = 3) -> None:
    """Tell the user what was assumed."""
    for sentence in assumed:
        warnings.warn(sentence, AssumptionWarning, stacklevel=stacklevel)


def check_episodes(episodes: Episodes, layout: Layout) -> None:
    """Refuse steps, rewards, endings and transitions that the class rules out."""
    step, horizon = episodes.step, layout.horizon
    if horizon is not None:
        require(
            step < horizon,
            "step",
            lambda row: (
                f"{step[row]} is not a step of horizon {horizon}. "
                f"Steps count from 0 to {horizon - 1}."
            ),
        )
    check_outcomes(step, episodes.reward, episodes.terminated, layout)
    columns = step, episodes.state, episodes.action, episodes.next_state, episodes.terminated
    # A row that is not kept may hold a stand-in for its next state.
    kept = slice(None) if episodes.keep.all() else episodes.keep
    try:
        layout.check_transitions(*(column[kept] for column in columns))
    except ValueError as error:
        raise _renumbered(error, np.flatnonzero(episodes.keep)) from None
    if getattr(layout, "checks_rows", False):
        layout.check_rows(episodes)  # type: ignore[attr-defined]


def check_rewards(reward: np.ndarray) -> None:
    """Refuse rewards that are not finite."""
    advice = " To rule out an action, give the class allowed=, and leave its rows out of the log."
    require(
        np.isfinite(reward),
        "reward",
        lambda row: f"{reward[row]} is not a finite number.{advice * int(reward[row] < 0)}",
    )


def check_outcomes(
    step: np.ndarray, reward: np.ndarray, terminated: np.ndarray, layout: Layout
) -> None:
    """Refuse rewards and terminations that the class rules out."""
    check_rewards(reward)
    low, high = layout.reward_range
    # Environments that compute in float32 overshoot a stated range by its rounding.
    slack = 1e-6 * (high - low) if math.isfinite(high - low) else 0.0
    require(
        (reward >= low - slack) & (reward <= high + slack),
        "reward",
        lambda row: (
            f"{reward[row]:g} is outside the reward range ({low:g}, {high:g}). Give the true range "
            "as reward_range=(low, high), or --reward-range LOW HIGH on the command line."
        ),
    )
    if not layout.may_end_early:
        require(
            ~terminated | (step + 1 == (layout.horizon or 0)),
            "terminated",
            lambda row: (
                "the episode ends before the horizon, which this class cannot explain. "
                "Build the class with terminates=True."
            ),
        )


def _renumbered(error: ValueError, numbers: np.ndarray) -> ValueError:
    return ValueError(re.sub(r"(?<=^Row )\d+", lambda row: str(numbers[int(row[0])]), str(error)))


@lru_cache(maxsize=64)
def _names(header: tuple[Any, ...]) -> dict[str, list[Any]]:
    places = find_columns(header, {}, "The table")
    return {name: [header[place] for place in found] for name, found in places.items()}
