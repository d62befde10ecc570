"""Statistics that hold only what was seen, for classes too large or too fine for a dense table."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mops_ppl.history.episodes import Episodes
from mops_ppl.history.ledger import Ledger
from mops_ppl.history.regression_calibration import Calibrated, Rule, shares
from mops_ppl.history.reward_sums import RewardSums


class Coded(NamedTuple):
    """Transitions in the form that a class's likelihood reads, one entry per row."""

    site: np.ndarray  # which of the class's regressions the state and action fall in
    features: np.ndarray  # (row, feature): known numbers that describe the state and action
    outcome: np.ndarray  # an index for where the transition led


class Visits(Calibrated):
    """Reward sums of each distinct (state, action) *pair*, and counts of each pair's outcomes.

    Both are listed in order of first appearance. With finitely many actions the lists stop growing;
    with continuous ones nearly every row adds an entry.

    Parameters
    ----------
    n_states : int
    rewards : RewardSums
        Empty. Its cells are (state, action), (state,) or ().
    rule : Rule or None
    code : callable
        Maps kept rows to `Coded`, or raises `ValueError` for a row that no model allows.
    """

    def __init__(
        self, n_states: int, rewards: RewardSums, rule: Rule | None, code: Callable[..., Coded]
    ) -> None:
        super().__init__(rewards, rule)
        self._code, self.starts = code, np.zeros(n_states)
        self._outcomes = Ledger(3)  # a pair, an outcome and their count

    def update(self, episodes: Episodes) -> None:
        """Add the kept rows and all start states, or raise `ValueError` and change nothing."""
        rows = episodes if episodes.keep.all() else episodes.kept()
        if len(rows.step):
            self._add(rows, self._code(rows))
        np.add.at(self.starts, episodes.context, 1)

    def transitions(self) -> dict[str, np.ndarray]:
        """Return each pair's site, and the list of outcomes."""
        pair, outcome, count = self._outcomes.rows.T
        return {
            "pair_site": self.rewards.pairs.place[:, 0] // self.rewards.shape[1],
            "cell_pair": pair.astype(np.int32),
            "cell_outcome": outcome.astype(np.int32),
            "cell_count": count.copy(),
        }

    def data(self) -> dict[str, np.ndarray]:
        """Return the lists, and the share of episodes from each state."""
        return self.rewards.data() | self.transitions() | {"start_share": shares(self.starts)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Visits:
        # `code` belongs to a model class, whose tables never change and need no copy.
        clone = copy.copy(self)
        vars(clone).update({k: copy.deepcopy(v) for k, v in vars(self).items() if k != "_code"})
        return clone

    def _add(self, rows: Episodes, coded: Coded) -> None:
        (_, width), cells = self.rewards.shape, self.rewards.cells
        actions = (action.tobytes() for action in rows.action.astype(float))
        keys = zip(rows.state.tolist(), actions, strict=True)
        cell = rows.state * cells[1] + rows.action if len(cells) == 2 else rows.state
        place = coded.site[:, None] * width + np.arange(width)
        pair = self.rewards.add(keys, rows.reward, cell, place, coded.features)
        found = self._outcomes.find(zip(pair.tolist(), coded.outcome.tolist(), strict=True))
        self._outcomes.rows[found, 0], self._outcomes.rows[found, 1] = pair, coded.outcome
        np.add.at(self._outcomes.rows[:, 2], found, 1)
        self._forget()
