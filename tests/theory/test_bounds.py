import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mops_ppl.presets import optimism_rule
from mops_ppl.theory.bounds import best_optimism, learning_bound, power_mean, regret_bound


def test_theorem_1_by_hand():
    # 2 / 0.1 + 0.1 * 100 / 2 + 3 * 100 * (0.01 + 0.5 * 20 * 3 * 0.1 * 0.5 * 4)
    assert regret_bound(2, 100, 3, 4, 0.5, 0.1, 0.01) == pytest.approx(20 + 5 + 3 + 1800)
    # At alpha = 1/4 the last term is a cube root: 20 * 2 * 0.1 * 0.25 * 8 = 8.
    assert regret_bound(2, 100, 2, 8, 0.25, 0.1) == pytest.approx(25 + 200 * 0.75 * 2)


def test_the_limits():
    assert regret_bound(0, 100, 3, 4, 0.5, 0) == 0
    assert regret_bound(1, 100, 3, 4, 0.5, 0) == math.inf
    assert regret_bound(math.inf, 100, 3, 4, 0.5, 0.1) == math.inf
    assert regret_bound(1, 100, 1, 1, 1, 0.05) == learning_bound(1, 100, 0.05)
    assert regret_bound(1, 100, 1, 1, 1, 0.06) == math.inf
    assert best_optimism(0, 100, 3, 4, 0.5) == 0
    assert best_optimism(2, 100, 3, 0, 0.5) == pytest.approx(0.2)


def test_the_minimiser_at_one_half_and_the_papers_rule():
    best = best_optimism(3, 5000, 4, 12, 0.5)
    assert best == pytest.approx(math.sqrt(3 / (5000 * (0.5 + 5 * 16 * 12))))
    assert optimism_rule(3, 5000, 4, 12, 0.5) / best == pytest.approx(math.sqrt(5), rel=1e-3)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.floats(0.01, 50), st.integers(1, 10**7), st.floats(0, 1e4), st.floats(0.05, 0.99))
def test_no_gamma_beats_the_best(omega, episodes, dc, alpha):
    least = regret_bound(
        omega, episodes, 3, dc, alpha, best_optimism(omega, episodes, 3, dc, alpha)
    )
    for gamma in np.geomspace(1e-9, 0.5, 60):
        assert least <= regret_bound(omega, episodes, 3, dc, alpha, gamma) * (1 + 1e-9)


def test_power_mean():
    assert power_mean([1, 3], 0.5) == pytest.approx(2)
    assert power_mean([1, 27], 0.25) == pytest.approx(8)
    assert power_mean([1, 300], 1) == 300 == pytest.approx(power_mean([1, 300], 1 - 1e-9))
    assert (power_mean([0, 0], 0.5), power_mean([0, math.inf], 0.5)) == (0, math.inf)


@pytest.mark.parametrize(
    "wrong", [{"gamma": 0.6}, {"alpha": 0}, {"alpha": 2}, {"dc": -1}, {"omega": math.nan}]
)
def test_bad_input_is_named(wrong):
    given = {"omega": 1, "episodes": 10, "horizon": 2, "dc": 1, "alpha": 0.5, "gamma": 0.1}
    with pytest.raises(ValueError, match=next(iter(wrong))):
        regret_bound(**given | wrong)
