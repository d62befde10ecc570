"""One density for a sampler to draw from: some data, and the weights of the terms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mops_ppl.history import Episodes, History, Statistics
from mops_ppl.history.calibration import Calibration, calibrate


class Calibrated(NamedTuple):
    """How a table's reward term is calibrated: the arguments of `calibrate`."""

    low: float
    high: float
    arrivals: bool


class Target(NamedTuple):
    """Some data, and the weights of the terms.

    It refers to live statistics. `copy.deepcopy` makes a snapshot.

    Attributes
    ----------
    eta : float or None
        None when it is calibrated, or a variable of the prior.
    weight : float
        The multiplier of the mean value: `optimism` times the number of episodes.
    hope : float
        The multiplier of the `hope` potential. Above 0, the reward term also allows for rewards
        anywhere in the range.
    allowed : ndarray of bool, shape (state, action), or None
    calibrated : Calibrated or None
        Set for a table whose reward term takes something from the data.
    row_index : callable or None
        Set for a table whose likelihood reads the rewards one by one: `Tabular.row_index`.
    """

    statistics: Statistics
    history: History
    eta: float | None
    eta_prime: float
    weight: float
    hope: float = 0.0
    allowed: np.ndarray | None = None
    calibrated: Calibrated | None = None
    row_index: Callable[[Episodes], np.ndarray] | None = None

    def without_optimism(self) -> Target:
        """Return the same data with nothing that leans towards hope."""
        return self._replace(weight=0.0, hope=0.0)

    def calibration(self) -> Calibration:
        """Return what a table's reward term takes from the counts."""
        counts: Any = self.statistics
        key = *self.calibrated, self.hope > 0  # type: ignore[misc]
        if key not in counts.derived:
            counts.derived[key] = calibrate(counts.box, *key)
        return counts.derived[key]

    def calibration_data(self) -> dict[str, np.ndarray]:
        """Return the reward term's calibration as named arrays."""
        statistics: Any = self.statistics
        if self.calibrated is not None:
            return self.calibration().data(statistics.pair_shape, statistics.n_columns)
        return statistics.calibration(self.hope > 0) if hasattr(statistics, "calibration") else {}

    def data(self) -> dict[str, np.ndarray]:
        """Return the value of every `pm.Data` that the posterior adds to the prior."""
        weights = {
            "eta": self.eta,
            "eta_prime": self.eta_prime,
            "optimism_weight": self.weight,
            "hope_weight": self.hope,
            "allowed_actions": None if self.allowed is None else self.allowed * 1.0,
        }
        known = {name: np.array(value) for name, value in weights.items() if value is not None}
        if self.row_index is not None:
            rows = self.history.since(0).kept()
            known |= {
                "reward_row": self.row_index(rows).astype(np.int32),
                "reward_value": rows.reward,
            }
        return self.statistics.data() | self.calibration_data() | known
