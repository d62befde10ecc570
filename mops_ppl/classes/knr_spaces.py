"""Read a `KNR`'s spaces from its arguments, from an environment or from a log."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mops_ppl.spaces import Box, Labels

# Environments often write the largest float32 for "no bound".
NO_BOUND = 1e30
# A log's numeric actions are taken as labels if they are whole, and no more than this many.
MOST_LABELS = 20
MARGIN = 0.05  # of the range of a log's states, added on either side


def read_box(bounds: Any, name: str) -> Box:
    """Return the space for (low, high). Only states may be unbounded."""
    try:
        array = np.array(bounds, dtype=float)
    except TypeError, ValueError:
        array = np.empty(0)
    if array.ndim not in (1, 2) or len(array) != 2 or not np.all(array[0] < array[1]):
        raise ValueError(
            f"{name}_bounds must be (low, high), two vectors with low < high, not {bounds!r}."
        )
    array = np.where(np.abs(array) < NO_BOUND, array, np.copysign(np.inf, array))
    if name == "action" and not np.isfinite(array).all():
        raise ValueError(
            "The actions are unbounded, but their bounds must be finite. Say which to try, with "
            "action_bounds=(low, high), or use LQR."
        )
    return Box(array[0].size, array[0], array[1], name=name)


def spaces_of_env(env: gym.Env) -> dict[str, Any]:
    """Return the arguments that describe an environment's states and actions."""
    states, actions = env.observation_space, env.action_space
    if not isinstance(states, gym.spaces.Box):
        raise ValueError(f"KNR needs a Box as the state space, not {states}.")
    found = {"state_bounds": (states.low.ravel(), states.high.ravel())}
    if not isinstance(actions, gym.spaces.Box):
        return found | {"actions": Labels.from_gym(actions, "action")}
    if len(actions.shape) != 1:
        raise ValueError(f"KNR needs discrete actions or a Box of vectors, not {actions}.")
    return found | {"action_bounds": (actions.low, actions.high)}


def spaces_of_log(table: Any) -> dict[str, Any]:
    """Return the arguments that cover a log's states, actions, steps and endings."""
    frame = pd.DataFrame(table)
    needed = ["step", "state", "action", "next_state"]
    if frame.empty or not set(needed) <= set(frame):
        raise ValueError(f"The table needs rows with {needed}. It has {list(frame)[:30]}.")
    states = np.vstack([_vectors(frame[name], name) for name in ("state", "next_state")])
    found = {
        "state_bounds": _range(states, MARGIN),
        "horizon": int(_vectors(frame["step"], "step").max()) + 1,
        "terminates": "terminated" in frame and bool(frame["terminated"].any()),
    }
    actions = frame["action"].infer_objects()
    if not np.ndim(actions.iloc[0]):
        labels = actions.dropna().drop_duplicates()
        numeric = labels.dtype.kind in "iuf"
        if not numeric or (len(labels) <= MOST_LABELS and (labels % 1 == 0).all()):
            ordered = sorted(labels.astype(int).tolist()) if numeric else sorted(labels, key=str)
            return found | {"actions": ordered}
    return found | {"action_bounds": _range(_vectors(actions, "action"), 0.0)}


def _vectors(column: pd.Series, name: str) -> np.ndarray:
    return Box(np.size(column.iloc[0]), name=name).encode_all(column.tolist(), name)


def _range(points: np.ndarray, margin: float) -> ArrayLike:
    low, high = points.min(axis=0), points.max(axis=0)
    extra = np.where(high > low, margin * (high - low), MARGIN * np.where(low, np.abs(low), 1.0))
    return np.array([low - extra, high + extra])
