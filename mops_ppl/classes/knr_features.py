"""The features phi(x, a) of a `KNR`: the user's own, or random waves."""

import math
from typing import Any

import numpy as np

from mops_ppl.classes.fourier import GROUPS, FourierFeatures, Units
from mops_ppl.classes.gaussian import positive_vector
from mops_ppl.mdp.planners.lookahead import PairFunction
from mops_ppl.spaces import Box, Labels, Space, check_size, positive_integer

# The default number of waves grows with the square of the state's length, between these.
WAVES_PER_PAIR, FEWEST_WAVES, MOST_WAVES, INDUCTION_WAVES = 12, 128, 500, 100


class Features:
    """Call it on states, and on actions given by `as_inputs`.

    `features` and `lengthscale` are those of `KNR`, and `induction` says whether it plans by
    backward induction.

    Attributes
    ----------
    own : callable or None
        The user's function.
    fourier : FourierFeatures
        Only without one.
    count : int
        Of the user's features, or of the waves.
    coords : dict
        The labels of the dimensions that the weights and their scales have.
    """

    def __init__(
        self,
        states: Box,
        actions: Space,
        features: Any,
        lengthscale: Any,
        induction: bool,
        rng: np.random.Generator,
    ) -> None:
        self._shown: Any = None  # what a user's functions see of each discrete action
        self._contrasts: Any = None
        if isinstance(actions, Labels):
            check_size(4 * actions.n**2, "The regression")
            labels, places = actions.coordinate, np.arange(actions.n)
            self._shown = (labels if labels.dtype.kind == "i" else places)[:, None].astype(float)
            # Cosine contrasts tell all actions apart, and the first alone serves ordered ones.
            self._contrasts = -np.cos(np.outer(places + 0.5, places[1:]) * math.pi / actions.n)
            low, high = np.outer([-1.0, 1.0], np.ones(actions.n - 1))
        else:
            low, high = actions.low, actions.high
        size = states.size + len(low)
        self.own = features if callable(features) else None
        if callable(features):
            if lengthscale is not None:
                raise ValueError("lengthscale is for random features. Leave it out with your own.")
            box = Units(states.low, states.high)
            corners = box.centre + np.outer([-1, 1], box.half)
            tried = np.array([low, high]) if self._shown is None else self._shown[[0, -1]]
            count = _count_features(features, corners, tried)
        elif features is None:
            count = min(max(WAVES_PER_PAIR * states.size**2, FEWEST_WAVES), MOST_WAVES)
            count = INDUCTION_WAVES if induction else count
        else:
            count = positive_integer(features, "features, unless it is a function,")
        check_size(4 * (count + states.size + size) ** 2, "The regression")
        self.count = count
        self.coords: dict[str, Any] = {"feature": np.arange(count)}
        if callable(features):
            return
        if induction and lengthscale is None:
            lengthscale = math.sqrt(2 * size / 3)  # the typical distance between two points
        lengths = None if lengthscale is None else positive_vector(lengthscale, size, "lengthscale")
        units = Units(np.append(states.low, low), np.append(states.high, high))
        self.fourier = FourierFeatures(units, states.size, count, lengths, rng)
        self.coords = {"feature": self.fourier.names()}
        self.coords["feature_group"] = GROUPS[:2] if induction else GROUPS
        if lengthscale is None:
            self.coords["input"] = np.array(self.fourier.input_names())

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        if self.own is not None:
            return call_checked(self.own, "features", (self.count,), states, self.shown(inputs))
        return self.fourier(states, _look_up(self._contrasts, inputs))

    def as_inputs(self, actions: np.ndarray) -> np.ndarray:
        """Return the codes of actions as vectors."""
        return actions if self._shown is None else np.reshape(actions, (-1, 1)).astype(float)

    def shown(self, inputs: np.ndarray) -> np.ndarray:
        """Return actions as a user's functions see them."""
        return _look_up(self._shown, inputs)


def _look_up(table: np.ndarray | None, inputs: np.ndarray) -> np.ndarray:
    return inputs if table is None else table.take(inputs[:, 0].astype(np.intp), axis=0)


def _count_features(features: PairFunction, states: np.ndarray, actions: np.ndarray) -> int:
    shape = np.shape(features(states, actions))
    if len(shape) != 2 or shape[0] != len(states) or not shape[1]:
        raise ValueError(
            f"features(states, actions) must have shape (row, feature), but for {len(states)} rows "
            f"it has shape {shape}. Join the columns with np.column_stack."
        )
    return shape[1]


def call_checked(
    function: Any, name: str, shape: tuple[int, ...], *arrays: np.ndarray
) -> np.ndarray:
    """Call a user's function on copies, which it may change, and check what it returns."""
    result = np.asarray(function(*(array.copy() for array in arrays)), float)
    kinds, shape = ("state", "action")[: len(arrays)], (len(arrays[0]), *shape)
    if result.shape != shape:
        given = (f"{kind}s of shape {x.shape}" for kind, x in zip(kinds, arrays, strict=True))
        raise ValueError(
            f"{name}({'s, '.join(kinds)}s) must have shape {shape} for {' and '.join(given)}, not "
            f"{result.shape}."
        )
    if not np.isfinite(result).all():
        row = np.argwhere(~np.isfinite(result))[0, 0]
        place = (f"{kind} {x[row]}" for kind, x in zip(kinds, arrays, strict=True))
        raise ValueError(
            f"{name} is not finite at {' and '.join(place)}. The planner needs it everywhere "
            "within the bounds."
        )
    return result
