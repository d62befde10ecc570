"""From a log to an agent, with no environment."""

import contextlib
import re
from typing import Any

import numpy as np
import pandas as pd

from mops_ppl.agent import MOPS
from mops_ppl.classes.tabular import Tabular
from mops_ppl.spaces import Labels, Space

MAX_ENTRIES = 50_000_000


def tabular_for(
    table: pd.DataFrame, horizon: int | None = None, reward_range: tuple[float, float] | None = None
) -> Tabular:
    """Return the `Tabular` class whose states and actions are a log's labels, sorted.

    Parameters
    ----------
    table : pandas.DataFrame
        From `read_log`.
    horizon : int, optional
        By default the length of the longest episode.
    reward_range : (float, float), optional
        By default from the lowest reward to the highest. If all are equal, it takes in 0 and 1.
    """
    if reward_range is None:
        low, high = table["reward"].min(), table["reward"].max()
        reward_range = (low, high) if low < high else (min(low, 0), max(high, 1))
    states = pd.concat([table["state"], table["next_state"]]).unique().tolist()
    actions = table["action"].unique().tolist()
    if (entries := len(states) ** 2 * len(actions)) > MAX_ENTRIES:
        raise ValueError(
            f"The log has {len(states):,} states and {len(actions):,} actions, so P would have "
            f"{entries:,} entries, and the limit is {MAX_ENTRIES:,}. Put measurements into bins, "
            "or give a class with more structure, as with --model MODEL.py."
        )
    return Tabular(
        sorted(states),
        sorted(actions),
        int(table["step"].max()) + 1 if horizon is None else horizon,
        reward_range=reward_range,
        terminates="terminated" in table and bool(table["terminated"].any()),
    )


def tell_log(agent: MOPS, table: pd.DataFrame) -> None:
    """Tell a log whose labels may be the text of the class's own. Errors name the table's index."""
    model_class = agent.model_class
    spaces = {
        "state": model_class.states,
        "action": model_class.actions,
        "next_state": model_class.states,
        "context": model_class.contexts,
    }
    members = {name: _members(table[name], x) for name, x in spaces.items() if name in table}
    try:
        agent.tell(table.assign(**members))
    except ValueError as error:
        message = re.sub(r"^Row (\d+)", lambda row: f"Row {table.index[int(row[1])]}", str(error))
        raise ValueError(message) from None


def _members(column: pd.Series, space: Space) -> np.ndarray:
    """Replace each cell by the member that it spells. `tell` refuses those that spell none."""
    codes, cells = pd.factorize(column)
    if isinstance(space, Labels):
        texts = map(str, space.coordinate.tolist())
        exact = dict(zip(texts, space.labels, strict=True))
        loose = {_parsed(text): label for text, label in exact.items()}
        found = (exact.get(str(x), loose.get(_parsed(str(x)), x)) for x in cells.tolist())
    else:
        found = (_parsed(str(cell)) for cell in cells.tolist())
    return np.fromiter(found, object, len(cells))[codes]


def _parsed(text: str) -> Any:
    """Read "2.0", "(1, 2)", "[1,2]" or "[1 2]" as numbers, and leave other text as it is."""
    with contextlib.suppress(ValueError):
        return tuple(map(float, re.findall(r"[^][(),\s]+", text))) or text
    return text
