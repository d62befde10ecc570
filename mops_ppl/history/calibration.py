"""The reward term of a table, calibrated from the rewards seen.

Calibration gives the term three things: the unit in which rewards are measured, the part of a
reward that follows the next state, and a learning rate for each pair. Each is a function of the
counts alone, and changes with the rewards' units as it should.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mops_ppl.compiled import jit
from mops_ppl.history.arrivals import centred_effects, effect, fit_arrivals
from mops_ppl.history.counts import (
    COLUMN,
    COUNT,
    HIGH,
    LOW,
    MEAN,
    REPEATS,
    ROW,
    SCATTER,
    Tallies,
)
from mops_ppl.history.noise import Residuals, noise_variances

RESOLUTION = 1e-6  # differences below this share of the rewards' span are rounding
EXACT_FIT = 2e-3  # the same for what the arrival effects leave over
# While an agent explores, a pair with n rewards is taken to have a variance of at least COIN times
# the squared range over sqrt(n), up to a cap. A few zeros then do not rule out a coin. Doubting
# every pair so would be dear, so beyond FEW_PAIRS that have been tried, COIN falls: to LEAST_COIN
# if a range was stated, and else towards 0.
COIN, LEAST_COIN, COIN_CAP, FEW_PAIRS = 0.7, 0.03, 0.12, 13
HIDDEN = 0.25  # the square root of the same for a regression, whose pairs share their evidence


class Calibration(NamedTuple):
    """What the reward term takes from the data. Arrays are over rows unless marked."""

    middle: float  # standardised rewards are measured from here,
    unit: float  # in this unit
    eta: np.ndarray
    scatter: np.ndarray  # the sum of squared residuals
    effects: np.ndarray  # see `fit_arrivals`
    usual: np.ndarray  # the mean effect of the row's own transitions, or else of all
    has_effects: bool

    def data(self, pair_shape: tuple[int, ...], n_columns: int) -> dict[str, np.ndarray]:
        """Return the arrays that become `pm.Data`."""
        return {
            "reward_middle": np.array(self.middle),
            "reward_unit": np.array(self.unit),
            "reward_eta": self.eta.reshape(pair_shape),
            "reward_scatter": self.scatter.reshape(pair_shape),
            "reward_usual": self.usual.reshape(pair_shape),
            "reward_arrival": self.effects[:n_columns],
            "reward_ending": self.effects[pair_shape[-2] + 1 :],
        }


@jit(error_model="numpy")
def calibrate(box: Any, low: float, high: float, arrivals: bool, hopeful: bool) -> Calibration:
    """Calibrate the reward term.

    Parameters
    ----------
    box
        `Counts.box`.
    low, high : float
        The stated range, which may be infinite. Estimates use it only while all rewards are equal.
    arrivals : bool
        Whether rewards may follow the next state. If not, the user has chosen `eta` or `R`, and a
        stated range sets the units.
    hopeful : bool
        Whether to allow for rewards anywhere in the range, as an agent must to explore.
    """
    tallies = box.item
    pairs, n_rows = tallies.pairs, len(tallies.first)
    least, most, gap, doubt = _levels(tallies)
    span, least_variance = most - least, 0.0
    if not span > 0:
        least, most = stand_in(least, low, high)
        span, count = most - least, max(pairs[COUNT].sum(), 1.0)
        # Equal rewards speak for each other, whichever pairs they came from.
        gap = 0.0
        least_variance = (span if high - low < math.inf else span / 2) ** 2 / (count + 3)
    effects = fit_arrivals(tallies) if arrivals else np.zeros(2 * len(tallies.starts) + 1)
    has_effects = bool(np.count_nonzero(effects))
    usual = _usual_effects(tallies, effects) if has_effects else np.zeros(n_rows)
    residuals = _residuals(tallies, effects, span * (EXACT_FIT if has_effects else RESOLUTION))
    eta = noise_variances(residuals, gap**2, doubt)
    # A few transitions cannot show that the effects fit the cells that a pair has not seen.
    explained = (pairs[SCATTER].sum() - residuals.scatter.sum()) / residuals.freedom.sum()
    misfit = max(explained, 0.0) if has_effects else 0.0
    coin, reach = COIN * min(FEW_PAIRS / np.count_nonzero(pairs[COUNT]), 1.0) ** 2, most**2
    if high - low < math.inf:
        coin, reach = max(coin, LEAST_COIN), (high - low) ** 2
    for row in range(n_rows):
        count = max(pairs[COUNT, row], 1.0)
        floor = reach * min(coin / math.sqrt(count), COIN_CAP) * hopeful
        floor = max(floor, least_variance, (RESOLUTION * span) ** 2)
        eta[row] = 0.5 / max(eta[row] + misfit / count**2, floor)
    if hopeful:
        least, most = hoped_range(least, most, low, high)
        # Many of the rewards that may be anywhere are then held at the top.
        most += (most - least) / 2 if high < math.inf else 0.0
    elif not arrivals and high - low < math.inf:
        least, most = low, high
    return Calibration(
        (least + most) / 2, most - least, eta, residuals.scatter, effects, usual, has_effects
    )


@jit(_nrt=False)
def hoped_range(least: float, most: float, low: float, high: float) -> tuple[float, float]:
    """Return the stated range, or with no top, one as far above the rewards as they spread."""
    return low if low > -math.inf else least, high if high < math.inf else 2 * most - least


@jit(_nrt=False)
def hoped_width(least: float, most: float, low: float, high: float) -> float:
    """Return the width of `hoped_range`, for extremes that are equal or infinite too."""
    if not least < most:
        least, most = stand_in(least, low, high)
    least, most = hoped_range(least, most, low, high)
    return most - least


@jit(_nrt=False)
def stand_in(seen: float, low: float, high: float) -> tuple[float, float]:
    """Return a range for when no two rewards differ. `seen` is infinite before the first."""
    if high - low < math.inf:
        return low, high
    centre = seen if seen < math.inf else min(max(0.0, low), high)
    reach = abs(centre) if centre else 1.0
    return max(centre - reach, low), min(centre + reach, high)


@jit(_nrt=False, error_model="numpy")
def _levels(tallies: Tallies) -> tuple[float, float, float, float]:
    """Return the extreme rewards, the least step from the commonest level, and their variance."""
    cells, n_cells = tallies.cells, tallies.n_cells[0]
    least, most, commonest = math.inf, -math.inf, 0
    count = mean = scatter = 0.0
    for cell in range(n_cells):
        least, most = min(least, cells[cell, LOW]), max(most, cells[cell, HIGH])
        commonest = cell if cells[cell, COUNT] > cells[commonest, COUNT] else commonest
        count += cells[cell, COUNT]
        mean += cells[cell, COUNT] * cells[cell, MEAN]
    gap = most - least
    for cell in range(n_cells):
        scatter += (
            cells[cell, SCATTER] + cells[cell, COUNT] * (cells[cell, MEAN] - mean / count) ** 2
        )
        for end in (LOW, HIGH):
            step = abs(cells[cell, end] - cells[commonest, LOW])
            gap = step if RESOLUTION * (most - least) < step < gap else gap
    return least, most, gap, scatter / max(count - 1, 1.0)


@jit(error_model="numpy")
def _usual_effects(tallies: Tallies, effects: np.ndarray) -> np.ndarray:
    visits, usual, total = tallies.pairs[COUNT], np.zeros(len(tallies.first)), 0.0
    for cell in range(tallies.n_cells[0]):
        row, column = tallies.links[cell, ROW], tallies.links[cell, COLUMN]
        part = tallies.cells[cell, COUNT] * effect(tallies, effects, row, column)
        usual[row], total = usual[row] + part, total + part
    overall = total / visits.sum()
    for row in range(len(usual)):
        usual[row] = usual[row] / visits[row] if visits[row] else overall
    return usual


@jit(error_model="numpy")
def _residuals(tallies: Tallies, effects: np.ndarray, rounding: float) -> Residuals:
    pairs, cells, n_rows = tallies.pairs, tallies.cells, len(tallies.first)
    freedom, scatter, largest = np.empty(n_rows), np.zeros(n_rows), np.zeros(n_rows)
    chances, repeats = np.zeros(n_rows), np.zeros(n_rows)
    centred = centred_effects(tallies, effects)
    for cell in range(len(centred)):
        row = tallies.links[cell, ROW]
        fitted = pairs[MEAN, row] + centred[cell]
        reach = max(cells[cell, HIGH] - fitted, fitted - cells[cell, LOW])
        largest[row] = max(largest[row], reach**2)
        scatter[row] += (
            cells[cell, SCATTER] + cells[cell, COUNT] * (cells[cell, MEAN] - fitted) ** 2
        )
        chances[row] += max(cells[cell, COUNT] - 2, 0.0)
        repeats[row] += cells[cell, REPEATS]
    for row in range(n_rows):
        freedom[row] = max(pairs[COUNT, row] - 1, 0.0)
        if largest[row] < rounding**2:
            scatter[row] = largest[row] = 0.0
    return Residuals(freedom, scatter, largest, chances, repeats)
